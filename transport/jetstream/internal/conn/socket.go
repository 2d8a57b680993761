package conn

import (
	"net"
	"sync/atomic"
)

// Traffic counts a link's bytes.
type Traffic struct {
	in, out atomic.Uint64
	// offered is out, counted before each write. An answer can come before the
	// write has returned, and a budget must not then be spent a second time.
	offered atomic.Uint64
}

// Total returns the bytes of both directions.
func (t *Traffic) Total() uint64 { return t.in.Load() + t.offered.Load() }

// socket is a connection that counts what it carries.
type socket struct {
	net.Conn
	traffic *Traffic
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.traffic.in.Add(uint64(n))
	return n, err
}

// Write goes in pieces, so that a large message shows progress on its way.
func (s *socket) Write(p []byte) (written int, err error) {
	const piece = 48 << 10
	for written < len(p) && err == nil {
		var n int
		next := p[written:min(written+piece, len(p))]
		s.traffic.offered.Add(uint64(len(next)))
		n, err = s.Conn.Write(next)
		s.traffic.out.Add(uint64(n))
		written += n
	}
	return written, err
}
