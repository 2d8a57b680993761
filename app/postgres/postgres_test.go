package postgres_test

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/postgres"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func TestTheExampleRuns(t *testing.T) {
	db := pgtest.Database(t)
	t.Setenv("DATABASE_URL", db.URL)
	ExampleHandle()
	expectRows(t, db, "SELECT n FROM stock", "9")
}

func TestManyMessagesShareATransactionAlsoThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db, r := newDatabase(t), newRig(t)
	r.start(500, db.BouncerURL()+"?default_query_exec_mode=cache_describe", insert)
	r.settle()
	expectRows(t, db, "SELECT count(*), bool_and(n = value), count(DISTINCT tx) < 50 FROM readings", "500|t|t")
}

func TestAnotherHubWithANewStoreAppliesNothingAgain(t *testing.T) {
	t.Parallel()
	db, server := newDatabase(t), natstest.Start(t, natstest.Options{})
	server.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}})
	for n, id := range []string{ids.ID{N: 1}.String(), "foreign", ""} {
		server.Publish(transport.Message{Subject: "up.n1.level", Headers: map[string]string{wire.ID: id}, Data: []byte(strconv.Itoa(n))})
	}
	for i, name := range []string{"first", "second"} {
		link, err := jetstream.Dial(server.URL(), jetstream.Options{})
		must(t, err)
		t.Cleanup(func() { link.Close() })
		r := linkedRig(t, link, app.Config{Name: name, Role: app.RoleHub})
		r.start(0, db.URL, insert)
		if s := r.await("all are through", func(s inbox.RouteStatus) bool { return s.Done+s.Duplicates == 3 }); s.Duplicates != uint64(3*i) {
			t.Errorf("the %s hub: %+v", name, s)
		}
	}
	expectRows(t, db, selectReadings, "0 1 2")
}

// exec returns a handler that runs statements, and returns the error of the last.
func exec(statements ...string) handler {
	return func(ctx context.Context, tx pgx.Tx, _ inbox.Message) (err error) {
		for _, sql := range statements {
			_, err = tx.Exec(ctx, sql)
		}
		return err
	}
}

// mapped returns a handler that changes the result of fn.
func mapped(fn handler, change func(error) error) handler {
	return func(ctx context.Context, tx pgx.Tx, m inbox.Message) error { return change(fn(ctx, tx, m)) }
}

func swallow(error) error { return nil }

func TestAFailureUndoesOnlyItsOwnMessage(t *testing.T) {
	t.Parallel()
	const another = "INSERT INTO readings (value) VALUES (99)"
	for name, c := range map[string]struct {
		fn       handler
		attempts int64
		words    string
	}{
		"Error":      {mapped(exec(), func(error) error { return errors.New("no price") }), 2, "no price"},
		"Permanent":  {mapped(exec(), func(error) error { return inbox.Permanent(errors.New("no price")) }), 1, "no price"},
		"Panic":      {mapped(exec(), func(error) error { panic("no price") }), 2, "panic: no price"},
		"BadValue":   {exec("SELECT 'x'::jsonb"), 1, `(SQLSTATE 22P02) DETAIL: Token "x" is invalid`},
		"RetryAfter": {mapped(exec("SELECT 1/0"), func(err error) error { return inbox.RetryAfter(0, err) }), 2, "division by zero"},
		"GivenUp":    {mapped(exec("TABLE missing"), inbox.Permanent), 1, "42P01"},
		"Swallowed":  {mapped(exec("SELECT 1/0"), swallow), 1, "went on after a statement had failed: ERROR: division by zero"},
		"WentOn":     {exec("SELECT 1/0", another), 1, "division by zero"},
		"Deferred":   {exec("CREATE TEMP TABLE t (n int UNIQUE INITIALLY DEFERRED); INSERT INTO t VALUES (1), (1)"), 0, "23505"},
		"Commit":     {mapped(func(ctx context.Context, tx pgx.Tx, _ inbox.Message) error { return tx.Commit(ctx) }, swallow), 2, "tried to commit"},
		"Rollback":   {func(ctx context.Context, tx pgx.Tx, _ inbox.Message) error { return tx.Rollback(ctx) }, 2, "tried to commit or roll back"},
		"CommitSQL":  {mapped(exec("COMMIT", another), swallow), 2, "tried to commit"},
		"RestartSQL": {exec("ROLLBACK AND CHAIN", another), 0, "edgepost_guard"},
		"EndSQL":     {mapped(exec("ROLLBACK", another), swallow), 2, "tried to commit or roll back"},
		"BeginSQL":   {exec("ROLLBACK; BEGIN", another), 0, "tried to commit or roll back"},
		"OpenRows": {func(ctx context.Context, tx pgx.Tx, _ inbox.Message) error {
			_, err := tx.Query(ctx, "TABLE readings")
			return err
		}, 0, "left rows or a batch open"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, r := newDatabase(t), newRig(t)
			var calls atomic.Int64
			r.start(9, db.URL, onFive(func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
				calls.Add(1)
				return c.fn(ctx, tx, m)
			}))
			r.settle()
			dead, err := r.node.Inbox().List(t.Context(), r.route.Name, inbox.ListOptions{Dead: true})
			must(t, err)
			if len(dead) != 1 || !strings.Contains(dead[0].Errors[0], c.words) || c.attempts != 0 && calls.Load() != c.attempts {
				t.Errorf("after %d calls the dead letters are %+v", calls.Load(), dead)
			}
			expectRows(t, db, selectReadings, "1 2 3 4 6 7 8 9")
		})
	}
}

