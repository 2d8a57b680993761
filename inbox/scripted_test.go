package inbox_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
)

// scripted is a link to one stream in memory. Unlike a real broker it keeps
// every duplicate, and its clock can be set.
type scripted struct {
	transport.Sender
	mu      sync.Mutex
	stream  []transport.Delivery
	now     time.Time
	changed chan struct{}
	breaks  atomic.Int32 // so many reads end at once, as if their session had
}

func newScripted() *scripted {
	return &scripted{now: time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC), changed: make(chan struct{})}
}

func (s *scripted) Session(context.Context) (transport.Session, error) { return s, nil }
func (s *scripted) State() transport.State                             { return transport.State{Up: true} }
func (s *scripted) Done() <-chan struct{}                              { return nil }

func (s *scripted) publish(messages ...transport.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages {
		s.now = s.now.Add(time.Millisecond)
		s.stream = append(s.stream, transport.Delivery{Message: m, Seq: uint64(len(s.stream) + 1), Time: s.now})
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *scripted) pass(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.now = s.now.Add(d)
}

func (s *scripted) Read(ctx context.Context, q transport.Query, accept func(transport.Batch) error) error {
	if s.breaks.Add(-1) >= 0 {
		return transport.ErrDown
	}
	at := transport.Position{Stream: "S", Created: time.Unix(1, 0), Seq: q.After.Seq}
	for first := true; ctx.Err() == nil; first = false {
		s.mu.Lock()
		b, changed := transport.Batch{Now: s.now, Kept: true}, s.changed
		rest := s.stream[at.Seq:]
		s.mu.Unlock()
		for _, d := range rest[:min(len(rest), 1000)] {
			if cause := d.Headers[transport.OmittedHeader]; cause != "" && !q.AllowOmitted {
				return errors.New(cause)
			}
			at.Seq, at.Time = d.Seq, d.Time
			if subject.Match(q.Filter, d.Subject) && !d.Time.Before(q.StartTime) {
				b.Messages = append(b.Messages, d)
			}
		}
		b.Position = at
		if first || len(rest) > 0 {
			if err := accept(b); err != nil {
				return err
			}
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
