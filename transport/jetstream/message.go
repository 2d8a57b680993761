package jetstream

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// outgoing is a message with what the link needs to know of it.
type outgoing struct {
	msg     transport.Message
	payload int  // bytes of headers and data, as the server counts them
	text    int  // bytes of subject, data, and the names and values of headers
	risky   bool // it could fail in a way that does not stop a batch
}

// framing is about what the protocol adds to a message.
const framing = 64

func (m *outgoing) size() int { return m.payload + len(m.msg.Subject) + framing }

// packSize is [pack.Size], without another walk over the headers.
func (m *outgoing) packSize() int { return pack.SizeOf(m.text, len(m.msg.Headers)) }

func measure(m transport.Message) outgoing {
	out := outgoing{msg: m, text: len(m.Subject) + len(m.Data)}
	if len(m.Headers) > 0 {
		out.payload = len("NATS/1.0\r\n\r\n")
	}
	for name, value := range m.Headers {
		out.payload += len(name) + len(": \r\n") + len(value)
		out.text += len(name) + len(value)
		out.risky = out.risky || name != wire.ID && strings.HasPrefix(name, "Nats-")
	}
	out.risky = out.risky || out.payload > math.MaxUint16
	out.payload += len(m.Data)
	return out
}

// encoder makes messages for nats.go. Each is good until the next.
type encoder struct {
	msg    nats.Msg
	values []string
}

func (e *encoder) encode(m transport.Message) *nats.Msg {
	if e.msg.Header == nil {
		e.msg.Header = nats.Header{}
	}
	clear(e.msg.Header)
	e.values = e.values[:0]
	for name, value := range m.Headers {
		e.values = append(e.values, value)
		e.msg.Header[name] = e.values[len(e.values)-1:]
	}
	e.msg.Subject, e.msg.Data = m.Subject, m.Data
	return &e.msg
}

// delivery is a message with what its reply subject says of it.
type delivery struct {
	msg     transport.Delivery
	number  uint64 // among the consumer's deliveries
	pending uint64 // how many more the consumer had then
	payload int    // bytes of headers and data
}

// parseDelivery reads a reply subject that ends in
// <times delivered>.<stream seq>.<consumer seq>.<timestamp>.<pending>.
func parseDelivery(m *nats.Msg) (delivery, error) {
	const short, long = 9, 11 // without and with a domain and an account
	parts := strings.Split(m.Reply, ".")
	if len(parts) != short && len(parts) < long {
		return delivery{}, fmt.Errorf("a message on %q did not come from a consumer", m.Subject)
	}
	var numbers [4]uint64
	for i, part := range parts[min(len(parts), long)-len(numbers):][:len(numbers)] {
		n, err := strconv.ParseUint(part, 10, 64)
		if err != nil {
			return delivery{}, fmt.Errorf("a message on %q did not come from a consumer: %w", m.Subject, err)
		}
		numbers[i] = n
	}
	d := delivery{number: numbers[1], pending: numbers[3], payload: m.Size() - len(m.Subject) - len(m.Reply)}
	d.msg = transport.Delivery{Message: messageOf(m), Seq: numbers[0], Time: time.Unix(0, int64(numbers[2])).UTC()}
	delete(d.msg.Headers, transport.OmittedHeader) // only the link may say that
	return d, nil
}

// messageOf keeps the first value of each header.
func messageOf(m *nats.Msg) transport.Message {
	out := transport.Message{Subject: m.Subject, Data: m.Data}
	if len(m.Header) > 0 {
		out.Headers = make(map[string]string, len(m.Header))
		for name, values := range m.Header {
			out.Headers[name] = values[0]
		}
	}
	return out
}
