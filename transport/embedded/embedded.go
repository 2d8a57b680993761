// Package embedded runs a NATS server in this process, and links to it. It
// leaves the link's work to package jetstream.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// Server is a NATS server, and a [transport.Link] to it.
//
// A server that fails to write, as on a full disk, is restarted once the disk has
// room, with the same options and ports. Its clients have to connect again, and
// streams in memory are lost. Until then [Server.State] names the cause.
type Server struct {
	dir      string
	lock     *flock.Flock
	serving  serving
	link     *jetstream.Link
	pipes    pipes
	catchAll *catchAll // nil unless the server provides streams itself

	recovery   recovery
	recovering sync.WaitGroup
	cancel     context.CancelFunc // ends the recovery
	close      sync.Once

	mu       sync.Mutex        // keeps a reload and a restart apart, and guards the rest
	linkOpts jetstream.Options // the latest
	local    bool              // the link's streams are on this server
	prepared bool              // those streams were made
}

var _ transport.Link = (*Server)(nil)

// Start runs a server that keeps its streams in dir, and returns when it is
// ready. It fails with [store.ErrLocked] if another server uses dir. On a full
// disk it returns at once, and the server starts when there is room.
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
	first, err := newInstance(config, opts.logger())
	if err != nil {
		return err
	}
	s.serving.beforeWrite = opts.BeforeWrite
	s.serving.set(first)
	s.pipes.server = &s.serving
	s.recovery = recovery{dir: s.dir, logger: opts.logger(), serving: &s.serving, restart: s.restart, told: map[string]bool{}}
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	cause := checkRoom(s.dir, roomToStart)
	if cause == nil {
		cause = s.launch(ctx, first, s.linkOptions(opts, config))
	}
	if cause != nil && !isDiskFull(cause) {
		return cause
	}
	if err := s.connect(opts, config); err != nil {
		return err
	}
	if cause != nil {
		s.recovery.report(cause, false)
	} else if err := s.prepareStreams(ctx); err != nil {
		return err
	}
	s.recovering.Go(func() { s.recovery.run(ctx, cause) })
	return nil
}

// launch starts a server, and makes it the one that serves if it admits the link.
func (s *Server) launch(ctx context.Context, in *instance, link jetstream.Options) error {
	err := in.start(ctx)
	if err == nil {
		err = checkAdmitted(in.server, link)
	}
	if err != nil {
		in.stop()
		return err
	}
	s.serving.set(in)
	return nil
}

// restart puts a new server in the place of the one that serves.
func (s *Server) restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.serving.instance.Load()
	if old.reloadedDirectly() {
		// The options that are known might let in users who have been removed since.
		return errReloadedDirectly
	}
	hung := time.AfterFunc(stopTimeout, func() { s.recovery.report(fmt.Errorf("it has not stopped after %v", stopTimeout), true) })
	old.stop()
	hung.Stop()
	if old.hasPeers() && !backoff.Sleep(ctx, peerAbsence) {
		return ctx.Err()
	}
	next, err := old.successor()
	if err != nil {
		return err
	}
	if err := s.launch(ctx, next, s.linkOpts); err != nil {
		return err
	}
	// A link that is down then tries at once.
	if err := s.link.Reload(nats.DefaultURL, s.pipes.route(s.linkOpts)); err != nil {
		return err
	}
	return s.prepareStreams(ctx)
}

// linkOptions lead to the server within the process, as the user that config names.
func (s *Server) linkOptions(opts Options, config *server.Options) jetstream.Options {
	link := opts.Link
	link.Logger = opts.logger()
	link.Streams = slices.Concat(opts.Streams, link.Streams)
	link.NATS = append([]nats.Option{nats.InProcessServer(&s.serving)}, link.NATS...)
	if link.Token == "" && link.User == "" {
		link.Token, link.User, link.Password = config.Authorization, config.Username, config.Password
	}
	return link
}

func (s *Server) connect(opts Options, config *server.Options) (err error) {
	link := s.linkOptions(opts, config)
	s.local = link.Domain == "" || link.Domain == config.JetStreamDomain
	if s.local {
		link.Synced = link.Synced || config.SyncAlways
	}
	if s.local && link.Provide == nil {
		s.catchAll = newCatchAll(link, opts.streamBytes(config), opts)
		link.Provide = s.catchAll.provide
	}
	s.linkOpts = link
	s.link, err = jetstream.Dial(nats.DefaultURL, s.pipes.route(link))
	return err
}

