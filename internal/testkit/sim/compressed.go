package sim

import (
	"bytes"
	"encoding/json"
	"net"

	"github.com/edgepost/edgepost/internal/deflated"
	"github.com/edgepost/edgepost/transport"
)

// compressed is one direction of a session's real compressed stream. What the
// far end inflates is what it stores, so a fault of the codec reaches the verdict.
type compressed struct {
	world *world
	wire  *buffer
	in    *json.Encoder
	out   *json.Decoder
}

// buffer is a connection that never waits. Only Read and Write may be called.
type buffer struct {
	net.Conn
	bytes bytes.Buffer
}

func (b *buffer) Read(p []byte) (int, error)  { return b.bytes.Read(p) }
func (b *buffer) Write(p []byte) (int, error) { return b.bytes.Write(p) }

// newCompressed returns nil if the run's links are not compressed.
func newCompressed(w *world, from, to func(net.Conn) *deflated.Conn) *compressed {
	if !w.plan.compressed {
		return nil
	}
	wire := &buffer{}
	return &compressed{world: w, wire: wire, in: json.NewEncoder(from(wire)), out: json.NewDecoder(to(wire))}
}

// carry returns m as it arrives. An error is the stream's end.
func (c *compressed) carry(m transport.Message) (arrived transport.Message, err error) {
	if c == nil {
		return m, nil
	}
	if err := c.in.Encode(m); err != nil {
		return arrived, err
	}
	// The size of a frame depends on the random IDs, so the dice must not.
	switch frame := c.wire.bytes.Bytes(); {
	case c.world.strikes(cutFrame):
		c.wire.bytes.Truncate(len(frame) * c.world.pick(100) / 100)
	case c.world.strikes(damagedFrame):
		// TLS catches bits that flip, so this is a faulty peer: its frame is too
		// large, is empty, or has a kind of block that deflate does not know.
		copy(frame, oneOf(c.world.dice, "\xff\xff\x7f", "\x00", "\x02\x07"))
	}
	err = c.out.Decode(&arrived)
	return arrived, err
}
