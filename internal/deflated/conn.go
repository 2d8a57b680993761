package deflated

import (
	"errors"
	"net"
)

// Protocol is the stream's name in ALPN. The limits, the size of the window and
// the presets are part of the format: a change to any needs a new name.
const Protocol = "edgepost/1"

// Offer is the field of the INFO line by which a gate says that it knows
// [Protocol]. A node leaves its handshake with any other server as it is.
const Offer = `"alpn":"` + Protocol + `"`

// MaxText limits what a frame holds, before and after it is inflated. With its
// header, a frame fits a TLS record.
const MaxText = 16<<10 - maxHeader

const (
	maxHeader  = 3
	windowSize = 8 << 10
	// storedBit is set in the header of a frame that is not deflated.
	storedBit = 1
	// flushTail ends each flush of deflate, and so is left out of a frame.
	flushTail = "\x00\x00\xff\xff"
)

// ErrDamaged is the error of a stream that breaks the format or its limits.
var ErrDamaged = errors.New("the compressed stream is damaged")

// Conn compresses what is written to it, and inflates what is read. One
// goroutine may read while another writes. An error of either is final, also a
// timeout.
type Conn struct {
	net.Conn
	in  reader
	out writer
}

// Client returns the node's end of a stream over c.
func Client(c net.Conn) *Conn { return newConn(c, presetDown, presetUp) }

// Server returns the hub's end of a stream over c.
func Server(c net.Conn) *Conn { return newConn(c, presetUp, presetDown) }

func newConn(c net.Conn, in, out string) *Conn {
	return &Conn{Conn: c, in: reader{from: c, window: window{preset: in}}, out: writer{to: c, window: window{preset: out}}}
}

func (c *Conn) Read(p []byte) (int, error) { return c.in.read(p) }

// Write sends all of p before it returns, with one write for each frame.
func (c *Conn) Write(p []byte) (int, error) { return c.out.write(p) }
