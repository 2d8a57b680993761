package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/deflated"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

var (
	errTimeout  = errors.New("simulated: no answer in time")
	errNoStream = errors.New("simulated: the stream is missing")
	errFull     = errors.New("simulated: the stream is full")
)

// link is a process's [transport.Link] to the broker.
type link struct {
	world   *world
	process *process
	current atomic.Pointer[session] // nil while it is down
	// redialAt is set by a session that broke, in Unix nanoseconds.
	redialAt atomic.Int64
}

// session is one connection of a link.
type session struct {
	world   *world
	process *process
	link    *link
	done    chan struct{}
	known   map[string]time.Time // when each stream was created
	trips   atomic.Int32
	listens int

	up, down *compressed
}

func (l *link) State() transport.State { return transport.State{Up: l.current.Load() != nil} }

func (l *link) Session(ctx context.Context) (transport.Session, error) {
	if wait := time.Until(time.Unix(0, l.redialAt.Load())); wait > 0 {
		backoff.Sleep(ctx, wait)
	}
	if !l.process.hold("connect", func() bool { return !l.process.machine.offline || ctx.Err() != nil }) {
		return nil, transport.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l.current.CompareAndSwap(nil, &session{
		world: l.world, process: l.process, link: l, done: make(chan struct{}), known: map[string]time.Time{},
		up: newCompressed(l.world, deflated.Client, deflated.Server), down: newCompressed(l.world, deflated.Server, deflated.Client),
	})
	return l.current.Load(), nil
}

func (l *link) cut() {
	if s := l.current.Swap(nil); s != nil {
		close(s.done)
	}
}

func (s *session) Done() <-chan struct{} { return s.done }

// trip is one way across the link, which may fail. A signal's has no stream.
func (s *session) trip(ctx context.Context, what, stream string, ready func() bool) error {
	over := func() bool { return s.link.current.Load() != s || ctx.Err() != nil }
	switch {
	case !s.process.hold(what, func() bool { return ready == nil || over() || ready() }):
		return transport.ErrDown
	case over():
		return cmp.Or(ctx.Err(), transport.ErrDown)
	case s.world.strikes(brokenSession), int(s.trips.Add(1)) == s.process.machine.tripsPerSession:
		s.link.redialAt.Store(time.Now().Add(oneOf(s.world.dice, 0, 0, 4*time.Second)).UnixNano())
		s.link.cut()
		return transport.ErrDown
	case s.world.strikes(lostAnswer), stream != "" && s.world.broker.stream(stream).away():
		return errTimeout
	}
	return nil
}

// carry ends the session if m does not get through.
func (s *session) carry(way *compressed, m transport.Message) (transport.Message, error) {
	m, err := way.carry(m)
	if err != nil {
		s.world.trace("the compressed stream ends: %v", err)
		s.link.cut()
		return m, transport.ErrDown
	}
	return m, nil
}

func (s *session) Stream(ctx context.Context, subject string) (transport.Stream, error) {
	if s.process.dead.Load() {
		return transport.Stream{}, transport.ErrDown
	}
	name := subject[:1]
	if _, ok := s.known[name]; !ok {
		if err := s.trip(ctx, "find stream", name, nil); err != nil {
			return transport.Stream{}, err
		}
		if s.world.broker.stream(name).absent {
			return transport.Stream{}, errNoStream
		}
		s.known[name] = s.world.broker.stream(name).created
	}
	return transport.Stream{Name: name, Created: s.known[name], Synced: s.world.plan.brokerSyncs, Adjacent: s.world.plan.adjacent}, nil
}

// Send takes, stores and acknowledges messages in lots of any size, so that a
// failure leaves some stored and not acknowledged, and some not stored.
func (s *session) Send(ctx context.Context, name string, src transport.Source) (seq uint64, err error) {
	defer func() {
		if err != nil {
			seq = 0
			delete(s.known, name)
		}
	}()
	if err := s.trip(ctx, "send", name, nil); err != nil {
		return 0, err
	}
	var (
		st      = s.world.broker.stream(name)
		losses  = st.losses
		queue   []transport.Message
		unacked int
		dry     bool
	)
	for !dry || len(queue)+unacked > 0 {
		if !dry && (len(queue) == 0 || s.world.pick(2) == 0) {
			next := src.Next(1 << s.world.pick(13))
			queue, dry = append(queue, next...), len(next) == 0
		}
		if err := s.trip(ctx, "batch", name, nil); err != nil {
			return 0, err
		}
		if st.losses != losses {
			return 0, errTimeout
		}
		for n := 1 + s.world.pick(8); n > 0 && len(queue) > 0; n-- {
			if err := st.refusal(queue[0]); err != nil {
				src.Acked(unacked)
				return 0, err
			}
			m, err := s.carry(s.up, queue[0])
			if err != nil {
				return 0, err
			}
			s.world.noteStoring(st, m)
			seq = max(seq, s.world.broker.store(st, m))
			queue, unacked = queue[1:], unacked+1
		}
		if n := min(unacked, s.world.pick(12)); n > 0 {
			src.Acked(n)
			unacked -= n
		}
	}
	return seq, nil
}

func (s *stream) refusal(m transport.Message) error {
	switch {
	case m.Subject[:1] != s.name:
		panic(fmt.Sprintf("a message on %s was sent to stream %s", m.Subject, s.name))
	case s.absent:
		return errNoStream
	case s.maxSize > 0 && len(m.Data) > s.maxSize:
		return fmt.Errorf("%w: too large", transport.ErrRejected)
	case s.full:
		return errFull
	}
	return nil
}

func (s *session) Anchor(ctx context.Context, name string, seq uint64) (transport.Anchor, error) {
	if err := s.trip(ctx, "anchor", name, nil); err != nil {
		return transport.Anchor{}, err
	}
	st := s.world.broker.stream(name)
	if st.absent {
		return transport.Anchor{}, errNoStream
	}
	a := transport.Anchor{Stream: name, Created: st.created, Seq: cmp.Or(seq, st.last())}
	if 0 < a.Seq && a.Seq <= st.last() {
		m := st.messages[a.Seq-1]
		a.Time, a.ID = m.Time, m.Headers[wire.ID]
	}
	s.world.trace("anchor %s at %d of %d: %s", name, a.Seq, st.last(), a.ID)
	return a, nil
}

func (s *session) Resume(ctx context.Context, name, _ string, anchors ...transport.Anchor) (transport.Anchor, bool, error) {
	if err := s.trip(ctx, "resume", name, nil); err != nil {
		return transport.Anchor{}, false, err
	}
	st := s.world.broker.stream(name)
	if st.absent {
		return transport.Anchor{}, false, errNoStream
	}
	last := transport.Anchor{Stream: name, Created: cmp.Or(s.known[name], st.created)}
	for _, m := range slices.Backward(st.messages) {
		if !s.world.plan.findsOwn || strings.HasPrefix(nameIn(m.Data), s.process.machine.name+"-") {
			last.Seq, last.Time, last.ID = m.Seq, m.Time, m.Headers[wire.ID]
			break
		}
	}
	s.world.saw("a node asks how far it got")
	held := !slices.ContainsFunc(anchors, func(a transport.Anchor) bool { return !st.holds(a) })
	s.world.trace("  stream %s ends at %d: %s, and holds %d anchors: %v", name, last.Seq, last.ID, len(anchors), held)
	return last, held, nil
}

func (s *session) Holds(ctx context.Context, a transport.Anchor) (bool, error) {
	if err := s.trip(ctx, "holds", a.Stream, nil); err != nil {
		return false, err
	}
	holds := s.world.broker.stream(a.Stream).holds(a)
	s.world.trace("stream %s holds %d: %v", a.Stream, a.Seq, holds)
	return holds, nil
}

// Read serves what the simulation asks for: a stream from its start, or from a position.
func (s *session) Read(ctx context.Context, q transport.Query, accept func(transport.Batch) error) error {
	if err := s.trip(ctx, "read", q.Filter, nil); err != nil {
		return err
	}
	st := s.world.broker.stream(q.Filter)
	if st.absent {
		return errNoStream
	}
	if strings.HasSuffix(q.Name, "~held") {
		s.world.saw("a sender that was held back is fetched")
	}
	losses, b := st.losses, transport.Batch{Position: q.After}
	if q.After.Stream == "" || !q.After.Created.Equal(st.created) || !st.has(q.After.Seq, q.After.Time) {
		b = transport.Batch{Position: transport.Position{Stream: st.name, Created: st.created}, Reset: q.After.Stream != ""}
	}
	for {
		b.Now, b.Kept = s.world.broker.now(), true
		if err := accept(b); err != nil {
			return err
		}
		if err := s.trip(ctx, "fetch", q.Filter, func() bool { return st.last() > b.Position.Seq || st.losses != losses }); err != nil {
			return err
		}
		if st.losses != losses {
			return errTimeout
		}
		b = transport.Batch{Position: b.Position}
		rest := st.messages[b.Position.Seq:]
		for _, m := range rest[:1+s.world.pick(len(rest))] {
			b.Position.Seq, b.Position.Time = m.Seq, m.Time
			if !subject.Match(q.Filter, m.Subject) {
				continue
			}
			var err error
			if m.Message, err = s.carry(s.down, m.Message); err != nil {
				return err
			}
			b.Messages = append(b.Messages, m.Delivery)
		}
	}
}
