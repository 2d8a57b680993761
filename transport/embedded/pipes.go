package embedded

import (
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// pipes makes the link's connections to the server, and can cut the latest.
type pipes struct {
	server *serving
	latest atomic.Pointer[net.Conn]
}

// route returns options that connect through p.
func (p *pipes) route(link jetstream.Options) jetstream.Options {
	link.NATS = append(slices.Clip(link.NATS), nats.InProcessServer(p))
	return link
}

func (p *pipes) InProcessConn() (net.Conn, error) {
	conn, err := p.server.InProcessConn()
	if err == nil {
		p.latest.Store(&conn)
	}
	return conn, err
}

func (p *pipes) cut() {
	if conn := p.latest.Load(); conn != nil {
		_ = (*conn).Close() // closing a pipe cannot fail
	}
}

// checkAdmitted tries the link's credentials. The link itself would take a
// refusal for an outage and retry for ever, but within one process it is a mistake.
func checkAdmitted(srv *server.Server, link jetstream.Options) error {
	client, err := link.ClientOptions()
	if err != nil {
		return fmt.Errorf("%w options: %w", store.ErrInvalid, err)
	}
	client.InProcessServer = readingAhead{srv}
	nc, err := client.Connect()
	if err != nil {
		return fmt.Errorf("it refuses this process: %w: give Options.Link the credentials of one of its users", err)
	}
	nc.Close()
	return nil
}

// readingAhead makes connections that can receive a refusal while the client is
// still writing. The server's own pipes have no buffer, so both ends would wait.
type readingAhead struct{ server *server.Server }

func (r readingAhead) InProcessConn() (net.Conn, error) {
	conn, err := r.server.InProcessConn()
	if err != nil {
		return nil, err
	}
	out, in := io.Pipe()
	go func() {
		_, err := io.Copy(in, conn)
		in.CloseWithError(err)
	}()
	return aheadConn{conn, out}, nil
}

type aheadConn struct {
	net.Conn
	ahead *io.PipeReader
}

func (c aheadConn) Read(p []byte) (int, error) { return c.ahead.Read(p) }

func (c aheadConn) Close() error {
	c.ahead.Close()
	return c.Conn.Close()
}

// pacedConn writes in pieces, and calls before ahead of each.
// It is used by pointer, since nats.go compares connections.
type pacedConn struct {
	net.Conn
	before func(int)
}

func (c *pacedConn) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, 64<<10) {
		c.before(len(piece))
		n, err := c.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
