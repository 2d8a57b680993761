package main

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
)

const (
	rabbitQueueName = "readings"
	rabbitExchange  = "amq.topic"
)

// rabbitQueue is a durable queue that takes all of the exchange, on a server of its own.
type rabbitQueue struct {
	t       *trial
	server  *rabbittest.Server
	channel *amqp.Channel
}

func startRabbitMQ(queueType string) func(*trial) otherBroker {
	return func(t *trial) otherBroker {
		server, err := rabbittest.Launch()
		t.check(err)
		conn, err := amqp.Dial(server.URL("/"))
		t.check(err)
		channel, err := conn.Channel()
		t.check(err)
		_, err = channel.QueueDeclare(rabbitQueueName, true, false, false, false, amqp.Table{amqp.QueueTypeArg: queueType})
		t.check(err)
		t.check(channel.QueueBind(rabbitQueueName, "#", rabbitExchange, false, nil))
		t.check(channel.Confirm(false))
		return &rabbitQueue{t, server, channel}
	}
}

func (q *rabbitQueue) routeKeys() string { return fmt.Sprintf("to = %q\n", q.server.URL("/")) }

func (q *rabbitQueue) sourceKeys() string {
	return fmt.Sprintf("from = %q\nqueue = %q\n", q.server.URL("/"), rabbitQueueName)
}

// send publishes persistent, mandatory messages, and waits for each batch's confirms.
func (q *rabbitQueue) send(n int) {
	t := q.t
	for from := 0; from < n; from += brokerBatch {
		var confirms []*amqp.DeferredConfirmation
		for i := from; i < min(from+brokerBatch, n); i++ {
			m := amqp.Publishing{
				DeliveryMode: amqp.Persistent, MessageId: messageID(i), Timestamp: time.Now(), Headers: amqp.Table{}, Body: t.payloads.line(i),
			}
			eachHeader(i, func(name, value string) { m.Headers[name] = value })
			m.Headers["Edgepost-Message-Id"] = m.MessageId
			confirm, err := q.channel.PublishWithDeferredConfirm(rabbitExchange, nodeName+"."+subject, true, false, m)
			t.check(err)
			confirms = append(confirms, confirm)
		}
		for _, confirm := range confirms {
			if !confirm.Wait() {
				t.Fatalf("RabbitMQ refused message %d", confirm.DeliveryTag)
			}
		}
	}
}

// receive acknowledges a batch at a time, with the prefetch of a source.
func (q *rabbitQueue) receive(n int) {
	t := q.t
	t.check(q.channel.Qos(8*brokerBatch, 0, false))
	deliveries, err := q.channel.Consume(rabbitQueueName, "bare", false, false, false, false, nil)
	t.check(err)
	for i := range n {
		d := <-deliveries
		t.expectLine(i, d.Body)
		if (i+1)%brokerBatch == 0 || i+1 == n {
			t.check(d.Ack(true))
		}
	}
	t.check(q.channel.Cancel("bare", false))
	for range deliveries {
		t.Fatalf("the queue had more than %d messages", n)
	}
}

func (q *rabbitQueue) expectEmpty() {
	_, more, err := q.channel.Get(rabbitQueueName, true)
	q.t.check(err)
	if more {
		q.t.Fatalf("the queue has a further message")
	}
}

func (q *rabbitQueue) close() { q.server.Close() }
