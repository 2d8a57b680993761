package httpapi

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

// A conn knows whether it is idle, which means that the server waits for its
// client: to send a request or a body, or to take an answer.
//
// Time alone does not tell. A busy machine can leave a whole request unread for
// long, and closing that connection would fail a client that did no wrong.
type conn struct {
	net.Conn
	all *connections

	mu sync.Mutex
	// expecting is set while a request or its body is due. At other times
	// net/http reads too, to see if the client hangs up.
	expecting bool
	// reading is set while a read waits for bytes, and writing during a write.
	reading, writing bool
	// since is when the server began to wait for the client. Single bytes do not renew it.
	since   time.Time
	evicted bool
}

// connOf finds the conn that the server was handed as c.
func connOf(c net.Conn) *conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*conn)
}

func trackState(c net.Conn, state http.ConnState) {
	if state == http.StateActive || state == http.StateIdle {
		connOf(c).expect(state == http.StateIdle)
	}
}

// expect says whether bytes are due from the client. It reports false if the
// connection has been evicted.
func (c *conn) expect(due bool) (open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expecting, c.since = due, time.Now()
	return !c.evicted
}

func (c *conn) setReading(reading bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading = reading
}

func (c *conn) setWriting(writing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing, c.since = writing, time.Now()
}

// Read leaves bytes in the socket for as long as reading is set, where the
// system allows, so that evict can see them.
func (c *conn) Read(p []byte) (int, error) {
	c.setReading(true)
	if awaitBytes(c.Conn) {
		c.setReading(false)
	} else {
		defer c.setReading(false)
	}
	return c.Conn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	c.setWriting(true)
	defer c.setWriting(false)
	return c.Conn.Write(p)
}

// idle returns for how long c has been idle. The caller holds mu.
func (c *conn) idle(now time.Time) time.Duration {
	if c.writing || c.expecting && c.reading {
		return now.Sub(c.since)
	}
	return 0
}

// evict closes c if it has been idle for grace, and reports whether it did.
func (c *conn) evict(grace time.Duration) bool {
	c.mu.Lock()
	if c.reading && hasBytes(c.Conn) {
		c.reading = false // its reader is yet to wake
	}
	evicted := c.idle(time.Now()) >= grace
	c.evicted = evicted
	c.mu.Unlock()
	if evicted {
		_ = c.Close() // its descriptor is free whatever the error
	}
	return evicted
}

func (c *conn) Close() error {
	defer c.all.remove(c)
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
