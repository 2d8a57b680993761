package mqtt

import (
	"context"
	"errors"
	"fmt"
	"os"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/inbox"
)

const (
	// proof is how often a broker must hang up on a message, sent alone, before that is
	// the message's failure.
	proof = 3
	// maxSuspects bounds the memory of messages that have left the route undelivered.
	maxSuspects = 10_000
)

// suspects are the messages that had no verdict, on themselves or on their reply topics,
// when the broker hung up. A broker does that to a message that it cannot take, and in
// MQTT 3.1.1 it has no other way. Each goes alone from then on, and its idempotency key
// maps to the number of times that it has happened since.
type suspects map[string]int

// cut returns the messages before the first suspect, or that alone if it comes first.
func (s suspects) cut(messages []inbox.Message) []inbox.Message {
	for i := range messages {
		if _, suspect := s[messages[i].IdempotencyKey]; suspect {
			return messages[:max(i, 1)]
		}
	}
	return messages
}

// acquit is called for a batch whose connection has held.
func (s suspects) acquit(commands []*command) {
	for _, c := range commands {
		if c.stage == settled {
			delete(s, c.id)
		}
	}
}

// mayBeProvoked reports whether a message can have caused the end of a connection.
func mayBeProvoked(cause error) bool {
	farewell, told := errors.AsType[client.Farewell](cause)
	if !told {
		return !errors.Is(cause, client.ErrTakenOver) && !errors.Is(cause, os.ErrDeadlineExceeded)
	}
	switch farewell {
	case v5.DisconnectUnspecifiedError, v5.DisconnectMalformedPacket, v5.DisconnectProtocolError,
		v5.DisconnectImplementationSpecificError, v5.DisconnectNotAuthorized, v5.DisconnectTopicNameInvalid,
		v5.DisconnectPacketTooLarge, v5.DisconnectPayloadFormatInvalid:
		return true
	}
	return false
}

// accuse notes the commands that had no verdict when the broker hung up. That counts
// against one only if it was alone, and if the broker takes a new login at once.
func (d *Destination) accuse(ctx context.Context, unjudged []*command, cause error) {
	if len(d.suspects) > maxSuspects {
		clear(d.suspects)
	}
	for _, c := range unjudged {
		key := c.id
		times := 0
		if len(unjudged) == 1 && d.Connect(ctx) == nil {
			times = d.suspects[key] + 1
		}
		d.suspects[key] = times
		if times >= proof {
			d.traffic.mu.Lock()
			c.settle(fmt.Errorf("the broker hangs up whenever it gets this message, of %d bytes on %.200q: %w", c.size, c.publication.Topic, cause))
			d.traffic.mu.Unlock()
		}
	}
}
