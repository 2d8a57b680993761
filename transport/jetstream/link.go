// Package jetstream is the link to a NATS server or cluster. It keeps the
// connection up, stores messages in order and reads streams without gaps. It
// can send messages in packs, and unpack those for a hub. It knows
// nothing of stores, lanes or routes.
package jetstream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/transport"
)

const (
	firstRedial = 100 * time.Millisecond
	lastRedial  = 30 * time.Second
	// steady is how long a session must last to end an outage. Shorter ones
	// do not make the log repeat itself, and reset the backoff only if they
	// moved a message.
	steady = 10 * time.Second
)

var errConnecting = errors.New("not connected yet")

// Link is a [transport.Link] to NATS.
type Link struct {
	opts     Options
	traffic  traffic
	names    namePool
	ctx      context.Context // ends when the link is closed
	cancel   context.CancelFunc
	stopped  chan struct{}
	reloaded chan struct{}   // cuts the wait before the next dial short
	unready  map[string]bool // streams that the log says so of; one session uses it at a time

	warned sync.Map // the keys of warnings that are given once

	losses   packLosses
	unpacked tally

	mu      sync.Mutex
	current *session      // nil while the link is down
	changed chan struct{} // closed and replaced when current changes
	target  *target       // nil on a wrapped connection
	dialed  *session      // the latest, which may still be connecting
	server  string
	err     error
}

var _ transport.Link = (*Link)(nil)

func newLink(opts Options, server string) *Link {
	l := &Link{opts: opts, server: server, err: errConnecting, changed: make(chan struct{}), stopped: make(chan struct{})}
	l.names.granted, l.unready = opts.Consumers, map[string]bool{}
	l.reloaded = make(chan struct{}, 1)
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Session waits until the link is up.
func (l *Link) Session(ctx context.Context) (transport.Session, error) {
	for l.ctx.Err() == nil {
		l.mu.Lock()
		s, changed := l.current, l.changed
		l.mu.Unlock()
		if s != nil && s.ctx.Err() == nil {
			return s, nil
		}
		select {
		case <-changed:
		case <-l.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, transport.ErrClosed
}

// State says whether the link is up, and if not, why.
func (l *Link) State() transport.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := transport.State{Err: l.err, Server: l.server, Bytes: l.traffic.total()}
	switch {
	case l.ctx.Err() != nil:
		state.Err = transport.ErrClosed
	case l.current != nil:
		state.Err = context.Cause(l.current.ctx)
	}
	state.Up = state.Err == nil
	return state
}

// Close ends the link for good, without waiting for the network. It leaves a
// wrapped connection open.
func (l *Link) Close() error {
	l.cancel()
	<-l.stopped
	return nil
}

// run keeps the link up until it is closed.
func (l *Link) run(connect func() (*session, error)) {
	defer close(l.stopped)
	log := journal{logger: l.opts.Logger, told: map[string]bool{}}
	for failures := 1; ; failures++ {
		s, err := connect()
		if err == nil {
			began := time.Now()
			l.set(s, nil)
			log.up(s.server)
			err = s.serve()
			if time.Since(began) >= steady {
				failures = 1
				clear(log.told)
			} else if s.moved.Load() {
				failures = 1 // short spells of coverage are worth using
			}
		}
		if l.ctx.Err() != nil {
			return
		}
		l.set(nil, err)
		log.down(err, s == nil)
		select {
		case <-time.After(backoff.Delay(failures, firstRedial, lastRedial)):
		case <-l.reloaded:
			failures = 0
			clear(log.told) // so that the log says whether the new settings helped
		case <-l.ctx.Done():
			return
		}
	}
}

func (l *Link) set(s *session, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current, l.err = s, err
	if s != nil {
		l.server = s.server
	}
	close(l.changed)
	l.changed = make(chan struct{})
}
