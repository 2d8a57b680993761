package httpapi

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/edgepost/edgepost/internal/wake"
)

// connections is a listener that holds a limited number open. At the limit, a
// new one takes the place of the one that has been idle for longest.
type connections struct {
	listener net.Listener
	limit    int
	// grace is how long a connection may be idle before it must give way.
	grace time.Duration
	// evicted is told of each that was closed to make room.
	evicted func()

	closed atomic.Bool
	// changed wakes Accept when there may be room.
	changed chan struct{}

	mu   sync.Mutex
	open map[*conn]struct{}
}

func newConnections(l net.Listener, limit int, evicted func()) *connections {
	// The grace lets a new client send its request. It goes with the limit, so
	// that a queue of silent clients clears about as fast under any limit.
	grace := max(time.Duration(limit)*time.Millisecond/2, 50*time.Millisecond)
	return &connections{listener: l, limit: limit, grace: grace, evicted: evicted, open: map[*conn]struct{}{}, changed: make(chan struct{}, 1)}
}

func (cs *connections) Addr() net.Addr { return cs.listener.Addr() }

func (cs *connections) Close() error {
	cs.closed.Store(true)
	wake.Up(cs.changed)
	return cs.listener.Close()
}

// Accept makes room only once a client is there to take it.
func (cs *connections) Accept() (net.Conn, error) {
	accepted, err := cs.listener.Accept()
	// The rest of the process, such as a hub's nodes, may have taken the
	// descriptors that the limit counts on.
	for errors.Is(err, syscall.EMFILE) && cs.count() > 0 && cs.shrinkBelow(cs.count()) {
		accepted, err = cs.listener.Accept()
	}
	if err != nil {
		return nil, err
	}
	if !cs.shrinkBelow(cs.limit) {
		return nil, errors.Join(net.ErrClosed, accepted.Close())
	}
	c := &conn{Conn: accepted, all: cs, expecting: true, since: time.Now()}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.open[c] = struct{}{}
	return c, nil
}

// shrinkBelow waits until fewer than n connections are open, or none, and closes
// idle ones to get there. It reports false if the listener is closed first.
func (cs *connections) shrinkBelow(n int) bool {
	for !cs.closed.Load() && cs.count() >= max(n, 1) {
		victim, idle := cs.longestIdle()
		if idle < cs.grace {
			select {
			case <-cs.changed:
			case <-time.After(cs.grace - idle):
			}
		} else if victim.evict(cs.grace) {
			cs.evicted()
		}
	}
	return !cs.closed.Load()
}

func (cs *connections) longestIdle() (longest *conn, idle time.Duration) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	now := time.Now()
	for c := range cs.open {
		c.mu.Lock()
		if d := c.idle(now); d > idle {
			longest, idle = c, d
		}
		c.mu.Unlock()
	}
	return longest, idle
}

func (cs *connections) remove(c *conn) {
	cs.mu.Lock()
	delete(cs.open, c)
	cs.mu.Unlock()
	wake.Up(cs.changed)
}

func (cs *connections) count() int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return len(cs.open)
}
