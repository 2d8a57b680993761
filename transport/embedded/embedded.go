// Package embedded runs a NATS server in this process, and links to it. It
// leaves the link's work to package jetstream.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// startTimeout covers a server that recovers its streams from a slow card.
const startTimeout = 5 * time.Minute

// Server is a NATS server, and a [transport.Link] to it.
type Server struct {
	dir      string
	lock     *flock.Flock
	server   *server.Server
	link     *jetstream.Link
	pipes    pipes
	catchAll *catchAll // nil unless the server provides streams itself
	close    sync.Once
}

var _ transport.Link = (*Server)(nil)

// Start runs a server that keeps its streams in dir, and returns when it is
// ready. It fails with [store.ErrLocked] if another server uses dir.
func Start(dir string, opts Options) (*Server, error) {
	s := &Server{dir: dir}
	if err := s.start(opts); err != nil {
		return nil, errors.Join(fmt.Errorf("start the embedded server in %s: %w", dir, err), s.Close())
	}
	return s, nil
}

func (s *Server) start(opts Options) error {
	config, err := opts.server(s.dir)
	if err != nil {
		return fmt.Errorf("%w options: %w", store.ErrInvalid, err)
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	s.lock = flock.New(filepath.Join(s.dir, "server.lock"))
	if locked, err := s.lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return fmt.Errorf("%w: another server uses this folder: stop it, or choose another", store.ErrLocked)
	}
	s.server, err = server.NewServer(config)
	if err != nil {
		return fmt.Errorf("%w options: %w", store.ErrInvalid, err)
	}
	s.pipes.server = s.server
	log := &serverLog{logger: opts.logger()}
	s.server.SetLogger(log, false, false)
	s.server.Start()
	for began := time.Now(); log.fatal() != nil || !s.server.ReadyForConnections(100*time.Millisecond); {
		if err := log.fatal(); err != nil {
			return err
		}
		if time.Since(began) > startTimeout {
			return fmt.Errorf("it is not ready after %v", startTimeout)
		}
	}
	return s.connect(opts, config)
}

// linkOptions lead to the server within the process, as the user that config names.
func (s *Server) linkOptions(opts Options, config *server.Options) jetstream.Options {
	link := opts.Link
	link.Logger = opts.logger()
	link.Streams = slices.Concat(opts.Streams, link.Streams)
	link.NATS = append([]nats.Option{nats.InProcessServer(s.server)}, link.NATS...)
	if link.Token == "" && link.User == "" {
		link.Token, link.User, link.Password = config.Authorization, config.Username, config.Password
	}
	return link
}

func (s *Server) connect(opts Options, config *server.Options) (err error) {
	link := s.linkOptions(opts, config)
	if err := checkAdmitted(s.server, link); err != nil {
		return err
	}
	local := link.Domain == "" || link.Domain == config.JetStreamDomain
	if local {
		link.Synced = link.Synced || config.SyncAlways
	}
	if local && link.Provide == nil {
		s.catchAll = newCatchAll(link, opts.streamBytes(config), opts.DiscardOld)
		link.Provide = s.catchAll.provide
	}
	s.link, err = jetstream.Dial(nats.DefaultURL, s.pipes.route(link))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	session, err := s.link.Session(ctx)
	if err != nil || !local || s.server.JetStreamIsClustered() {
		// Streams that depend on other servers are made when those answer.
		return err
	}
	for _, cfg := range link.Streams {
		if len(cfg.Subjects) > 0 {
			if _, err := session.Stream(ctx, cfg.Subjects[0]); err != nil {
				return err
			}
		}
	}
	if s.catchAll == nil {
		return nil
	}
	return s.catchAll.applyLimits(ctx)
}

// Session waits until the link to the server is up.
func (s *Server) Session(ctx context.Context) (transport.Session, error) { return s.link.Session(ctx) }

// State describes the link to the server.
func (s *Server) State() transport.State { return s.link.State() }

// Unpack is [jetstream.Link.Unpack] on this server.
func (s *Server) Unpack(ctx context.Context, opts jetstream.UnpackOptions) error {
	return s.link.Unpack(ctx, opts)
}

// UnpackStatus says what Unpack has done.
func (s *Server) UnpackStatus() jetstream.UnpackStatus { return s.link.UnpackStatus() }

// URL is where other clients connect. It is empty if the server has no port.
func (s *Server) URL() string {
	if s.server.Addr() == nil {
		return ""
	}
	return s.server.ClientURL()
}

// NATS returns the server itself, to reload its options or to watch its
// clients. Stop it with Close.
func (s *Server) NATS() *server.Server { return s.server }

// Close stops the server once its streams are on disk, and frees its folder.
func (s *Server) Close() (err error) {
	s.close.Do(func() {
		if s.link != nil {
			err = s.link.Close()
		}
		if s.server != nil {
			s.server.Shutdown()
			s.server.WaitForShutdown()
		}
		if s.lock != nil {
			err = errors.Join(err, s.lock.Close())
		}
	})
	return err
}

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
	// Otherwise a change to a log setting would put the server's own logger back.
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
	if s.catchAll != nil {
		s.catchAll.link.Store(&link)
	}
	return s.link.Reload(nats.DefaultURL, s.pipes.route(link))
}
