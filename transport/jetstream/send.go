package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// aloneWhenBusy is how many messages go alone once the stream has as many open
// batches as it allows.
const aloneWhenBusy = 256

// sender owns what a session's calls of Send have in common.
type sender struct {
	conn    *conn.Conn
	api     *jsapi.Client
	streams *jsapi.Streams
	leaf    *leafPath

	window     *flowControl // of plain messages
	packWindow *flowControl
	calls      atomic.Int32           // under way
	alone      lockedMap[string, int] // by stream: how many messages the next call must send alone
	hold       hold
}

func (s *session) Send(ctx context.Context, stream string, src transport.Source) (uint64, error) {
	return s.sender.send(ctx, stream, src, func(ctx context.Context, call *sendCall) error {
		// A failure must concern a message, so one is taken first.
		if !call.has(1) {
			return nil
		}
		if s.packs.chooses(ctx, call) {
			return sendPacked(ctx, call, s.packs)
		}
		if err := s.packs.awaitUnpacked(ctx, stream); err != nil {
			return err
		}
		return sendPlain(ctx, call)
	})
}

// send makes one call of Send, whose messages go in the given way.
func (s *sender) send(ctx context.Context, stream string, src transport.Source, way func(context.Context, *sendCall) error) (uint64, error) {
	s.calls.Add(1)
	defer s.calls.Add(-1)
	info, err := s.streams.Cached(ctx, stream)
	if err != nil {
		return 0, err
	}
	if info.Config.NoAck {
		s.streams.Forget(stream)
		return 0, fmt.Errorf("stream %s acknowledges nothing: turn its no_ack setting off", stream)
	}
	c := &sendCall{sender: s, stream: info, src: src}
	c.alone = s.alone.update(stream, func(int) int { return 0 })
	over := s.hold.next()
	err = way(ctx, c)
	s.leaf.noteSend(info, c.seq, c.largest, err)
	if err != nil {
		s.streams.Forget(stream)
		if jsapi.Code(err) == jsapi.CodeTooManyBatches {
			c.alone = aloneWhenBusy
		}
		// A retry that is bound to fail should not cost a whole window.
		s.alone.set(stream, max(c.alone, 1))
		return 0, s.hold.follow(s.conn.Ctx, err, over)
	}
	s.hold.succeeded()
	return c.seq, nil
}

// timed takes the answer to a small message on an empty link for a round trip.
func (s *sender) timed(size int, took time.Duration) {
	if size <= minWindow && s.calls.Load() == 1 {
		s.window.timed(took)
		s.packWindow.timed(took)
	}
}

// sendCall is one call of Send. It owns the queue of messages, and sends those that go alone.
type sendCall struct {
	sender *sender
	stream *jsapi.StreamInfo
	src    transport.Source

	queue   []outgoing // taken from src, and not sent yet
	buffer  []outgoing // the memory of queue, which each take uses again
	drained bool       // src has no more
	largest int        // of the payloads taken from src
	alone   int        // how many messages must go alone, after a failure
	seq     uint64     // the highest that was acknowledged
}

// has fills the queue up to n messages, if src has them.
func (c *sendCall) has(n int) bool {
	for len(c.queue) < n && !c.drained {
		if c.stream.Config.Batched {
			c.take(c.sender.window.size() / 4)
		} else {
			c.take(minWindow / 4)
		}
	}
	return len(c.queue) >= n
}

// take adds about limit bytes to the queue, and reports whether src had any.
// An urgent message cannot pass what is queued, so take only what goes soon.
func (c *sendCall) take(limit int) bool {
	const mostAtOnce = 256 << 10
	if c.drained {
		return false
	}
	next := c.src.Next(min(limit, mostAtOnce))
	c.drained = len(next) == 0
	c.buffer = append(c.buffer[:0], c.queue...)
	for _, m := range next {
		c.buffer = append(c.buffer, measure(m))
		c.largest = max(c.largest, c.buffer[len(c.buffer)-1].payload)
	}
	c.queue = c.buffer
	return !c.drained
}

// fitsBatch keeps out what needs more than the window, since the server drops
// a batch that falls silent, and what is likely to be refused.
func (c *sendCall) fitsBatch(m *outgoing, window int) bool {
	return !m.risky && m.size() <= window &&
		m.payload <= c.sender.conn.MaxPayload() && c.stream.TakesSize(m.payload) && !c.sender.leaf.isUntried(c.stream, m)
}

// sendAlone stores the next message with an ordinary publish.
func (c *sendCall) sendAlone(ctx context.Context) error {
	if err := c.store(ctx, &c.queue[0]); err != nil {
		return err
	}
	c.queue = c.queue[1:]
	c.alone = max(c.alone-1, 0)
	c.acked(1)
	return nil
}

// store publishes m, and waits for the stream's answer.
func (c *sendCall) store(ctx context.Context, m *outgoing) (err error) {
	s, name := c.sender, c.stream.Config.Name
	bulky := m.size() > s.window.size()
	if bulky {
		s.conn.AddBulk(m.size())
		defer s.conn.AddBulk(-m.size())
	}
	var ack jsapi.PubAck
	began := time.Now()
	switch {
	case s.leaf.isUntried(c.stream, m):
		ack, err = s.leaf.publishUntried(ctx, c.stream, m)
	case bulky && s.leaf.leadsTo(c.stream):
		ack, err = s.leaf.publish(ctx, name, m, s.conn.ProbeDelay())
	default:
		ack, err = s.api.Publish(ctx, new(encoder).encode(m.msg), nil)
	}
	if err == nil {
		err = ack.Failure(name)
	}
	if err != nil {
		return c.explain(m, err)
	}
	s.timed(m.size(), time.Since(began))
	s.window.acked(m.size(), time.Since(began))
	c.seq = max(c.seq, ack.Seq)
	return nil
}

// acked tells the source that the broker took n more messages.
func (c *sendCall) acked(n int) {
	c.sender.conn.Moved.Store(true)
	c.src.Acked(n)
}

// explain says what a failure of m means, given that all before it are stored.
func (c *sendCall) explain(m *outgoing, err error) error {
	name := c.stream.Config.Name
	switch code := jsapi.Code(err); {
	case errors.Is(err, transport.ErrRejected):
		return err
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("%w: the message has %d bytes, and the server's max_payload is %d", transport.ErrRejected, m.payload, c.sender.conn.MaxPayload())
	case code == jsapi.CodeMessageTooLarge:
		return fmt.Errorf("%w: the message has %d bytes, more than the max_msg_size of stream %s: %w", transport.ErrRejected, m.payload, name, err)
	case code == jsapi.CodeHeadersTooLarge, conn.IsRefusedByClient(err):
		return fmt.Errorf("%w: %w", transport.ErrRejected, err)
	case code == jsapi.CodeAccountFull:
		return fmt.Errorf("the account is full: %w: raise its max_file or max_mem, or remove messages", err)
	case isFull(err):
		return fmt.Errorf("stream %s is full: %w: raise its limit or remove messages", name, err)
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("no stream takes %q: stream %s is gone, or has no leader", m.msg.Subject, name)
	}
	return fmt.Errorf("store %q in stream %s: %w", m.msg.Subject, name, err)
}

func isFull(err error) bool {
	return jsapi.Code(err) == jsapi.CodeStoreFailed && strings.Contains(err.Error(), "maximum")
}
