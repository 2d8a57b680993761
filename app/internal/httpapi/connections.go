package httpapi

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/edgepost/edgepost/app/internal/web"
)

// connections is a listener that holds a limited number open. At the limit, a
// new one takes the place of the one that has been idle for longest.
//
// A connection is idle whenever the next move is its client's: before and
// between requests, and between the steps of a body. One whose request is being
// handled is never closed, so no commit loses its answer this way.
type connections struct {
	listener net.Listener
	limit    int
	// grace is how long a connection may be idle before it must give way.
	grace time.Duration
	// evicted is told of each that was closed to make room.
	evicted func()

	mu     sync.Mutex
	open   int
	idle   list.List // of *conn, the longest idle first
	closed bool
	// changed wakes Accept when there may be room.
	changed chan struct{}
}

func newConnections(l net.Listener, limit int, evicted func()) *connections {
	// The grace lets a new client send its request. It goes with the limit, so
	// that a queue of silent clients clears about as fast under any limit.
	grace := max(time.Duration(limit)*time.Millisecond/2, 50*time.Millisecond)
	return &connections{listener: l, limit: limit, grace: grace, evicted: evicted, changed: make(chan struct{}, 1)}
}

func (cs *connections) Addr() net.Addr { return cs.listener.Addr() }

func (cs *connections) Close() error {
	cs.mu.Lock()
	cs.closed = true
	cs.mu.Unlock()
	cs.wake()
	return cs.listener.Close()
}

func (cs *connections) wake() {
	select {
	case cs.changed <- struct{}{}:
	default:
	}
}

// Accept makes room only once a client is there to take it.
func (cs *connections) Accept() (net.Conn, error) {
	accepted, err := cs.listener.Accept()
	for errors.Is(err, syscall.EMFILE) && cs.freeDescriptor() {
		accepted, err = cs.listener.Accept()
	}
	if err != nil {
		return nil, err
	}
	if !cs.shrinkBelow(cs.limit) {
		return nil, errors.Join(net.ErrClosed, accepted.Close())
	}
	c := &conn{Conn: accepted, all: cs}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.open++
	c.becomeIdle()
	return c, nil
}

// freeDescriptor is for when the rest of the process, such as a hub's nodes,
// has taken the descriptors that the limit counts on.
func (cs *connections) freeDescriptor() bool {
	cs.mu.Lock()
	open, idle := cs.open, cs.idle.Len()
	cs.mu.Unlock()
	return idle > 0 && cs.shrinkBelow(open)
}

// shrinkBelow waits until fewer than n connections are open, and closes idle
// ones to get there. It reports false if the listener is closed first.
func (cs *connections) shrinkBelow(n int) bool {
	for {
		cs.mu.Lock()
		if closed := cs.closed; closed || cs.open < n {
			cs.mu.Unlock()
			return !closed
		}
		victim, ripe := cs.takeLongestIdle()
		cs.mu.Unlock()
		if victim != nil {
			_ = victim.Close() // its descriptor is free whatever the error
			cs.evicted()
			continue
		}
		select {
		case <-cs.changed:
		case <-ripe:
		}
	}
}

// takeLongestIdle returns the connection to close, or else tells when there may
// be one. The caller holds mu.
func (cs *connections) takeLongestIdle() (victim *conn, ripe <-chan time.Time) {
	if cs.idle.Len() == 0 {
		return nil, time.After(cs.grace)
	}
	victim = cs.idle.Front().Value.(*conn)
	if left := cs.grace - time.Since(victim.since); left > 0 {
		return nil, time.After(left)
	}
	victim.release()
	return victim, nil
}

func (cs *connections) count() int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.open
}

// A conn is one of the connections, whose mutex guards its fields.
type conn struct {
	net.Conn
	all *connections

	place    *list.Element // among the idle, or nil
	since    time.Time     // of its idleness
	released bool
	// cancel ends a request that waits for something other than its client.
	cancel context.CancelFunc
}

// connOf finds the conn that the server was handed as c.
func connOf(c net.Conn) *conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*conn)
}

// context returns the context of c's requests, which pass through t.
func (c *conn) context(ctx context.Context, t *turns) context.Context {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	ctx, c.cancel = context.WithCancel(ctx)
	return web.WithGate(ctx, gate{conn: c, turns: t})
}

func (c *conn) Close() error {
	c.all.mu.Lock()
	c.release()
	c.all.mu.Unlock()
	c.all.wake()
	return c.Conn.Close()
}

// CloseWrite lets net/http end its answer to a request that it will not read,
// so that the client sees the answer before the connection is reset.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// work keeps c open until rest is called. It reports false if c has been
// closed already.
func (c *conn) work() bool {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.leaveIdle()
	return !c.released
}

func (c *conn) rest() {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	if !c.released {
		c.becomeIdle()
	}
}

// progress starts c's idleness anew, if it is idle.
func (c *conn) progress() {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	if c.place != nil {
		c.since = time.Now()
		c.all.idle.MoveToBack(c.place)
	}
}

// The callers of the following hold the mutex.

func (c *conn) becomeIdle() { c.place, c.since = c.all.idle.PushBack(c), time.Now() }

func (c *conn) leaveIdle() {
	if c.place != nil {
		c.all.idle.Remove(c.place)
		c.place = nil
	}
}

func (c *conn) release() {
	if c.released {
		return
	}
	c.leaveIdle()
	c.released = true
	c.all.open--
	if c.cancel != nil {
		c.cancel()
	}
}