func TestAlreadyAppliedUndoesItsWritesAndCountsAsADuplicate(t *testing.T) {
	t.Parallel()
	db, r := newDatabase(t), newRig(t)
	r.start(9, db.URL, onFive(mapped(exec("SELECT 1/0"), func(err error) error { return errors.Join(err, inbox.ErrAlreadyApplied) })))
	if s := r.settle(); s.Done != 8 || s.Duplicates != 1 {
		t.Errorf("%+v", s)
	}
	expectRows(t, db, selectReadings, "1 2 3 4 6 7 8 9")
}

func TestAHandlerMayRecoverInANestedTransactionAndChangeItsPathAndRole(t *testing.T) {
	t.Parallel()
	db, r := newDatabase(t), newRig(t)
	r.start(7, db.URL, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		if pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error { return exec("SELECT 1/0")(ctx, nested, m) }) == nil {
			return errors.New("a division by zero has worked")
		}
		return exec("RESET ROLE; INSERT INTO public.readings (value) VALUES ("+string(m.Data)+"); SET LOCAL search_path = ''; SET LOCAL ROLE pg_monitor")(ctx, tx, m)
	})
	r.settle()
	expectRows(t, db, selectReadings, "1 2 3 4 5 6 7")
}

func TestAnOutageThatAHandlerMeetsCountsNoAttempt(t *testing.T) {
	t.Parallel()
	const kill = "SELECT pg_terminate_backend(pg_backend_pid())"
	for name, c := range map[string]struct {
		fn    handler
		words string
	}{
		"Plain":       {exec("TABLE missing"), "42P01"},
		"Hidden":      {mapped(exec("TABLE missing"), func(error) error { return errors.New("no price") }), "no price, after ERROR"},
		"Swallowed":   {mapped(exec(kill), swallow), "57P01"},
		"Permanent":   {mapped(exec(kill), inbox.Permanent), "57P01"},
		"Unavailable": {mapped(exec("SELECT 1/0"), inbox.Unavailable), "division by zero"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, r := newDatabase(t), newRig(t)
			var mended atomic.Bool
			r.route.MaxAttempts = 1
			r.start(9, db.URL, onFive(func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
				if mended.Load() {
					return nil
				}
				return c.fn(ctx, tx, m)
			}))
			r.await("the status names the cause", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, c.words) || s.Dead > 0 })
			mended.Store(true)
			r.settle()
			expectRows(t, db, selectReadings, "1 2 3 4 5 6 7 8 9")
		})
	}
}

func TestOnlyAHandlerThatOverrunsTheTimeoutByItselfFails(t *testing.T) {
	t.Parallel()
	db, r := newDatabase(t), newRig(t)
	r.route.Timeout, r.route.MaxAttempts = 500*time.Millisecond, 1
	r.start(9, db.URL, onFive(func(ctx context.Context, _ pgx.Tx, _ inbox.Message) error {
		<-ctx.Done()
		return nil
	}))
	if s := r.settle(); s.Dead != 1 {
		t.Errorf("%+v", s)
	}
	expectRows(t, db, selectReadings, "1 2 3 4 6 7 8 9")
}

func TestARouteWaitsForItsDatabaseAndForTheOwnersSQL(t *testing.T) {
	t.Parallel()
	db, r := newDatabase(t), newRig(t)
	db.Exec("CREATE ROLE " + db.Name + " LOGIN PASSWORD 'pw'; GRANT INSERT ON readings TO PUBLIC; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	u, err := url.Parse(db.URL)
	must(t, err)
	link := proxy.Start(t, u.Host)
	link.Refuse()
	u.Host, u.User = link.Addr(), url.UserPassword(db.Name, "pw")
	r.route.MaxAttempts = 1
	r.start(3, u.String(), insert)
	r.await("the database is missed", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "failed to connect") })
	link.Accept()
	r.await("the SQL is given", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "owner run: CREATE TABLE") })
	db.Exec(postgres.Schema(db.Name))
	r.settle()
	expectRows(t, db, selectReadings, "1 2 3")
}

func TestARouteNeedsAPool(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	if err := postgres.Handle(r.node, nil, r.route, insert); !errors.Is(err, store.ErrInvalid) {
		t.Error(err)
	}
}
