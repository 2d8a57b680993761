package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// sending is one call of Send.
type sending struct {
	s        *session
	stream   *streamInfo
	src      transport.Source
	queue    []outgoing // taken from src, and not sent yet
	dry      bool       // src has no more
	doubt    int        // how many messages must go alone, after a failure
	seq      uint64
	heaviest int  // of the payloads taken from src
	packed   bool // messages go in packs where they can
}

// outgoing is a message with what the link needs to know of it.
type outgoing struct {
	transport.Message
	payload int  // bytes of headers and data, as the server counts them
	odd     bool // it could fail in a way that does not stop a batch
}

// aloneWhenBusy is how many messages go alone once the stream has as many open
// batches as it allows.
const aloneWhenBusy = 256

// framing is about what the protocol adds to a message.
const framing = 64

func (m *outgoing) size() int { return m.payload + len(m.Subject) + framing }

func measure(m transport.Message) outgoing {
	out := outgoing{Message: m}
	if len(m.Headers) > 0 {
		out.payload = len("NATS/1.0\r\n\r\n")
	}
	for name, value := range m.Headers {
		out.payload += len(name) + len(": \r\n") + len(value)
		out.odd = out.odd || name != wire.ID && strings.HasPrefix(name, "Nats-")
	}
	out.odd = out.odd || out.payload > math.MaxUint16
	out.payload += len(m.Data)
	return out
}

// Send stores the messages of src in order.
func (s *session) Send(ctx context.Context, stream string, src transport.Source) (uint64, error) {
	return s.send(ctx, stream, src, func(g *sending, ctx context.Context) error {
		// A failure must concern a message, so one is taken first.
		if g.packed = s.packs(g.stream); !g.has(1) {
			return nil
		}
		if g.packed {
			return g.sendPacked(ctx)
		}
		if err := s.awaitUnpacking(ctx, stream); err != nil {
			return err
		}
		return g.sendPlain(ctx)
	})
}

