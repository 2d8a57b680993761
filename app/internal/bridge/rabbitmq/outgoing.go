package rabbitmq

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
)

// These are the bytes that a message's properties take in their frame, besides its
// ID, its content type and its headers; and those of a header, besides its name and value.
const (
	propertiesOverhead = 8 + 14 + 4 + 1 + 1 + 1 + 8
	headerOverhead     = 1 + 1 + 4
)

// renamedPrefix goes before the name of a header that RabbitMQ would act on.
const renamedPrefix = "Edgepost-Header-"

// messageIDHeader repeats the message ID, so that a source can tell the message itself
// from another one to which a program has copied its headers.
const messageIDHeader = "Edgepost-Message-Id"

// An outgoing message is one as the client publishes it.
type outgoing struct {
	// index is the message's place in its batch, and seq its number in its route.
	index      int
	seq        uint64
	sender     string
	routingKey string
	publishing amqp.Publishing
}

// newOutgoing fails if no try could publish m, on a connection with frames of that size.
func newOutgoing(m *inbox.Message, key routingKey, frameSize int) (*outgoing, error) {
	filled, err := key.fill(m)
	if err != nil {
		return nil, err
	}
	p := amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: m.IdempotencyKey, Body: m.Data}
	p.Headers = amqp.Table{messageIDHeader: p.MessageId}
	// AMQP has no time before 1970.
	if at := bridge.TimeOf(m); at.Unix() > 0 {
		p.Timestamp = at
	}
	size := propertiesOverhead + headerOverhead + len(messageIDHeader) + 2*len(p.MessageId)
	bridge.BrokerHeaders(m, func(name, value string) {
		if steersBroker(name) {
			name = renamedPrefix + name
		}
		if len(name) > maxShortString {
			err = fmt.Errorf("the name of the header %.40q... has %d bytes, and RabbitMQ takes %d", name, len(name), maxShortString)
		}
		if strings.EqualFold(name, "Content-Type") && len(value) <= maxShortString {
			p.ContentType = value
		}
		p.Headers[name] = value
		size += headerOverhead + len(name) + len(value)
	})
	if err != nil {
		return nil, err
	}
	size += len(p.ContentType)
	if frameSize > 0 && size > frameSize {
		return nil, fmt.Errorf("the message's headers take %d bytes, and must fit one of RabbitMQ's frames, of %d", size, frameSize)
	}
	return &outgoing{seq: m.Seq, sender: m.Sender, routingKey: filled, publishing: p}, nil
}

// steersBroker reports whether RabbitMQ reads a header as more routing keys, or as its
// own record of where a message has been. It expects a list or a number there, and
// text makes it close the channel, or makes a queue fail later.
func steersBroker(name string) bool {
	switch name {
	case "CC", "BCC", "x-death", "x-delivery-count", "x-acquired-count", "x-received-from", "x-shovelled":
		return true
	}
	return false
}

// A routingKey is the setting routing-key.
type routingKey struct {
	template bridge.Template
	// onlyKey says that the setting is {key} and nothing else.
	onlyKey bool
}

func parseRoutingKey(text string) (routingKey, error) {
	template, err := bridge.ParseTemplate(text, "subject", "sender", "key")
	if err != nil {
		return routingKey{}, bridge.Malformed("routing-key", "%w", err)
	}
	if least := len(template.Fill(func(string) string { return "x" })); least > maxShortString {
		return routingKey{}, bridge.Malformed("routing-key", "it makes at least %d bytes, and RabbitMQ takes %d", least, maxShortString)
	}
	return routingKey{template: template, onlyKey: text == "{key}"}, nil
}

// fill refuses a value that would shift the words around it, since the message would
// then match bindings that were meant for others.
func (k routingKey) fill(m *inbox.Message) (string, error) {
	var unfit error
	filled := k.template.Fill(func(name string) string {
		value := bridge.ValueOf(m, name)
		switch {
		case name == "subject": // Its dots are meant to make words.
		case value == "":
			unfit = fmt.Errorf("the routing-key needs a %s, and the message has none", name)
		case strings.Contains(value, ".") && !k.onlyKey:
			unfit = fmt.Errorf("the %s %.100q holds a dot, which would add a word to the routing key", name, value)
		}
		return value
	})
	if unfit == nil && len(filled) > maxShortString {
		unfit = fmt.Errorf("the routing key %.40q... has %d bytes, and RabbitMQ takes %d", filled, len(filled), maxShortString)
	}
	return filled, unfit
}
