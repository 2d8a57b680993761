package app_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// fill enqueues m until a quota refuses it, and returns how often it went in.
func (n *node) fill(m outbox.Message) (accepted uint64) {
	n.t.Helper()
	must(n.t, n.db.Update(n.t.Context(), func(tx store.Data) error {
		for accepted = 0; ; accepted++ {
			if _, err := n.Enqueue(n.t.Context(), tx, m); errors.Is(err, store.ErrFull) {
				return nil
			} else if err != nil {
				return err
			}
		}
	}))
	return accepted
}

var smallRoutes = map[string]app.Config{
	"lane":  {Outbox: outbox.Config{Lanes: []outbox.Lane{{Name: outbox.DefaultLane, Local: true, Quota: 40_000}}}},
	"inbox": {Outbox: localDefault, Inbox: inbox.Config{Quota: 40_000}},
}

func TestARouteThatPublishersHaveFilledCanStillEnqueueForItself(t *testing.T) {
	for name, cfg := range smallRoutes {
		t.Run(name, func(t *testing.T) {
			testdb.Each(t, func(t *testing.T, engine string) {
				n := unlinked(t, testdb.New(t, engine), cfg)
				must(t, n.Handle(inbox.Route{Name: "steps", Subject: ">", Local: true}, func(ctx context.Context, tx store.Data, m inbox.Message) (err error) {
					if m.Subject == "a" {
						_, err = n.Enqueue(ctx, tx, outbox.Message{Subject: "b", Data: m.Data})
					}
					return err
				}))
				accepted := n.fill(outbox.Message{Subject: "a", Data: make([]byte, 1000)})
				wait.Until(t, "both steps of each message are done", func() bool { return n.status().Inbox["steps"].Done == 2*accepted })
			})
		})
	}
}

func TestAnOutsideHandlerOfAFullRouteCanStillPublishForIt(t *testing.T) {
	n := unlinked(t, testdb.New(t, "sqlite"), smallRoutes["lane"])
	must(t, n.HandleOutside(inbox.Route{Name: "steps", Subject: ">", Local: true, Concurrency: 1}, func(ctx context.Context, m inbox.Message) (err error) {
		if m.Subject == "a" {
			_, err = n.Publish(ctx, outbox.Message{Subject: "b", Data: m.Data})
		}
		return err
	}))
	accepted := n.fill(outbox.Message{Subject: "a", Data: make([]byte, 3000)})
	wait.Until(t, "both steps of each message are done", func() bool { return n.status().Inbox["steps"].Done == 2*accepted })
}

func TestAFullRouteGetsPastADeadLetterWhoseCopyItTakes(t *testing.T) {
	for name, cfg := range smallRoutes {
		t.Run(name, func(t *testing.T) {
			n := unlinked(t, testdb.New(t, "sqlite"), cfg)
			route := inbox.Route{Name: "out", Subject: ">", Local: true, DeadLetterSubject: "dead"}
			must(t, n.Handle(route, func(_ context.Context, _ store.Data, m inbox.Message) error {
				if m.Seq == 1 {
					return inbox.Permanent(errors.New("refused"))
				}
				return nil
			}))
			accepted := n.fill(outbox.Message{Subject: "a", Data: make([]byte, 1000)})
			wait.Until(t, "the rest and the copy are done", func() bool { return n.status().Inbox["out"].Done == accepted })
		})
	}
}

func TestDeadLettersThatARouteCannotHoldAtOnceGoOverInSeveralRetries(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		n := unlinked(t, testdb.New(t, engine), smallRoutes["inbox"], "a")
		first := n.bury(outbox.Message{Subject: "b", Key: "k"})
		var want, got []string
		for i := range 20 {
			want = append(want, strconv.Itoa(i))
			n.publish(outbox.Message{Subject: "a", Key: "k", Event: want[i], Data: make([]byte, 4000)})
		}
		err := n.Outbox().DropDead(t.Context(), first)
		for retries := 0; ; retries++ {
			taken := n.take("r0")
			for _, m := range taken {
				got = append(got, m.ID)
			}
			if err == nil && retries > 1 {
				break
			}
			if !errors.Is(err, store.ErrFull) || len(taken) == 0 {
				t.Fatalf("after %d retries the route had %d more messages (%v), want some and ErrFull", retries, len(taken), err)
			}
			var retried int
			retried, _, err = n.Outbox().RetryAllDead(t.Context())
			if pending := n.status().Inbox["r0"].Pending; uint64(retried) != pending {
				t.Fatalf("%d count as retried, and the route has %d", retried, pending)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("the route had %q, want %q", got, want)
		}
		if got, want := n.status().Outbox.Counts, (outbox.Counts{Dropped: outbox.Drops{Dead: 1}}); got != want {
			t.Errorf("the outbox counts %+v, want %+v", got, want)
		}
	})
}