func (s *session) send(ctx context.Context, stream string, src transport.Source, way func(*sending, context.Context) error) (uint64, error) {
	s.senders.Add(1)
	defer s.senders.Add(-1)
	info, err := s.known(ctx, stream)
	if err != nil {
		return 0, err
	}
	if info.Config.NoAck {
		s.forget(stream)
		return 0, fmt.Errorf("stream %s acknowledges nothing: turn its no_ack setting off", stream)
	}
	s.mu.Lock()
	g := &sending{s: s, stream: info, src: src, doubt: s.doubted[stream]}
	delete(s.doubted, stream)
	s.mu.Unlock()

	err = way(g, ctx)
	g.noteOutcome(err)
	if err != nil {
		s.forget(stream)
		if code(err) == codeTooManyBatches {
			g.doubt = aloneWhenBusy
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		// A retry that is bound to fail should not cost a whole window.
		s.doubted[stream] = max(g.doubt, 1)
		return 0, err
	}
	return g.seq, nil
}

// sendPlain uses batches where that is safe, and otherwise sends each message
// after the one before was acknowledged.
func (g *sending) sendPlain(ctx context.Context) (err error) {
	for err == nil && g.has(1) {
		if g.startsBatch() {
			err = g.sendBatch(ctx)
		} else {
			err = g.sendAlone(ctx)
		}
	}
	return err
}

// has fills the queue up to n messages, if src has them.
func (g *sending) has(n int) bool {
	const mostAtOnce = 256 << 10
	for len(g.queue) < n && !g.dry {
		limit := min(g.s.upward.size()/4, mostAtOnce)
		if g.packed {
			limit = min(max(g.s.upward.size(), mostAtOnce/4), mostAtOnce)
		} else if !g.stream.Config.Batched {
			limit = minWindow / 4
		}
		next := g.src.Next(limit)
		g.dry = len(next) == 0
		queue := append(make([]outgoing, 0, len(g.queue)+len(next)), g.queue...)
		for _, m := range next {
			queue = append(queue, measure(m))
			g.heaviest = max(g.heaviest, queue[len(queue)-1].payload)
		}
		g.queue = queue
	}
	return len(g.queue) >= n
}

// startsBatch reports whether the next two messages can share a batch.
func (g *sending) startsBatch() bool {
	window := g.s.upward.size()
	return g.stream.Config.Batched && g.doubt == 0 &&
		g.fitsBatch(&g.queue[0], window) && g.has(2) && g.fitsBatch(&g.queue[1], window)
}

// fitsBatch keeps out what needs more than the window, since the server drops
// a batch that falls silent, and what is likely to be refused.
func (g *sending) fitsBatch(m *outgoing, window int) bool {
	return !m.odd && m.size() <= window &&
		int64(m.payload) <= g.s.maxPayload.Load() && g.stream.takesSize(m.payload) && !g.isUntried(m)
}

// sendAlone stores the next message with an ordinary publish.
func (g *sending) sendAlone(ctx context.Context) error {
	if err := g.store(ctx, &g.queue[0]); err != nil {
		return err
	}
	g.queue = g.queue[1:]
	g.doubt = max(g.doubt-1, 0)
	g.s.moved.Store(true)
	g.src.Acked(1)
	return nil
}

func (g *sending) store(ctx context.Context, m *outgoing) error {
	s := g.s
	if m.size() > s.upward.size() {
		s.bulk.Add(int64(m.size()))
		defer s.bulk.Add(-int64(m.size()))
	}
	began := time.Now()
	ack, err := g.publish(ctx, m)
	if err != nil {
		return g.explain(m, err)
	}
	if err := ack.failure(g.stream.Config.Name); err != nil {
		return g.explain(m, err)
	}
	g.timed(m.size(), time.Since(began))
	s.upward.carried(m.size(), time.Since(began))
	g.seq = max(g.seq, ack.Seq)
	return nil
}

func (g *sending) publish(ctx context.Context, m *outgoing) (pubAck, error) {
	switch {
	case g.isUntried(m):
		return g.publishUntried(ctx, m)
	case g.s.behindLeaf(g.stream) && m.size() > g.s.upward.size():
		return g.s.publishAcross(ctx, g.stream.Config.Name, m, g.s.quiet())
	}
	return g.s.publish(ctx, new(encoder).encode(m.Message))
}

// timed takes the answer to a small message on an empty link for a round trip.
func (g *sending) timed(size int, took time.Duration) {
	if size <= minWindow && g.s.senders.Load() == 1 {
		g.s.upward.timed(took)
	}
}

// explain says what a failure of m means, given that all before it are stored.
func (g *sending) explain(m *outgoing, err error) error {
	name := g.stream.Config.Name
	switch c := code(err); {
	case errors.Is(err, transport.ErrRejected):
		return err
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("%w: the message has %d bytes, and the server's max_payload is %d", transport.ErrRejected, m.payload, g.s.maxPayload.Load())
	case c == codeMessageTooLarge:
		return fmt.Errorf("%w: the message has %d bytes, more than the max_msg_size of stream %s: %w", transport.ErrRejected, m.payload, name, err)
	case c == codeHeadersTooLarge, isRefusedByClient(err):
		return fmt.Errorf("%w: %w", transport.ErrRejected, err)
	case c == codeAccountFull:
		return fmt.Errorf("the account is full: %w: raise its max_file or max_mem, or remove messages", err)
	case isFull(err):
		return fmt.Errorf("stream %s is full: %w: raise its limit or remove messages", name, err)
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("no stream takes %q: stream %s is gone, or has no leader", m.Subject, name)
	}
	return fmt.Errorf("store %q in stream %s: %w", m.Subject, name, err)
}

func isFull(err error) bool {
	return code(err) == codeStoreFailed && strings.Contains(err.Error(), "maximum")
}

// pubAck is any of the server's replies to a publish.
type pubAck struct {
	Type   string // "ack", "gap" or "err" within a batch, and empty at its end
	Stream string
	Seq    uint64 // in the stream if Type is empty, and otherwise in the batch
	Count  int    // how many of a batch's messages were taken
	Error  *apiError
}

// parseAck reports false for the reply of some subscriber that is no stream,
// whose own errors may look much like JetStream's.
func parseAck(data []byte) (ack pubAck, ok bool) {
	err := json.Unmarshal(data, &ack)
	inBatch := ack.Type == "ack" || ack.Type == "gap" || ack.Type == "err"
	return ack, err == nil && (inBatch || ack.Type == "" && ack.Stream != "")
}

func (a *pubAck) failure(stream string) error {
	switch {
	case a.Error != nil:
		return a.Error
	case a.Type == "" && a.Stream != stream:
		return fmt.Errorf("stream %q answered in its place", a.Stream)
	}
	return nil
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
