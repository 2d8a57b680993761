package app_test

import (
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

var localDefault = outbox.Config{Lanes: []outbox.Lane{{Name: outbox.DefaultLane, Local: true}}}

// unlinked returns a node with no link, and a local route to claim from for each subject.
func unlinked(t *testing.T, db testdb.DB, cfg app.Config, subjects ...string) *node {
	cfg.Name, cfg.Logger = "n1", slog.New(slog.NewTextHandler(t.Output(), nil))
	n, err := app.New[store.Data](db, nil, cfg)
	must(t, err)
	for i, subject := range subjects {
		must(t, n.Inbox().Register(inbox.Route{Name: "r" + strconv.Itoa(i), Subject: subject, Local: true}))
	}
	return &node{Node: n, t: t, db: db, stop: wait.Run(t, n.Run)}
}

func openAt(t *testing.T, engine, path string) testdb.DB {
	db, err := testdb.Open(engine, path)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// take settles all that a route has, and returns it.
func (n *node) take(route string) (all []inbox.Message) {
	n.t.Helper()
	for n.status().Inbox[route].Pending > 0 {
		claimed, err := n.Inbox().Claim(n.t.Context(), route, inbox.ClaimOptions{Max: 100})
		must(n.t, err)
		for _, m := range claimed {
			must(n.t, n.db.Update(n.t.Context(), func(tx store.Data) error { return n.Inbox().Done(n.t.Context(), tx, m.Lease) }))
		}
		all = append(all, claimed...)
	}
	return all
}

func (n *node) wantTaken(route string, want ...string) {
	n.t.Helper()
	var got []string
	for _, m := range n.take(route) {
		got = append(got, string(m.Data))
	}
	if !slices.Equal(got, want) {
		n.t.Errorf("route %s had %q, want %q", route, got, want)
	}
}

func (n *node) bury(m outbox.Message) (id string) {
	n.t.Helper()
	must(n.t, n.db.Update(n.t.Context(), func(tx store.Data) (err error) {
		id, err = n.Outbox().EnqueueDead(n.t.Context(), tx, m, errors.New("refused"))
		return err
	}))
	return id
}

func TestALocalLaneNeverUsesTheLink(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		lanes := []outbox.Lane{{Name: "here", Subjects: []string{"up.here"}, Local: true}}
		n := w.start(app.Config{Name: "n1", Outbox: outbox.Config{Lanes: lanes}})
		must(t, n.Inbox().Register(inbox.Route{Name: "all", Subject: ">", Local: true}))
		n.publish(outbox.Message{Subject: "up.here", Data: []byte("1")})
		n.publish(outbox.Message{Subject: "up.there", Data: []byte("2")})
		n.publish(outbox.Message{Subject: "up.there", Data: []byte("3"), Lane: "here"})
		must(t, n.Outbox().RetryDead(t.Context(), n.bury(outbox.Message{Subject: "up.here", Data: []byte("4")})))
		must(t, n.Outbox().RetryDead(t.Context(), n.bury(outbox.Message{Subject: "up.there", Data: []byte("5")})))
		must(t, n.Flush(t.Context()))

		n.wantTaken("all", "1", "2", "3", "4", "5")
		var sent []string
		for _, m := range w.server.Messages("UP") {
			sent = append(sent, string(m.Data))
		}
		if !slices.Equal(sent, []string{"2", "5"}) {
			t.Errorf("the broker got %q, want 2 and 5", sent)
		}
	})
}

