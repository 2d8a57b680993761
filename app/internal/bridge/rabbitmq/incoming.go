package rabbitmq

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/outbox"
)

// deliveryCountHeader is where a quorum queue says how often a message has come back to it.
const deliveryCountHeader = "x-delivery-count"

// A delivery is a message that the broker keeps until it is acknowledged.
type delivery struct {
	message outbox.Message
	// id stands for the message's event ID, if it has one.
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

func (s *Source) newDelivery(d *amqp.Delivery) delivery {
	in := bridge.Incoming{ID: d.MessageId, Headers: headersOf(d), Data: d.Body}
	if d.Headers[bridge.IDHeader] != nil && isIdempotencyKey(d.MessageId) {
		in.ID = "" // The header says which event it is.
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
	return delivery{
		message: m, id: digestOf(m.Event), tag: d.DeliveryTag, routingKey: d.RoutingKey,
		size: size, redelivered: d.Redelivered, returns: returns,
	}
}

// headersOf returns the properties that a receiver may need, and then the table by name.
func headersOf(d *amqp.Delivery) []bridge.Header {
	headers := make([]bridge.Header, 0, 2+len(d.Headers))
	for _, p := range [...][2]string{
		{"Content-Type", d.ContentType}, {"Content-Encoding", d.ContentEncoding}, {"Amqp-Routing-Key", d.RoutingKey},
		{"Amqp-Type", d.Type}, {"Amqp-Correlation-Id", d.CorrelationId}, {"Amqp-Reply-To", d.ReplyTo}, {"Amqp-App-Id", d.AppId},
	} {
		if twin, _ := d.Headers[p[0]].(string); p[1] != "" && p[1] != twin {
			headers = append(headers, bridge.Header{Name: p[0], Value: p[1]})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		if name != deliveryCountHeader {
			headers = append(headers, bridge.Header{Name: name, Value: fieldText(d.Headers[name])})
		}
	}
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

// isIdempotencyKey reports whether a message ID has the form that the destination gives it.
func isIdempotencyKey(id string) bool {
	return len(id) == 32 && strings.Trim(id, "0123456789abcdef") == ""
}
