package rabbitmq

import (
	"net"
	"sync"
	"time"
)

// A gate stops the reading of a socket while too many bytes of messages are held.
// Nothing else can: a broker limits only their number, and the client reads on regardless.
type gate struct {
	limit int

	mu      sync.Mutex
	changed sync.Cond
	held    int
	// lifted says that the gate stays open, so that the connection can end.
	lifted bool
}

func newGate(limit int) *gate {
	g := &gate{limit: limit}
	g.changed.L = &g.mu
	return g
}

// hold counts bytes, or lets go of them if they are negative.
func (g *gate) hold(bytes int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held += bytes
	g.changed.Broadcast()
}

func (g *gate) lift() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lifted = true
	g.changed.Broadcast()
}

func (g *gate) shut() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held > g.limit
}

// pass returns once the gate is open, and reports whether it was shut.
func (g *gate) pass() (waited bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.held > g.limit && !g.lifted {
		waited = true
		g.changed.Wait()
	}
	return waited
}

func (g *gate) before(socket net.Conn) net.Conn { return gatedConn{socket, g} }

type gatedConn struct {
	socket net.Conn
	gate   *gate
}

func (c gatedConn) Read(p []byte) (int, error) {
	if c.gate.pass() {
		// The silence was not the broker's.
		_ = c.socket.SetReadDeadline(time.Now().Add(2 * heartbeat))
	}
	return c.socket.Read(p)
}

func (c gatedConn) Close() error {
	c.gate.lift()
	return c.socket.Close()
}

func (c gatedConn) Write(p []byte) (int, error)        { return c.socket.Write(p) }
func (c gatedConn) LocalAddr() net.Addr                { return c.socket.LocalAddr() }
func (c gatedConn) RemoteAddr() net.Addr               { return c.socket.RemoteAddr() }
func (c gatedConn) SetDeadline(t time.Time) error      { return c.socket.SetDeadline(t) }
func (c gatedConn) SetReadDeadline(t time.Time) error  { return c.socket.SetReadDeadline(t) }
func (c gatedConn) SetWriteDeadline(t time.Time) error { return c.socket.SetWriteDeadline(t) }
