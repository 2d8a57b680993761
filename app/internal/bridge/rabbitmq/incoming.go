package rabbitmq

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

// deliveryCountHeader is where a quorum queue says how often a message has come back to it.
const deliveryCountHeader = "x-delivery-count"

// A delivery is a message that the broker keeps until it is acknowledged.
type delivery struct {
	message outbox.Message
	// id stands for its message ID, or else its event ID, if it has either.
	id         digest
	tag        uint64
	routingKey string
	// size is about what it takes in memory, and at least what its headers and payload take in an outbox.
	size        int
	redelivered bool
	// returns is zero on a classic queue, which does not count them.
	returns int64
}

// messageOverhead covers the headers that an outbox gives a message, but for its event ID and key.
const messageOverhead = 256

// newDelivery may overwrite scratch, whose room spares it an allocation.
func (s *Source) newDelivery(d *amqp.Delivery, scratch []bridge.Header) delivery {
	in := bridge.Incoming{ID: d.MessageId, Headers: appendTable(appendProperties(scratch[:0], d), d.Headers), Data: d.Body}
	switch sentAs, ours := d.Headers[messageIDHeader].(string); {
	case ours && sentAs == d.MessageId:
		in.ID = "" // The headers say which event it is.
	case ours:
		in.Headers = slices.DeleteFunc(in.Headers, namesEvent) // They were copied from another message.
	}
	if d.Timestamp.Unix() > 0 {
		in.Time = d.Timestamp
	}
	m := in.Message(s.maxMessage)
	m.Subject = s.subject.Fill(m.Key, d.RoutingKey)
	size := messageOverhead + len(m.Data) + len(m.Event) + len(m.Key)
	for name, value := range m.Headers {
		size += len(name) + len(": \r\n") + len(value)
	}
	returns, _ := d.Headers[deliveryCountHeader].(int64)
	if !d.Redelivered {
		returns = 0 // The header is the publisher's, or another queue's.
	}
	return delivery{
		message: m, id: digestOf(cmp.Or(d.MessageId, m.Event)), tag: d.DeliveryTag, routingKey: d.RoutingKey,
		size: size, redelivered: d.Redelivered, returns: returns,
	}
}

func namesEvent(h bridge.Header) bool {
	return h.Name == bridge.IDHeader || h.Name == wire.Event || h.Name == wire.ID
}

// appendProperties adds those that a receiver may need, unless a header says the same.
func appendProperties(headers []bridge.Header, d *amqp.Delivery) []bridge.Header {
	routingKey := d.RoutingKey
	if subject, _ := d.Headers[bridge.SubjectHeader].(string); subject == routingKey {
		routingKey = ""
	}
	for _, p := range [...][2]string{
		{"Content-Type", d.ContentType}, {"Content-Encoding", d.ContentEncoding}, {"Amqp-Routing-Key", routingKey},
		{"Amqp-Type", d.Type}, {"Amqp-Correlation-Id", d.CorrelationId}, {"Amqp-Reply-To", d.ReplyTo}, {"Amqp-App-Id", d.AppId},
	} {
		if p[1] != "" && d.Headers[p[0]] != p[1] {
			headers = append(headers, bridge.Header{Name: p[0], Value: p[1]})
		}
	}
	return headers
}

// appendTable adds the headers of a table, by name.
func appendTable(headers []bridge.Header, table amqp.Table) []bridge.Header {
	first := len(headers)
	for name, field := range table {
		if name != deliveryCountHeader && name != messageIDHeader {
			headers = append(headers, bridge.Header{Name: name, Value: fieldText(field)})
		}
	}
	slices.SortFunc(headers[first:], func(a, b bridge.Header) int { return strings.Compare(a.Name, b.Name) })
	return headers
}

// fieldText spells a value of an AMQP table, for which the client has no type.
func fieldText(field any) string {
	switch v := field.(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), unit).FloatString(int(v.Scale))
	case amqp.Table, []any:
		text, _ := json.Marshal(fieldJSON(v)) // fieldJSON leaves nothing that could fail.
		return string(text)
	}
	return fmt.Sprint(field)
}

// fieldJSON turns what JSON cannot hold into text.
func fieldJSON(field any) any {
	switch v := field.(type) {
	case amqp.Table:
		object := make(map[string]any, len(v))
		for name, value := range v {
			object[name] = fieldJSON(value)
		}
		return object
	case []any:
		array := make([]any, len(v))
		for i, value := range v {
			array[i] = fieldJSON(value)
		}
		return array
	case time.Time:
		return fieldText(v)
	case amqp.Decimal:
		return json.Number(fieldText(v))
	case float32:
		if !isFinite(float64(v)) {
			return fieldText(v)
		}
	case float64:
		if !isFinite(v) {
			return fieldText(v)
		}
	}
	return field
}

func isFinite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }
