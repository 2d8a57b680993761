package postgres_test

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/postgres"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type handler = func(context.Context, pgx.Tx, inbox.Message) error

const selectReadings = "SELECT value FROM readings ORDER BY n"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDatabase(t *testing.T) *pgtest.DB {
	db := pgtest.Database(t)
	db.Exec("CREATE TABLE readings (n int GENERATED ALWAYS AS IDENTITY, value int, tx bigint DEFAULT txid_current())")
	return db
}

func insert(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
	_, err := tx.Exec(ctx, "INSERT INTO readings (value) VALUES ($1::text::int)", string(m.Data))
	return err
}

// onFive inserts each message, and then calls fn for the one whose payload is 5.
func onFive(fn handler) handler {
	return func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		err := insert(ctx, tx, m)
		if err != nil || string(m.Data) != "5" {
			return err
		}
		return fn(ctx, tx, m)
	}
}

// rig is a node with a new store.
type rig struct {
	t     *testing.T
	store testdb.DB
	node  *app.Node[store.Data]
	route inbox.Route
}

// newRig's route takes the node's own messages, and gives each two attempts.
func newRig(t *testing.T) *rig { return linkedRig(t, nil, app.Config{Name: "n1"}) }

func linkedRig(t *testing.T, link transport.Link, cfg app.Config) *rig {
	r := &rig{t: t, store: testdb.New(t, "bolt")}
	r.route = inbox.Route{Name: "rows", Subject: ">", Local: link == nil, MaxAttempts: 2, Backoff: time.Millisecond}
	cfg.Logger = slog.New(slog.DiscardHandler)
	var err error
	r.node, err = app.New(r.store, link, cfg)
	must(t, err)
	return r
}

// start runs the node, with so many messages of its own waiting.
func (r *rig) start(messages int, url string, fn handler) {
	pool, err := pgxpool.New(r.t.Context(), url)
	must(r.t, err)
	r.t.Cleanup(pool.Close)
	must(r.t, postgres.Handle(r.node, pool, r.route, fn))
	r.publish(messages)
	wait.Run(r.t, r.node.Run)
}

// publish commits the numbers from 1 to last together. The fifth is in the middle of the
// route's third transaction.
func (r *rig) publish(last int) {
	must(r.t, r.store.Update(r.t.Context(), func(tx store.Data) (err error) {
		for n := 1; n <= last && err == nil; n++ {
			_, err = r.node.Enqueue(r.t.Context(), tx, outbox.Message{Subject: "level", Data: []byte(strconv.Itoa(n))})
		}
		return err
	}))
}

func (r *rig) await(what string, ok func(inbox.RouteStatus) bool) (s inbox.RouteStatus) {
	r.t.Helper()
	wait.Until(r.t, what, func() bool {
		all, err := r.node.Inbox().Status(r.t.Context())
		must(r.t, err)
		s = all.Routes[r.route.Name]
		return ok(s)
	})
	return s
}

func (r *rig) settle() inbox.RouteStatus {
	r.t.Helper()
	return r.await("no message waits", func(s inbox.RouteStatus) bool { return s.Pending+s.Processing == 0 })
}

func expectRows(t *testing.T, db *pgtest.DB, query, want string) {
	t.Helper()
	if got := db.Value(query); got != want {
		t.Errorf("%s\n got %s\nwant %s", query, got, want)
	}
}
