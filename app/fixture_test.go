package app_test

import (
	"log/slog"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// world is a server with the streams UP and DOWN.
type world struct {
	t      *testing.T
	engine string
	server *natstest.Server
}

func eachEngine(t *testing.T, test func(*testing.T, *world)) {
	testdb.Each(t, func(t *testing.T, engine string) {
		w := &world{t, engine, natstest.Start(t, natstest.Options{})}
		w.server.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}})
		w.server.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
		test(t, w)
	})
}

// node is a running node behind a proxy of its own.
type node struct {
	*app.Node[store.Data]
	t     *testing.T
	db    testdb.DB
	proxy *proxy.Proxy
	stop  func()
}

func (w *world) start(cfg app.Config) *node { return w.startOn(testdb.New(w.t, w.engine), cfg) }

func (w *world) startOn(db testdb.DB, cfg app.Config) *node {
	n := &node{t: w.t, db: db, proxy: proxy.Start(w.t, w.server.URL())}
	link, err := jetstream.Dial(n.proxy.URL(), jetstream.Options{})
	must(w.t, err)
	w.t.Cleanup(func() { link.Close() })
	cfg.Logger = slog.New(slog.NewTextHandler(w.t.Output(), nil))
	n.Node, err = app.New[store.Data](db, link, cfg)
	must(w.t, err)
	n.stop = wait.Run(w.t, n.Run)
	return n
}

func (n *node) publish(m outbox.Message) string {
	n.t.Helper()
	id, err := n.Publish(n.t.Context(), m)
	must(n.t, err)
	return id
}

func (n *node) status() app.Status {
	n.t.Helper()
	s, err := n.Status(n.t.Context())
	must(n.t, err)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
