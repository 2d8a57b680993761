package desired

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// A fleet is a hub, and a node that can be started again with other routes.
type fleet struct {
	*testing.T
	engine, path string
	server       *natstest.Server
	hub, node    *peer
	feeds        *Feeds[store.Data]
	log          testlog.Buffer
}

type peer struct {
	db     testdb.DB
	node   *app.Node[store.Data]
	values *shadow.Shadow[store.Data]
	stop   func()
}

func eachEngine(t *testing.T, test func(*fleet)) {
	testdb.Each(t, func(t *testing.T, engine string) {
		f := &fleet{T: t, engine: engine, path: t.TempDir() + "/node", server: natstest.Start(t, natstest.Options{})}
		f.server.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}})
		f.server.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
		f.hub = f.open(testdb.New(t, "bolt"), "hub", app.RoleHub)
		wait.Run(t, f.hub.node.Run)
		test(f)
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (f *fleet) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) open(db testdb.DB, name string, role app.Role) *peer {
	link := must(jetstream.Dial(f.server.URL(), jetstream.Options{}))
	f.Cleanup(func() { link.Close() })
	node := must(app.New[store.Data](db, link, app.Config{Name: name, Role: role, Logger: slog.New(slog.NewTextHandler(&f.log, nil))}))
	return &peer{db: db, node: node, values: must(shadow.New(node))}
}

// A consumer is a route, and what has come out of it.
type consumer struct {
	route Route
	// backlog is the route's limit, and answer is what it says to a message.
	backlog int
	answer  func(inbox.Message) error

	mu       sync.Mutex
	messages []inbox.Message
	state    map[string]string
}

func newConsumer(name, filter string) *consumer {
	return &consumer{route: Route{Name: name, Filter: filter}, state: map[string]string{}}
}

func (c *consumer) handle(_ context.Context, batch []inbox.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, m := range batch {
		if c.answer != nil && c.answer(m) != nil {
			return inbox.FailedAt(i, c.answer(m))
		}
		c.messages, c.state[m.Key] = append(c.messages, m), string(m.Data)
		if string(m.Data) == "null" {
			delete(c.state, m.Key)
		}
	}
	return nil
}

// reopen opens the node, after it has stopped the one before.
func (f *fleet) reopen() *peer {
	if f.node != nil {
		f.node.stop()
	}
	db := must(testdb.Open(f.engine, f.path))
	f.Cleanup(func() { db.Close() })
	return f.open(db, "n1", app.RoleNode)
}

func (f *fleet) run(p *peer) {
	stop := wait.Run(f, p.node.Run)
	f.node, p.stop = p, func() {
		stop()
		f.ok(p.db.Close())
	}
}

func (f *fleet) start(consumers ...*consumer) {
	p := f.reopen()
	var routes []Route
	for _, c := range consumers {
		routes = append(routes, c.route)
		f.ok(p.node.HandleBatch(inbox.Route{Name: c.route.Name, Subject: c.route.Filter, Direct: true, MaxBacklog: c.backlog}, c.handle))
	}
	f.feeds = New(p.node, p.values, routes)
	f.ok(p.node.Go(f.feeds.Run))
	f.run(p)
}

// desire makes these the only desired values, and waits until the node has them.
func (f *fleet) desire(values map[string]string) {
	f.Helper()
	raw := map[string]json.RawMessage{}
	for key, value := range values {
		raw[key] = json.RawMessage(value)
	}
	f.ok(f.hub.db.Update(f.Context(), func(tx store.Data) error { return f.hub.values.Replace(f.Context(), tx, "all", raw) }))
	wait.Until(f, "the node has the values", func() bool {
		var page shadow.Page
		f.ok(f.node.db.View(f.Context(), func(tx store.Data) (err error) {
			page, err = f.node.values.Read(tx, shadow.Query{Limit: 1000})
			return err
		}))
		for key, value := range page.Desired {
			if values[key] != string(value) {
				return false
			}
		}
		return must(f.node.values.Status(f.Context())).Desired.Keys == len(values)
	})
}

// expect waits until a consumer's messages add up to these values, and returns and forgets the messages.
func (f *fleet) expect(c *consumer, want map[string]string, messages int) (got []inbox.Message) {
	f.Helper()
	wait.Until(f, "the route has the values", func() bool {
		s := must(f.node.node.Status(f.Context())).Inbox[c.route.Name]
		c.mu.Lock()
		defer c.mu.Unlock()
		if !maps.Equal(c.state, want) || len(c.messages) < messages || s.Pending+s.Processing > 0 {
			return false
		}
		got, c.messages = c.messages, nil
		return true
	})
	if messages > 0 && len(got) != messages {
		f.Fatalf("route %s had %d messages, want %d", c.route.Name, len(got), messages)
	}
	return got
}

// pairs reads text such as "a=1 b=2".
func pairs(text string) map[string]string {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		values[key] = value
	}
	return values
}
