package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

func TestFailingHandlerIsUndoneAndItsNeighboursAreNot(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Handle(route(local), func(ctx context.Context, tx tx, m inbox.Message) error {
			if err := errors.Join(n.record(ctx, tx, m), n.Deliver(ctx, tx, on("reply", msg(string(m.Data))))); err != nil {
				return err
			}
			switch string(m.Data) {
			case "error":
				return fmt.Errorf("attempt %d: %w", m.Attempt, errBoom)
			case "panic":
				panic("ouch")
			case "permanent":
				_, err := inbox.Decode[int](m)
				return err
			case "applied":
				return inbox.ErrAlreadyApplied
			case "later":
				return inbox.RetryAfter(time.Hour, errBoom)
			case "nested write":
				return n.db.Update(ctx, func(any) error { return nil })
			}
			return nil
		}))
		n.ok(n.Register(inbox.Route{Name: "replies", Subject: "reply", Local: true}))
		n.deliver(msg("a"), msg("error"), msg("b"), msg("panic"), msg("permanent"), msg("applied"), msg("later"), msg("nested write"), msg("c"))
		n.run()
		n.reach(counts{done: 3, duplicates: 1, dead: 4, pending: 1})
		n.wrote("a", "b", "c")
		if replies := n.status("replies").Pending; replies != 3 {
			t.Errorf("there are %d replies, want 3", replies)
		}
		dead := n.deadLetters()
		if want := []string{"attempt 1: boom", "attempt 2: boom", "attempt 3: boom"}; !slices.Equal(dead[0].Errors, want) {
			t.Errorf("the errors are %q, want %q", dead[0].Errors, want)
		}
		if dead[1].Attempts != 3 || !strings.Contains(dead[1].Errors[0], "ouch") || dead[2].Attempts != 1 {
			t.Errorf("the dead letters are %+v", dead)
		}
		if e, err := n.Lookup(t.Context(), "r", 7); err != nil || string(e.Data) != "later" || e.Attempts != 1 || !strings.Contains(e.Waits, "backoff") {
			t.Errorf("the message to retry later is %+v, %v", e, err)
		}

		// A restart ends the backoff and keeps the attempt.
		n.ok(n.open().Handle(route(local), func(_ context.Context, tx tx, m inbox.Message) error {
			return n.write(tx, fmt.Sprint(string(m.Data), m.Attempt))
		}))
		n.run()
		n.reach(counts{done: 4, duplicates: 1, dead: 4})
		n.wrote("a", "b", "c", "later2")
	})
}

