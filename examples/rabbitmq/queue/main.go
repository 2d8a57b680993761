// Queue does an operator's work on RabbitMQ.
//
//	queue [-url URL] declare      makes the queue sms, and binds it to the subject sms.send
//	queue [-url URL] duplicate    publishes each message that waits there once more
package main

import (
	"flag"
	"fmt"
	"log"

	amqp "github.com/rabbitmq/amqp091-go"
)

const exchange, routingKey, queue = "amq.topic", "sms.send", "sms"

var url = flag.String("url", "amqp://guest:guest@127.0.0.1:5672", "the RabbitMQ server")

func main() {
	flag.Parse()
	command := map[string]func(*amqp.Channel) error{"declare": declare, "duplicate": duplicate}[flag.Arg(0)]
	if command == nil {
		log.Fatal("usage: queue [-url URL] declare|duplicate")
	}
	if err := run(command); err != nil {
		log.Fatal(err)
	}
}

func run(command func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(*url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return command(ch)
}

func declare(ch *amqp.Channel) error {
	const durable = true
	if _, err := ch.QueueDeclare(queue, durable, false, false, false, nil); err != nil {
		return err
	}
	return ch.QueueBind(queue, routingKey, exchange, false, nil)
}

// duplicate acknowledges nothing, so the originals go back to the queue. Its copies
// appear at the commit, so it does not meet them itself.
func duplicate(ch *amqp.Channel) error {
	if err := ch.Tx(); err != nil {
		return err
	}
	for n := 0; ; n++ {
		m, found, err := ch.Get(queue, false)
		if err != nil {
			return err
		}
		if !found {
			fmt.Printf("duplicated %d messages\n", n)
			return ch.TxCommit()
		}
		again := amqp.Publishing{MessageId: m.MessageId, Headers: m.Headers, DeliveryMode: m.DeliveryMode, Body: m.Body}
		if err := ch.Publish(exchange, routingKey, false, false, again); err != nil {
			return err
		}
	}
}