// prepareStreams waits for the link, and makes the streams if that is still to do.
func (s *Server) prepareStreams(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	session, err := s.link.Session(ctx)
	if err != nil || s.prepared || !s.local || s.serving.server().JetStreamIsClustered() {
		// Streams that depend on other servers are made when those answer.
		return err
	}
	defer func() { s.prepared = err == nil }()
	for _, cfg := range s.linkOpts.Streams {
		if len(cfg.Subjects) > 0 {
			if _, err := session.Stream(ctx, cfg.Subjects[0]); err != nil {
				return err
			}
		}
	}
	if err := adopt(ctx, &s.linkOpts); err != nil {
		return err
	}
	if s.catchAll == nil {
		return nil
	}
	return s.catchAll.applyLimits(ctx)
}

// Session waits until the link to the server is up.
func (s *Server) Session(ctx context.Context) (transport.Session, error) { return s.link.Session(ctx) }

// State describes the link to the server. That counts as down while the server
// stores nothing: with [store.ErrFull] if its disk is full, and with
// [transport.ErrFailed] if restarting it has not helped.
func (s *Server) State() transport.State {
	state := s.link.State()
	if err := s.recovery.err(); err != nil && !errors.Is(state.Err, transport.ErrClosed) {
		state.Up, state.Err, state.Server = false, err, "embedded"
	}
	return state
}

// StreamDir returns the folder of the link's streams, or nothing if they are on
// another server or in a cluster. With a folder, a node frees them as they fill.
func (s *Server) StreamDir() string {
	if !s.local || s.serving.instance.Load().first.Cluster.Port != 0 {
		return ""
	}
	return s.dir
}

// Unpack is [jetstream.Link.Unpack] on this server.
func (s *Server) Unpack(ctx context.Context, opts jetstream.UnpackOptions) error {
	return s.link.Unpack(ctx, opts)
}

// UnpackStatus says what Unpack has done.
func (s *Server) UnpackStatus() jetstream.UnpackStatus { return s.link.UnpackStatus() }

// URL is where other clients connect. It is empty if the server has no port, or
// has yet to start.
func (s *Server) URL() string { return *s.serving.url.Load() }

// NATS returns the server of the moment, to watch its clients.
// Ask for it each time, since a restart replaces it. Change its options with
// Reload, or it cannot be restarted. Stop it with Close.
func (s *Server) NATS() *server.Server { return s.serving.server() }

// InProcessConn connects to the server of the moment with no socket. It makes s
// fit for [nats.InProcessServer], with a client that outlasts a restart.
func (s *Server) InProcessConn() (net.Conn, error) { return s.serving.InProcessConn() }

// Close stops the server once its streams are on disk, and frees its folder.
func (s *Server) Close() (err error) {
	s.close.Do(func() {
		if s.cancel != nil {
			s.cancel()
		}
		s.recovering.Wait()
		if s.link != nil {
			err = s.link.Close()
		}
		if in := s.serving.instance.Load(); in != nil {
			in.stop()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	in := s.serving.instance.Load()
	if !in.server.Running() {
		return fmt.Errorf("the server is not running: %w", cmp.Or(s.State().Err, transport.ErrClosed))
	}
	before, err := in.server.Varz(nil)
	if err != nil {
		return err
	}
	if err := in.reload(config); err != nil {
		return fmt.Errorf("%w options: %w", store.ErrInvalid, err)
	}
	// A client learns max_payload as it connects, and would go on rejecting by the old one.
	if int(cmp.Or(config.MaxPayload, server.MAX_PAYLOAD_SIZE)) != before.MaxPayload {
		defer s.pipes.cut()
	}
	if err := checkAdmitted(in.server, link); err != nil {
		return fmt.Errorf("the server has the new options, but %w", err)
	}
	if s.catchAll != nil {
		s.catchAll.link.Store(&link)
	}
	s.linkOpts = link
	return s.link.Reload(nats.DefaultURL, s.pipes.route(link))
}