func TestALocalMessageCommitsWithItsTransactionAndLeavesNothingInTheOutbox(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		n, undo := unlinked(t, testdb.New(t, engine), app.Config{Outbox: localDefault}, ">"), errors.New("undo")
		err := n.db.Update(t.Context(), func(tx store.Data) error {
			_, err := n.Enqueue(t.Context(), tx, outbox.Message{Subject: "a", Data: []byte("undone")})
			must(t, err)
			return undo
		})
		if !errors.Is(err, undo) {
			t.Fatal(err)
		}
		before := time.Now().Truncate(time.Millisecond)
		id := n.publish(outbox.Message{Subject: "a", Key: "k", Version: 3, Headers: map[string]string{"Unit": "bar"}})

		got := n.take("r0")
		if len(got) != 1 {
			t.Fatalf("the route had %+v, want one message", got)
		}
		if m := got[0]; m.MessageID != id || m.Sender != "n1" || m.Key != "k" || m.Version != 3 || m.Headers["Unit"] != "bar" || m.Committed.Before(before) {
			t.Errorf("the route had %+v for message %s", m, id)
		}
		if s := n.status().Outbox; s.Counts != (outbox.Counts{}) || s.Stalled != "" || !s.Lanes[0].Local {
			t.Errorf("the outbox's status is %+v, want an empty local lane", s)
		}
	})
}

func TestLocalMessagesHaveIDsOfTheirOwnAcrossRestartsAndGoroutines(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		path, seen := filepath.Join(t.TempDir(), "db"), map[string]bool{}
		for range 2 {
			db := openAt(t, engine, path)
			n := unlinked(t, db, app.Config{Outbox: localDefault}, ">")
			seen[n.bury(outbox.Message{Subject: "a"})] = true
			must(t, db.Update(t.Context(), func(tx store.Data) error {
				var all sync.WaitGroup
				errs := make([]error, 8)
				for i := range errs {
					all.Go(func() { _, errs[i] = n.Enqueue(t.Context(), tx, outbox.Message{Subject: "a"}) })
				}
				all.Wait()
				return errors.Join(errs...)
			}))
			for _, m := range n.take("r0") {
				seen[m.MessageID] = true
			}
			n.stop()
			must(t, db.Close())
		}
		if len(seen) != 18 {
			t.Errorf("18 messages had %d IDs", len(seen))
		}
	})
}

func TestEachQuotaPushesBackOnALocalLaneAndARefusalReachesNoRoute(t *testing.T) {
	const quota = 40_000
	for name, cfg := range map[string]app.Config{
		"lane":   {Outbox: outbox.Config{Lanes: []outbox.Lane{{Name: outbox.DefaultLane, Local: true, Quota: quota}}}},
		"outbox": {Outbox: outbox.Config{Lanes: localDefault.Lanes, Quota: quota}},
		"inbox":  {Outbox: localDefault, Inbox: inbox.Config{Quota: quota}},
	} {
		t.Run(name, func(t *testing.T) {
			testdb.Each(t, func(t *testing.T, engine string) {
				n := unlinked(t, testdb.New(t, engine), cfg, "a", ">")
				m := outbox.Message{Subject: "a", Data: make([]byte, 1000)}
				n.publish(outbox.Message{Subject: "b", Data: make([]byte, 3000)}) // The later route fills first.
				accepted := 0
				must(t, n.db.Update(t.Context(), func(tx store.Data) error {
					for ; accepted < quota/1000; accepted++ {
						if _, err := n.Enqueue(t.Context(), tx, m); errors.Is(err, store.ErrFull) {
							return nil
						}
					}
					return errors.New("the quota refused nothing")
				}))
				if first, second := len(n.take("r0")), len(n.take("r1")); accepted < 10 || first != accepted || second != accepted+1 {
					t.Errorf("%d were accepted, and the routes had %d and %d", accepted, first, second-1)
				}
				n.publish(m)
				if _, err := n.Publish(t.Context(), outbox.Message{Subject: "a", Data: make([]byte, quota)}); !errors.Is(err, store.ErrTooLarge) {
					t.Errorf("a message as large as the quota: %v, want ErrTooLarge", err)
				}
			})
		})
	}
}

