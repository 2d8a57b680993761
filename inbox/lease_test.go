package inbox_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

func (n *node) claim(lease time.Duration, want ...string) []inbox.Message {
	n.t.Helper()
	opts := inbox.ClaimOptions{Max: 10, Lease: lease}
	if len(want) > 0 {
		opts.Wait = patience
	}
	claimed, err := n.Claim(context.Background(), "r", opts)
	n.ok(err)
	var got []string
	for _, m := range claimed {
		got = append(got, string(m.Data))
	}
	if !slices.Equal(got, want) {
		n.t.Fatalf("claimed %q, want %q", got, want)
	}
	return claimed
}

func TestClaimedMessageIsDoneOnlyIfItsTransactionCommits(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local)))
		n.claim(0)
		n.deliver(keyed("a1", "a"), keyed("a2", "a"), msg("b"))
		got := n.claim(time.Hour, "a1", "b")
		n.is(n.db.Batch(t.Context(), func(tx tx) error { return errors.Join(n.Done(t.Context(), tx, got[0].Lease), errBoom) }), errBoom)
		n.reach(counts{processing: 2, pending: 1, waiting: 1})
		n.claim(0)

		n.ok(n.done(got[0].Lease))
		n.is(n.done(got[0].Lease), store.ErrConflict)
		n.is(n.done("nonsense"), store.ErrInvalid)
		n.is(n.done("r.3.1"), store.ErrConflict)
		n.is(n.Fail(t.Context(), got[1].Lease, nil), store.ErrInvalid)
		n.ok(n.Fail(t.Context(), got[1].Lease, inbox.Permanent(errBoom)))
		n.claim(time.Hour, "a2")
		n.reach(counts{done: 1, dead: 1, processing: 1})
	})
}

func TestLeaseEndsWithItsTimeOrARestart(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		r := route(local, func(r *inbox.Route) { r.MaxAttempts = 2 })
		n.ok(n.open().Register(r))
		n.deliver(msg("a"))
		first := n.claim(time.Nanosecond, "a")[0]
		n.is(n.done(first.Lease), store.ErrConflict)
		second := n.claim(time.Hour, "a")[0]
		n.is(n.Fail(t.Context(), first.Lease, errBoom), store.ErrConflict)

		n.ok(n.open().Register(r))
		n.is(n.done(second.Lease), store.ErrConflict)
		n.run()
		third := n.claim(5*time.Millisecond, "a")[0]
		if third.Attempt != 3 || third.IdempotencyKey != first.IdempotencyKey {
			t.Errorf("the third attempt is %+v, and the first was %+v", third, first)
		}
		n.reach(counts{dead: 1}) // With nobody claiming.
		if got := n.deadLetters()[0].Errors; len(got) != 2 || !strings.Contains(got[1], "lease of 5ms ran out") {
			t.Errorf("the errors are %q", got)
		}
	})
}

func TestEachWaitingClaimGetsAMessageOfItsOwn(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local)))
		var claims sync.WaitGroup
		for range 4 {
			claims.Go(func() {
				got, err := n.Claim(t.Context(), "r", inbox.ClaimOptions{Wait: patience, Lease: time.Hour})
				if err != nil || len(got) != 1 {
					t.Errorf("claimed %v, %v", got, err)
				}
			})
		}
		n.eventually(func() string { return map[bool]string{true: "not all have looked"}[n.calls.Load() < 5] })
		n.deliver(msg("a"), msg("b"), msg("c"), msg("d"))
		claims.Wait()
		n.reach(counts{processing: 4})
	})
}

func (n *node) handed() (all []inbox.Handed) {
	n.t.Helper()
	n.ok(n.db.View(context.Background(), func(tx tx) (err error) {
		all, err = n.Handed(tx, "r")
		return err
	}))
	return all
}

func TestHandOverIsBoundedAndOutlastsARestart(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream, r := n.script(), route(func(r *inbox.Route) { r.Concurrency, r.Timeout = 3, time.Nanosecond })
		n.ok(n.open().HandOver(r, n.record))
		stream.publish(msg("a"), msg("b"), msg("c", wire.TTL, "1h"), msg("d"))
		n.run()
		if s := n.reach(counts{processing: 3, pending: 1}); s.Bytes == 0 {
			t.Error("messages that were handed over count for nothing")
		}

		n.ok(n.open().HandOver(r, n.record))
		all := n.handed()
		if len(all) != 3 || all[0].Expires || !all[2].Expires || all[2].Known {
			t.Fatalf("before the broker has told the time, the hand-overs are %+v", all)
		}
		stream.pass(2 * time.Hour)
		n.run()
		n.eventually(func() string {
			h := n.handed()[2]
			return map[bool]string{true: "c has not expired"}[!h.Known || h.Left > 0]
		})
		n.wrote("a", "b", "c")
		n.ok(n.db.Update(t.Context(), func(tx tx) error {
			return errors.Join(
				n.Done(t.Context(), tx, all[0].Lease),
				n.Settle(t.Context(), tx, all[1].Lease, inbox.Dead, errBoom),
				n.Settle(t.Context(), tx, all[2].Lease, inbox.Expired, nil))
		}))
		n.reach(counts{done: 1, dead: 2, processing: 1})
		n.wrote("a", "b", "c", "d")
		if dead := n.deadLetters(); dead[0].Errors[0] != "boom" || dead[1].State != inbox.Expired {
			t.Errorf("the dead letters are %+v", dead)
		}
	})
}

func TestMessageThatExpiredWhileTheNodeWasOffIsNotRun(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream, r := n.script(), route(strict)
		n.ok(n.open().Register(r))
		stream.publish(msg("stale", wire.TTL, "1h", wire.Key, "a", wire.Version, "1"), versioned("a", 2), msg("good", wire.TTL, "100h"), msg("plain"), msg("stale too", wire.TTL, "1h"))
		n.run()
		n.reach(counts{pending: 5})

		n.link = nil
		n.ok(n.open().Handle(r, n.record))
		n.run()
		if s := n.reach(counts{done: 1, pending: 4, waiting: 1}); !strings.Contains(s.Stalled, "tell the time") {
			t.Errorf("the status says %q", s.Stalled)
		}

		n.link = stream
		stream.pass(2 * time.Hour)
		n.ok(n.open().Handle(r, n.record))
		n.run()
		if s := n.reach(counts{done: 3, dead: 2}); s.Expired != 2 {
			t.Errorf("%d expired, want 2", s.Expired)
		}
		n.ok(n.RetryDead(t.Context(), "r", 5))
		n.reach(counts{done: 4, dead: 1})
		n.wrote("plain", "a2", "good", "stale too")
	})
}

func TestAClaimIsBoundedInBytesWhateverItsMax(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local)))
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			m := msg(name)
			m.Data = []byte(strings.Repeat(name, 1<<20))
			n.deliver(m)
		}
		for _, want := range []int{2, 2, 1} {
			claimed, err := n.Claim(context.Background(), "r", inbox.ClaimOptions{Max: 1000, Lease: time.Hour})
			n.ok(err)
			if len(claimed) != want {
				t.Fatalf("claimed %d messages of 1 MiB, want %d", len(claimed), want)
			}
		}
	})
}
