package app_test

import (
	"context"
	"io"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// smallStream is the limit of the streams here. It holds about brim messages of a kilobyte.
const smallStream, brim = 200_000, 180

// site is a server with small streams UP and DOWN, which edgepost manages.
type site struct {
	t      *testing.T
	server *natstest.Server
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{t, natstest.Start(t, natstest.Options{})}
	s.createStream("UP", streamctl.Mark)
	s.createStream("DOWN", streamctl.Mark)
	return s
}

func (s *site) createStream(name, description string) {
	s.server.CreateStream(natstest.Stream{Name: name, Subjects: []string{strings.ToLower(name) + ".>"}, Adjust: func(cfg *natsjs.StreamConfig) {
		cfg.Description, cfg.MaxBytes, cfg.Discard, cfg.AllowDirect = description, smallStream, natsjs.DiscardNew, true
	}})
}

func (s *site) up() *natsjs.StreamInfo {
	s.t.Helper()
	found, err := s.server.JetStream().Stream(s.t.Context(), "UP")
	must(s.t, err)
	return found.CachedInfo()
}

// count returns how many messages UP has on a filter.
func (s *site) count(filter string) (n int) {
	s.t.Helper()
	up, err := s.server.JetStream().Stream(s.t.Context(), "UP")
	must(s.t, err)
	info, err := up.Info(s.t.Context(), natsjs.WithSubjectFilter(filter))
	must(s.t, err)
	for _, messages := range info.State.Subjects {
		n += int(messages)
	}
	return n
}

// put stores n messages of a kilobyte, as a plain NATS client that waits while the stream is full.
func (s *site) put(subject string, n int) {
	s.t.Helper()
	js := s.server.JetStream()
	for range n {
		wait.Until(s.t, "the stream takes "+subject, func() bool {
			_, err := js.Publish(s.t.Context(), subject, make([]byte, 1000))
			return err == nil
		})
	}
}

func (s *site) durable(name, filter string) natsjs.Consumer {
	s.t.Helper()
	c, err := s.server.JetStream().CreateConsumer(s.t.Context(), "UP", natsjs.ConsumerConfig{Durable: name, FilterSubject: filter})
	must(s.t, err)
	return c
}

// program is a node that can be stopped, and started again on its store.
type program struct {
	t      *testing.T
	cfg    app.Config
	path   string
	routes map[string]string // their subjects, by name
	link   func() (transport.Link, io.Closer)
	log    testlog.Buffer

	node *app.Node[store.Data]
	stop func()
}

func (s *site) program(cfg app.Config, opts jetstream.Options, routes map[string]string) *program {
	return &program{t: s.t, cfg: cfg, path: filepath.Join(s.t.TempDir(), "db"), routes: routes, link: func() (transport.Link, io.Closer) {
		link, err := jetstream.Dial(s.server.URL(), opts)
		must(s.t, err)
		if cfg.Role == app.RoleHub && cfg.Streams.Enrolled != nil {
			go func() { _ = link.Unpack(s.t.Context(), jetstream.UnpackOptions{}) }() // It ends with the link.
		}
		return link, link
	}}
}

// hub starts one that manages the streams. It unpacks if it is told who is enrolled.
func (s *site) hub(routes map[string]string, enrolled func(string) bool) *program {
	cfg := app.Config{Name: "hub", Role: app.RoleHub, Streams: app.StreamOptions{Manage: true, Enrolled: enrolled}}
	return s.program(cfg, jetstream.Options{Streams: []jetstream.StreamConfig{{Name: "UP"}, {Name: "DOWN"}}}, routes).start()
}

func (p *program) start() *program {
	t := p.t
	db, err := testdb.Open("bolt", p.path)
	must(t, err)
	link, closer := p.link()
	p.cfg.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(&p.log, t.Output()), nil))
	p.node, err = app.New[store.Data](db, link, p.cfg)
	must(t, err)
	for name, subject := range p.routes {
		must(t, p.node.Handle(inbox.Route{Name: name, Subject: subject}, func(context.Context, store.Data, inbox.Message) error { return nil }))
	}
	t.Cleanup(func() { closer.Close(); db.Close() })
	stop := wait.Run(t, p.node.Run)
	p.stop = func() {
		stop()
		must(t, closer.Close())
		must(t, db.Close())
	}
	_, err = link.Session(wait.Context(t))
	must(t, err)
	return p
}

// send commits n messages of a kilobyte at once, and waits until they are sent.
func (p *program) send(subject string, n int) {
	p.t.Helper()
	must(p.t, p.node.Outbox().Pause(p.t.Context()))
	errs := make(chan error, n)
	for range n {
		go func() {
			_, err := p.node.Publish(p.t.Context(), outbox.Message{Subject: subject, Data: make([]byte, 1000)})
			errs <- err
		}()
	}
	for range n {
		must(p.t, <-errs)
	}
	must(p.t, p.node.Outbox().Resume(p.t.Context()))
	must(p.t, p.node.Flush(wait.Context(p.t)))
}

func (p *program) status() app.Status {
	p.t.Helper()
	s, err := p.node.Status(p.t.Context())
	must(p.t, err)
	return s
}

// wantDone waits until a route has applied just so many messages, and has missed none.
func (p *program) wantDone(route string, n int) {
	p.t.Helper()
	wait.Until(p.t, "route "+route+" has applied all", func() bool { return p.status().Inbox[route].Done >= uint64(n) })
	if s := p.status().Inbox[route]; s.Done != uint64(n) || s.Removed != 0 {
		p.t.Errorf("route %s has applied %d of %d, and counts %d as removed", route, s.Done, n, s.Removed)
	}
	p.wantLogged("rolled back", 0)
}

// wantStalled waits until the status gives a cause for a stream.
func (p *program) wantStalled(stream, cause string) {
	p.t.Helper()
	wait.Until(p.t, "the status says "+cause, func() bool { return strings.Contains(p.stream(stream).Stalled, cause) })
}

func (p *program) stream(name string) app.Stream {
	for _, s := range p.status().Streams {
		if s.Name == name {
			return s
		}
	}
	return app.Stream{}
}

func (p *program) wantLogged(words string, times int) {
	p.t.Helper()
	if got := strings.Count(p.log.String(), words); got != times {
		p.t.Errorf("the log of %s has %q %d times, want %d", p.cfg.Name, words, got, times)
	}
}
