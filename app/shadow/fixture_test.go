package shadow_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// values are JSON texts by key.
type values map[string]string

func (v values) raw() map[string]json.RawMessage {
	raw := map[string]json.RawMessage{}
	for key, text := range v {
		raw[key] = json.RawMessage(text)
	}
	return raw
}

// noise returns values that do not compress, of which 150 fill a first batch.
func noise(count int) values {
	v, random := values{}, rand.New(rand.NewPCG(1, 2))
	for i := range count {
		v[fmt.Sprintf("sku.%05d", i)] = fmt.Sprintf(`"%x%x%x"`, random.Uint64(), random.Uint64(), random.Uint64())
	}
	return v
}

// world is a server that outlives the hub, as a cluster of the operator's does.
type world struct {
	t      *testing.T
	engine string
	server *natstest.Server
}

func newWorld(t *testing.T, engine string) *world {
	return &world{t, engine, natstest.Start(t, natstest.Options{})}
}

func eachEngine(t *testing.T, test func(*testing.T, *world)) {
	testdb.Each(t, func(t *testing.T, engine string) { test(t, newWorld(t, engine)) })
}

// machine is a hub or a node behind a proxy of its own.
type machine struct {
	world *world
	name  string
	path  string
	cfg   shadow.Config
	proxy *proxy.Proxy
	// onChange, if set, is added at each start.
	onChange func(context.Context, store.Data, []shadow.Change) error

	db     testdb.DB
	node   *app.Node[store.Data]
	shadow *shadow.Shadow[store.Data]
	stop   func()
	log    testlog.Buffer

	mu    sync.Mutex
	heard [][]shadow.Change
}

// machine returns one that is off. That of the name hub is the hub.
func (w *world) machine(name string) *machine {
	return &machine{world: w, name: name, path: filepath.Join(w.t.TempDir(), "store"), proxy: proxy.Start(w.t, w.server.URL())}
}

func (w *world) start(name string) *machine { return w.machine(name).start() }

// open makes the node, with no shadow, and returns what runs it.
func (m *machine) open() (run func()) {
	t := m.world.t
	db, err := testdb.Open(m.world.engine, m.path)
	must(t, err)
	link, err := jetstream.Dial(m.proxy.URL(), jetstream.Options{})
	must(t, err)
	cfg := app.Config{Name: m.name, Role: app.RoleNode, Logger: slog.New(slog.NewTextHandler(io.MultiWriter(t.Output(), &m.log), nil))}
	if m.name == "hub" {
		cfg.Role = app.RoleHub
	}
	m.db = db
	m.node, err = app.New[store.Data](db, link, cfg)
	must(t, err)
	return func() {
		stop := wait.Run(t, m.node.Run)
		m.stop = sync.OnceFunc(func() {
			stop()
			link.Close()
			must(t, db.Close())
		})
		t.Cleanup(m.stop)
	}
}

func (m *machine) start() *machine {
	run := m.open()
	var err error
	m.shadow, err = shadow.NewWith(m.node, m.cfg)
	must(m.world.t, err)
	if m.onChange != nil {
		m.shadow.OnChange(m.onChange)
	}
	m.shadow.OnChange(func(_ context.Context, _ store.Data, changes []shadow.Change) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.heard = append(m.heard, changes)
		return nil
	})
	run()
	return m
}

// takeHeard returns what each call of OnChange has got since the last time.
func (m *machine) takeHeard() (calls []values) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, changes := range m.heard {
		call := values{}
		for _, c := range changes {
			call[c.Key] = string(c.Value)
		}
		calls = append(calls, call)
	}
	m.heard = nil
	return calls
}

func (m *machine) try(fn func(context.Context, store.Data) error) error {
	ctx := m.world.t.Context()
	return m.db.Update(ctx, func(tx store.Data) error { return fn(ctx, tx) })
}

func (m *machine) update(fn func(context.Context, store.Data) error) {
	m.world.t.Helper()
	must(m.world.t, m.try(fn))
}

func (m *machine) desire(target string, v values) {
	m.world.t.Helper()
	m.update(func(ctx context.Context, tx store.Data) error { return m.shadow.DesireAll(ctx, tx, target, v.raw()) })
}

func (m *machine) report(v values) {
	m.world.t.Helper()
	m.update(func(ctx context.Context, tx store.Data) error { return m.shadow.ReportAll(ctx, tx, v.raw()) })
}

func (m *machine) join(group string, nodes ...string) {
	m.world.t.Helper()
	m.update(func(ctx context.Context, tx store.Data) error { return m.node.AddToGroup(ctx, tx, group, nodes...) })
}

func (m *machine) page(q shadow.Query) (page shadow.Page, err error) {
	err = m.db.View(m.world.t.Context(), func(tx store.Data) (err error) {
		page, err = m.shadow.Read(tx, q)
		return err
	})
	return page, err
}

// read returns nil halves if they cannot be read.
func (m *machine) read(node string) (desired, reported values) {
	page, err := m.page(shadow.Query{Node: node, Limit: 1 << 20})
	if err != nil {
		return nil, nil
	}
	text := func(raw map[string]json.RawMessage) values {
		v := values{}
		for key, value := range raw {
			v[key] = string(value)
		}
		return v
	}
	return text(page.Desired), text(page.Reported)
}

func (m *machine) awaitDesired(want values) {
	m.world.t.Helper()
	wait.Until(m.world.t, fmt.Sprintf("%s has the values %.200s", m.name, fmt.Sprint(want)), func() bool {
		got, _ := m.read("")
		return got != nil && maps.Equal(got, want)
	})
}

func (m *machine) awaitReported(node string, want values) {
	m.world.t.Helper()
	wait.Until(m.world.t, fmt.Sprintf("the hub has the reports %.200s", fmt.Sprint(want)), func() bool {
		_, got := m.read(node)
		return got != nil && maps.Equal(got, want)
	})
}

func (m *machine) status() shadow.Status {
	m.world.t.Helper()
	s, err := m.shadow.Status(m.world.t.Context())
	must(m.world.t, err)
	return s
}

// awaitDrift compares the drift in JSON.
func (m *machine) awaitDrift(want string, enrolled ...string) {
	t := m.world.t
	t.Helper()
	var last string
	wait.Until(t, "the drift is "+want, func() bool {
		drift, err := m.shadow.Drift(t.Context(), enrolled...)
		must(t, err)
		text, err := json.Marshal(drift)
		must(t, err)
		if string(text) != last {
			last = string(text)
			t.Log("the drift is", last)
		}
		return last == want
	})
}

func (m *machine) backup() (path string) {
	path = filepath.Join(m.world.t.TempDir(), "backup")
	must(m.world.t, m.db.Backup(m.world.t.Context(), path))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
