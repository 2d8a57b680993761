package embedded

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// Reload gives the running server and its link the options as they are now, with
// what ConfigFile then holds, such as new certificates. Streams are not changed.
// It fails, and changes nothing, if a setting differs that NATS takes only at a
// start. It also fails if the server then refuses the link.
func (s *Server) Reload(opts Options) error {
	config, err := opts.server(s.dir)
	if err != nil {
		return fmt.Errorf("%w options: %w", store.ErrInvalid, err)
	}
	link := s.linkOptions(opts, config)
	if _, err := link.ClientOptions(); err != nil {
		return err
	}
	// Else a change to a log setting would put the server's own logger back.
	config.NoLog = true
	before, err := s.server.Varz(nil)
	if err != nil {
		return err
	}
	if err := s.server.ReloadOptions(config); err != nil {
		return fmt.Errorf("%w options: %w", store.ErrInvalid, err)
	}
	// A client learns max_payload as it connects, and would go on rejecting by the old one.
	if int(cmp.Or(config.MaxPayload, server.MAX_PAYLOAD_SIZE)) != before.MaxPayload {
		defer s.pipes.cut()
	}
	if err := checkAdmitted(s.server, link); err != nil {
		return fmt.Errorf("the server has the new options, but %w", err)
	}
	if s.catcher != nil {
		s.catcher.link.Store(&link)
	}
	return s.link.Reload(nats.DefaultURL, s.pipes.route(link))
}

// pipes makes the link's connections to the server, and can cut the latest.
type pipes struct {
	server *server.Server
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