func TestHandlerThatRuinsASQLiteTransactionIsTheOneBlamed(t *testing.T) {
	t.Parallel()
	for name, statement := range map[string]string{
		"rollback":           `ROLLBACK`,
		"commit":             `COMMIT`,
		"swallowed conflict": `INSERT OR ROLLBACK INTO parent VALUES (1)`,
		"deferred key":       `INSERT INTO child VALUES (2)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, "sqlite").open()
			var enforced bool
			n.ok(n.db.Update(t.Context(), func(tx tx) error {
				_, err := tx.(*sql.Tx).Exec(`CREATE TABLE parent(id INTEGER PRIMARY KEY); INSERT INTO parent VALUES (1);
					CREATE TABLE child(id REFERENCES parent DEFERRABLE INITIALLY DEFERRED)`)
				return errors.Join(err, tx.(*sql.Tx).QueryRow(`PRAGMA foreign_keys`).Scan(&enforced))
			}))
			if name == "deferred key" && !enforced {
				t.Skip("the store does not enforce foreign keys")
			}
			n.ok(n.Handle(route(local, oneTry), func(ctx context.Context, tx tx, m inbox.Message) error {
				err := n.record(ctx, tx, m)
				if string(m.Data) == "bad" {
					_, _ = tx.(*sql.Tx).Exec(statement)
				}
				return err
			}))
			n.deliver(msg("a"), msg("b"), msg("bad"), msg("c"), msg("d"))
			n.run()
			n.reach(counts{done: 4, dead: 1})
			n.wrote("a", "b", "c", "d")
		})
	}
}

func TestKeyWaitsBehindItsDeadLetterAndOthersGoOn(t *testing.T) {
	for name, c := range map[string]struct {
		ordered       bool
		stuck         counts
		before, after []string
	}{
		"by key":  {false, counts{done: 2, dead: 1, pending: 2, waiting: 2}, []string{"b1", "none"}, []string{"b1", "none", "a1", "a2", "a3"}},
		"ordered": {true, counts{dead: 1, pending: 4, waiting: 4}, nil, []string{"a1", "a2", "b1", "none", "a3"}},
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				var mended atomic.Bool
				n.ok(n.open().Handle(route(local, func(r *inbox.Route) { r.Ordered = c.ordered }), func(ctx context.Context, tx tx, m inbox.Message) error {
					if string(m.Data) == "a1" && !mended.Load() {
						return errBoom
					}
					return n.record(ctx, tx, m)
				}))
				n.run()
				n.deliver(keyed("a1", "a"), keyed("a2", "a"), keyed("b1", "b"), msg("none"), keyed("a3", "a"))
				if s := n.reach(c.stuck); !strings.Contains(s.Stalled, "dead letters") {
					t.Errorf("the status says %q", s.Stalled)
				}
				n.wrote(c.before...)
				n.is(n.RetryDead(t.Context(), "r", 2), store.ErrConflict)
				n.is(n.DropDead(t.Context(), "r", 99), store.ErrNotFound)
				n.is(n.DropDead(t.Context(), "nobody", 1), store.ErrNotFound)
				mended.Store(true)
				n.ok(n.RetryDead(t.Context(), "r", 1))
				if s := n.reach(counts{done: 5}); s.Bytes != 0 {
					t.Errorf("an empty route holds %d bytes", s.Bytes)
				}
				n.wrote(c.after...)
			})
		})
	}
}

func TestFullOutboxOrFailingStorePausesAndCountsNoAttempt(t *testing.T) {
	errFull := fmt.Errorf("the outbox is %w", store.ErrFull)
	for _, name := range []string{"handler", "outside handler", "settling", "outside settling", "full disk", "failing disk"} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				var broken atomic.Bool
				var refusals, runs atomic.Int64
				refuse := func(where string) error {
					if broken.Load() && strings.HasSuffix(name, where) {
						refusals.Add(1)
						return errFull
					}
					return nil
				}
				work := func(_ context.Context, m inbox.Message) error {
					runs.Add(1)
					if m.Attempt != 1 {
						t.Errorf("this is attempt %d", m.Attempt)
					}
					if cause, ok := map[string]error{"full disk": errFull, "failing disk": errBoom}[name]; ok && broken.Load() {
						refusals.Add(2)
						n.refusal.Store(&cause)
					}
					return refuse("handler")
				}
				n.open().OnSettle(func(context.Context, tx, inbox.Settlement) error { return refuse("settling") })
				if strings.HasPrefix(name, "outside") {
					n.ok(n.HandleOutside(route(local, oneTry), work))
				} else {
					n.ok(n.Handle(route(local, oneTry), func(ctx context.Context, _ tx, m inbox.Message) error { return work(ctx, m) }))
				}
				n.deliver(msg("a"), msg("b"))
				broken.Store(true)
				n.run()
				n.until("r", func(s inbox.RouteStatus) bool {
					return refusals.Load() >= 2 && (strings.Contains(s.Stalled, "full") || strings.Contains(s.Stalled, "boom"))
				})
				broken.Store(false)
				n.eventually(func() string {
					n.refusal.Store(nil)
					return map[bool]string{true: "messages are left"}[n.status("r").Done < 2]
				})
				n.reach(counts{done: 2})
				if name == "outside settling" && runs.Load() != 2 {
					t.Errorf("outside work was done %d times for 2 messages", runs.Load())
				}
			})
		})
	}
}

func TestSQLitesOwnFailureCountsAsNoAttempt(t *testing.T) {
	t.Parallel()
	n := newNode(t, "sqlite").open()
	var broken atomic.Bool
	broken.Store(true)
	n.ok(n.Handle(route(local, oneTry), func(ctx context.Context, tx tx, m inbox.Message) error {
		exec := func(statement string) error {
			_, err := tx.(*sql.Tx).ExecContext(ctx, statement)
			return err
		}
		switch {
		case string(m.Data) == "bad":
			return exec(`nonsense`)
		case broken.Load():
			return errors.Join(exec(`PRAGMA query_only = ON`), exec(`CREATE TABLE t(n)`), exec(`PRAGMA query_only = OFF`))
		}
		return nil
	}))
	n.deliver(msg("bad"), msg("good"))
	n.run()
	n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "readonly") || s.Dead > 1 })
	// A status can show a stall that is newer than its counts, so those are read again.
	if s := n.status("r"); s.Dead != 1 {
		t.Fatalf("%d messages are dead, want only the one whose statement is at fault", s.Dead)
	}
	broken.Store(false)
	n.reach(counts{done: 1, dead: 1})
}

func TestSettlementsCommitWithTheirMessages(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		stream := n.script()
		n.open().OnSettle(func(_ context.Context, tx tx, s inbox.Settlement) error {
			return n.write(tx, fmt.Sprintf("%s %s %s %v %v", s.Route.Name, s.Message.Data, s.Outcome, s.Skipped, s.Err != nil))
		})
		n.ok(n.Handle(route(oneTry, func(r *inbox.Route) { r.Versions = inbox.NewestWins }), func(_ context.Context, _ tx, m inbox.Message) error {
			return map[string]error{"bad": errBoom, "applied": inbox.ErrAlreadyApplied}[string(m.Data)]
		}))
		stream.publish(numbered(1), numbered(1), msg("bad"), versioned("a", 2), versioned("a", 1), msg("applied"), msg("old", wire.TTL, "0s"))
		n.run()
		n.reach(counts{done: 2, duplicates: 3, dead: 2})
		n.wrote("r 1 done false false", "r bad dead false true", "r a2 done false false", "r a1 done true false", "r applied done true false", "r old expired false true")
	})
}

func TestLocalHandlerCanFeedItsOwnRoute(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.open().run()
		n.ok(n.Handle(route(local), func(ctx context.Context, tx tx, m inbox.Message) error {
			if len(m.Data) < 3 {
				next := string(m.Data) + "x"
				if err := errors.Join(n.Deliver(ctx, tx, msg(next, wire.Event, next)), n.Deliver(ctx, tx, msg(next, wire.Event, next))); err != nil {
					return err
				}
			}
			return errors.Join(m.Once(string(m.Data)), n.record(ctx, tx, m))
		}))
		if !n.Wants("s.x") || n.Wants("t.x") {
			t.Error("Wants does not follow the route's filter")
		}
		n.is(n.db.Update(t.Context(), func(tx tx) error { return errors.Join(n.Deliver(t.Context(), tx, msg("rolled back")), errBoom) }), errBoom)
		n.deliver(msg("x"))
		n.reach(counts{done: 3, duplicates: 2})
		n.wrote("x", "xx", "xxx")
	})
}

func TestOverrunIsCancelledAndShows(t *testing.T) {
	for _, kind := range []string{"inside", "outside"} {
		t.Run(kind, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				release := make(chan struct{})
				work := func(ctx context.Context, _ inbox.Message) error {
					<-ctx.Done()
					<-release
					return ctx.Err()
				}
				r := route(local, oneTry, func(r *inbox.Route) { r.Timeout = time.Millisecond })
				n.open()
				if kind == "outside" {
					n.ok(n.HandleOutside(r, work))
				} else {
					n.ok(n.Handle(r, func(ctx context.Context, _ tx, m inbox.Message) error { return work(ctx, m) }))
				}
				n.deliver(msg("a", wire.Event, "slow"))
				n.run()
				n.until("r", func(s inbox.RouteStatus) bool { return len(s.Overrunning) == 1 && s.Overrunning[0].ID == "slow" })
				close(release)
				n.reach(counts{dead: 1})
				if text := n.deadLetters()[0].Errors[0]; !strings.Contains(text, "timeout of 1ms") {
					t.Errorf("the error is %q", text)
				}
			})
		})
	}
}

func TestStopCountsNoAttemptAndRunCanBeCalledAgain(t *testing.T) {
	for _, kind := range []string{"inside", "outside", "inside deaf", "outside deaf"} {
		t.Run(kind, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				var calls atomic.Int64
				started, release := make(chan struct{}), make(chan struct{})
				work := func(ctx context.Context, m inbox.Message) error {
					if calls.Add(1) > 1 {
						return map[bool]error{true: errBoom}[m.Attempt != 1]
					}
					close(started)
					<-ctx.Done()
					if strings.HasSuffix(kind, "deaf") {
						<-release
					}
					return errBoom
				}
				n.open()
				if strings.HasPrefix(kind, "outside") {
					n.ok(n.HandleOutside(route(local, oneTry), work))
				} else {
					n.ok(n.Handle(route(local, oneTry), func(ctx context.Context, _ tx, m inbox.Message) error { return work(ctx, m) }))
				}
				n.deliver(msg("a"))
				n.run()
				<-started
				n.is(n.Run(t.Context()), store.ErrConflict)
				n.stop()
				n.run()
				close(release)
				n.reach(counts{done: 1})
			})
		})
	}
}

func TestRunEndsWhenItsDatabaseIsClosed(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Handle(route(local), n.record))
		n.shut()
		n.is(n.Run(t.Context()), store.ErrClosed)
	})
}

func TestOutsideHandlersRunAtOnceAcrossKeysAndInOrderWithin(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		var mu sync.Mutex
		order, keys := map[string][]string{}, map[string]string{}
		var active, peak int
		three := make(chan struct{})
		allThere := sync.OnceFunc(func() { close(three) })
		n.ok(n.open().HandleOutside(route(local, func(r *inbox.Route) { r.Concurrency = 3 }), func(_ context.Context, m inbox.Message) error {
			mu.Lock()
			active++
			peak = max(peak, active)
			if active == 3 {
				allThere()
			}
			mu.Unlock()
			<-three
			mu.Lock()
			defer mu.Unlock()
			active--
			if before, ok := keys[m.IdempotencyKey]; ok != (m.Attempt == 2) || ok && before != string(m.Data) {
				t.Errorf("attempt %d of %s has the idempotency key of %q", m.Attempt, m.Data, before)
			}
			keys[m.IdempotencyKey] = string(m.Data)
			if m.Attempt == 1 {
				return errBoom
			}
			order[m.Key] = append(order[m.Key], string(m.Data))
			return nil
		}))
		for version := range 3 {
			for _, key := range []string{"a", "b", "c", "d", "e"} {
				n.deliver(versioned(key, version+1))
			}
		}
		n.run()
		n.reach(counts{done: 15})
		n.stop()
		for key, got := range order {
			if want := []string{key + "1", key + "2", key + "3"}; !slices.Equal(got, want) || peak != 3 {
				t.Errorf("got %q with %d at once, want %q with 3", got, peak, want)
			}
		}
	})
}

func TestOutsideHandlerWhoseLeaseRanOutCannotFinish(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		release, late := make(chan struct{}), make(chan error, 1)
		n.ok(n.open().HandleOutside(route(local, oneTry, func(r *inbox.Route) { r.Timeout = time.Millisecond }), func(_ context.Context, m inbox.Message) error {
			<-release
			late <- n.done(m.Lease)
			return nil
		}))
		n.deliver(msg("a"))
		n.run()
		n.reach(counts{dead: 1})
		close(release)
		n.is(<-late, store.ErrConflict)
		n.stop()
		n.reach(counts{dead: 1})
	})
}

func TestBadRoutesAreRefusedByName(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt").open()
	for want, adjust := range map[string]func(*inbox.Route){
		"name":              func(r *inbox.Route) { r.Name = "a.b" },
		"Subject":           func(r *inbox.Route) { r.Subject = "a..b" },
		"DeadLetterSubject": func(r *inbox.Route) { r.DeadLetterSubject = "dead.*" },
		"Timeout":           func(r *inbox.Route) { r.Timeout = -1 },
		"Versions":          func(r *inbox.Route) { r.Versions = 9 },
		"Ordered":           func(r *inbox.Route) { r.Ordered, r.Versions = true, inbox.Strict },
	} {
		if err := n.Register(route(adjust)); !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("a bad %s gives %v", want, err)
		}
	}
	n.is(n.Handle(route(), nil), store.ErrInvalid)
	n.ok(n.Register(route()))
	n.is(n.Register(route()), store.ErrConflict)
}