func TestALocalLaneRefusesWhatWouldGoNowhere(t *testing.T) {
	db := testdb.New(t, "sqlite")
	dropping := outbox.Config{Name: "n1", Lanes: []outbox.Lane{{Name: "a", Local: true, DropOldest: true}}}
	if _, err := outbox.New[store.Data](db, nil, dropping); !errors.Is(err, store.ErrInvalid) {
		t.Errorf("a local lane that drops its oldest: %v, want ErrInvalid", err)
	}
	n := unlinked(t, db, app.Config{Role: app.RoleNode, Outbox: localDefault}, "a")
	for cause, m := range map[string]outbox.Message{
		`no local route takes the subject "b"`: {Subject: "b"},
		"a receipt comes only from":            {Subject: "a", Receipt: true},
	} {
		if _, err := n.Publish(t.Context(), m); !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}

	db = testdb.New(t, "sqlite")
	alone, err := outbox.New[store.Data](db, nil, outbox.Config{Name: "n1", Lanes: localDefault.Lanes})
	must(t, err)
	err = db.Update(t.Context(), func(tx store.Data) error {
		_, err := alone.Enqueue(t.Context(), tx, outbox.Message{Subject: "a"})
		return err
	})
	if !errors.Is(err, store.ErrInvalid) {
		t.Errorf("an outbox with no inbox: %v, want ErrInvalid", err)
	}
}

func TestADeadLetterOfALocalLaneHoldsBackItsKeyAndFreesAllItsRoom(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		n := unlinked(t, testdb.New(t, engine), app.Config{Outbox: localDefault}, "a")
		retried := n.bury(outbox.Message{Subject: "a", Key: "k", Data: []byte("k1")})
		unwanted := n.bury(outbox.Message{Subject: "b", Key: "j", Data: []byte("j1")})
		for _, data := range []string{"k2", "j2", "i1", "k3"} {
			n.publish(outbox.Message{Subject: "a", Key: data[:1], Data: []byte(data)})
		}
		n.wantTaken("r0", "i1")

		must(t, n.Outbox().RetryDead(t.Context(), retried))
		n.wantTaken("r0", "k1", "k2", "k3")
		if err := n.Outbox().RetryDead(t.Context(), unwanted); !errors.Is(err, store.ErrInvalid) {
			t.Errorf("a retry that no route takes: %v, want ErrInvalid", err)
		}
		if retried, refused, err := n.Outbox().RetryAllDead(t.Context()); retried != 0 || refused != 2 || err != nil {
			t.Errorf("RetryAllDead retried %d and refused %d (%v), want 0 and 2", retried, refused, err)
		}
		must(t, n.Outbox().DropDead(t.Context(), unwanted))
		n.wantTaken("r0", "j2")
		if got, want := n.status().Outbox.Counts, (outbox.Counts{Dropped: outbox.Drops{Dead: 1}}); got != want {
			t.Errorf("the outbox counts %+v, want %+v", got, want)
		}
	})
}

func TestWhatALaneHeldBeforeItBecameLocalGoesOverTheLinkAlone(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		path := filepath.Join(t.TempDir(), "db")
		n := unlinked(t, openAt(t, w.engine, path), app.Config{}, ">")
		parked := n.publish(outbox.Message{Subject: "up.a", Data: []byte("parked")})
		n.publish(outbox.Message{Subject: "up.a", Data: []byte("pending")})
		must(t, n.Outbox().Park(t.Context(), parked))
		n.stop()
		must(t, n.db.Close())

		n = w.startOn(openAt(t, w.engine, path), app.Config{Name: "n1", Outbox: localDefault})
		must(t, n.Inbox().Register(inbox.Route{Name: "r0", Subject: ">", Local: true}))
		must(t, n.Outbox().DropDead(t.Context(), n.bury(outbox.Message{Subject: "up.a"})))
		n.publish(outbox.Message{Subject: "up.a", Data: []byte("local")})
		must(t, n.Outbox().RetryDead(t.Context(), parked))
		must(t, n.Flush(t.Context()))

		n.wantTaken("r0", "parked", "pending", "local")
		if s := n.status().Outbox; len(w.server.Messages("UP")) != 2 || s.Pending != 0 || len(s.Missing) != 0 {
			t.Errorf("the broker got %d messages, want 2, and the outbox's status is %+v", len(w.server.Messages("UP")), s)
		}
	})
}
