package kafka

import (
	"errors"
	"net"
	"sync"
	"time"
)

// patientConn starts the time for a read afresh whenever bytes come. franz-go sets one
// deadline for a whole answer, so a slow link would never bring a large one.
type patientConn struct {
	conn net.Conn

	mu sync.Mutex
	// patience is how far off the latest deadline was. It is not positive if there is none to renew.
	patience time.Duration
}

func (c *patientConn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.patience = time.Until(t)
	return c.conn.SetReadDeadline(t)
}

func (c *patientConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *patientConn) Read(p []byte) (int, error) {
	n, err := c.conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > 0 && c.patience > 0 {
		_ = c.conn.SetReadDeadline(time.Now().Add(c.patience)) // If this fails, so does the next read.
	}
	return n, err
}

func (c *patientConn) Write(p []byte) (int, error)        { return c.conn.Write(p) }
func (c *patientConn) Close() error                       { return c.conn.Close() }
func (c *patientConn) LocalAddr() net.Addr                { return c.conn.LocalAddr() }
func (c *patientConn) RemoteAddr() net.Addr               { return c.conn.RemoteAddr() }
func (c *patientConn) SetWriteDeadline(t time.Time) error { return c.conn.SetWriteDeadline(t) }