func TestAMessageThatWaitedBehindADeadLetterSaysWhyNoRouteTakesIt(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		n := unlinked(t, testdb.New(t, engine), app.Config{Outbox: localDefault}, "a")
		first := n.bury(outbox.Message{Subject: "a", Key: "k", Data: []byte("1")})
		unwanted := n.publish(outbox.Message{Subject: "b", Key: "k"})
		n.publish(outbox.Message{Subject: "a", Key: "k", Data: []byte("3")})
		must(t, n.Outbox().RetryDead(t.Context(), first))
		n.wantTaken("r0", "1")
		if rec, err := n.Outbox().Lookup(t.Context(), unwanted); !strings.Contains(rec.Error, "no local route takes") {
			t.Errorf("its cause is %q (%v)", rec.Error, err)
		}
		if dropped, err := n.Outbox().DropAllDead(t.Context()); dropped != 1 || err != nil {
			t.Errorf("DropAllDead dropped %d (%v), want 1", dropped, err)
		}
		n.wantTaken("r0", "3")
		if got, want := n.status().Outbox.Counts, (outbox.Counts{Dropped: outbox.Drops{Dead: 1}}); got != want {
			t.Errorf("the outbox counts %+v, want %+v", got, want)
		}
	})
}

func TestADeadLetterOfALocalLaneStaysOffTheLinkWhateverBecomesOfTheLane(t *testing.T) {
	for name, lanes := range map[string][]outbox.Lane{"renamed": {{Name: "there", Local: true}}, "switched": {{Name: "here"}}} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, w *world) {
				path := filepath.Join(t.TempDir(), "db")
				n := unlinked(t, openAt(t, w.engine, path), app.Config{Outbox: outbox.Config{Lanes: []outbox.Lane{{Name: "here", Local: true}}}}, ">")
				first := n.bury(outbox.Message{Subject: "up.a", Lane: "here", Key: "k", Data: []byte("1")})
				n.publish(outbox.Message{Subject: "up.a", Lane: "here", Key: "k", Data: []byte("2")})
				n.stop()
				must(t, n.db.Close())

				n = w.startOn(openAt(t, w.engine, path), app.Config{Name: "n1", Outbox: outbox.Config{Lanes: lanes}})
				if err := n.Outbox().RetryDead(t.Context(), first); !errors.Is(err, store.ErrInvalid) {
					t.Errorf("a retry with no local route: %v, want ErrInvalid", err)
				}
				must(t, n.Inbox().Register(inbox.Route{Name: "r0", Subject: ">", Local: true}))
				must(t, n.Outbox().RetryDead(t.Context(), first))
				must(t, n.Flush(t.Context()))
				n.wantTaken("r0", "1", "2")
				if sent := w.server.Messages("UP"); len(sent) > 0 {
					t.Errorf("the broker got %d messages", len(sent))
				}
			})
		})
	}
}

func TestTheOutboxSaysWhereALocalMessageWent(t *testing.T) {
	n := unlinked(t, testdb.New(t, "sqlite"), app.Config{Outbox: localDefault}, "a")
	_, err := n.Outbox().Lookup(t.Context(), n.publish(outbox.Message{Subject: "a"}))
	if !errors.Is(err, store.ErrNotFound) || !strings.Contains(fmt.Sprint(err), "local routes") {
		t.Errorf("got %v, want ErrNotFound and a word on local routes", err)
	}
}
