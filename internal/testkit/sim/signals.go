package sim

import (
	"context"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
)

// listener is one call of Listen, with the signals that are on their way to it.
type listener struct {
	filters []string
	over    func() bool
	queue   []transport.Message
}

// Signal may fail though the broker has m.
func (s *session) Signal(ctx context.Context, m transport.Message) error {
	defer s.world.scheduler.touched()
	if err := s.trip(ctx, "signal", "", nil); err != nil {
		return err
	}
	w := s.world
	w.trace("  %s %.120q", m.Subject, m.Data)
	w.broker.listeners = slices.DeleteFunc(w.broker.listeners, func(l *listener) bool { return l.over() })
	for _, l := range w.broker.listeners {
		switch {
		case !slices.ContainsFunc(l.filters, func(filter string) bool { return subject.Match(filter, m.Subject) }):
		case w.strikes(lostSignal):
		case w.strikes(lateSignal):
			s.sendLate(l, m)
		case w.strikes(repeatedSignal):
			l.queue = append(l.queue, m)
			s.sendLate(l, m)
		default:
			l.queue = append(l.queue, m)
		}
	}
	if w.strikes(lostAnswer) {
		return errTimeout
	}
	return nil
}

// sendLate lets the session's later signals overtake m. Those of another session never do,
// nor those that follow a Forget, with which a hub starts afresh.
func (s *session) sendLate(l *listener, m transport.Message) {
	delay, forgets := oneOf(s.world.dice, 0, someTime(s.world.dice)), s.process.forgets
	s.world.goroutines.Go(func() {
		backoff.Sleep(s.process.ctx, delay)
		if s.process.hold("late signal", nil) && s.link.current.Load() == s && s.process.forgets == forgets {
			l.queue = append(l.queue, m)
		}
	})
}

func (s *session) Listen(ctx context.Context, filters []string, fn func(transport.Message)) error {
	defer s.world.scheduler.touched()
	if err := s.trip(ctx, "listen", "", nil); err != nil {
		return err
	}
	w := s.world
	l := &listener{filters: filters, over: func() bool { return s.link.current.Load() != s || ctx.Err() != nil }}
	w.broker.listeners = append(w.broker.listeners, l)
	s.listens++
	what := fmt.Sprint("hear ", s.listens)
	w.goroutines.Go(func() {
		for s.process.hold(what, func() bool { return len(l.queue) > 0 || l.over() }) && !l.over() {
			if w.strikes(slowSignal) {
				backoff.Sleep(ctx, someTime(w.dice))
				continue
			}
			m := l.queue[0]
			l.queue = l.queue[1:]
			if w.fleet != nil {
				w.fleet.overhear(s.process.machine, m)
			}
			fn(m)
		}
	})
	return nil
}
