package inbox_test

import (
	"bytes"
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func (n *node) retryAll(opts inbox.DeadOptions, wantRetried, wantRefused int) {
	n.t.Helper()
	retried, refused, err := n.RetryAllDead(context.Background(), "r", opts)
	n.ok(err)
	if retried != wantRetried || refused != wantRefused {
		n.t.Fatalf("%d were retried and %d refused, want %d and %d", retried, refused, wantRetried, wantRefused)
	}
}

func (n *node) dropAll(opts inbox.DeadOptions, want int) {
	n.t.Helper()
	dropped, err := n.DropAllDead(context.Background(), "r", opts)
	n.ok(err)
	if dropped != want {
		n.t.Fatalf("%d were dropped, want %d", dropped, want)
	}
}

func repeated(count int, m transport.Message) (all []transport.Message) {
	for range count {
		all = append(all, m)
	}
	return all
}

func TestBulkCallsTakeAllDeadLettersOrOnlyTheExpired(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		var mended atomic.Bool
		n.ok(n.open().Handle(route(local, oneTry), func(ctx context.Context, tx tx, m inbox.Message) error {
			if !mended.Load() {
				return errBoom
			}
			return n.record(ctx, tx, m)
		}))
		n.run()
		n.deliver(msg("rotten"), msg("unreadable", wire.TTL, "soon"), msg("failed"), msg("late", wire.TTL, "0s"))
		n.reach(counts{dead: 4})
		n.damage(func(key, value []byte) bool { return key == nil && bytes.Contains(value, []byte("rotten")) })
		mended.Store(true)

		n.retryAll(inbox.DeadOptions{Expired: true}, 1, 0)
		n.reach(counts{done: 1, dead: 3})
		n.deliver(msg("later", wire.TTL, "0s"))
		n.reach(counts{done: 1, dead: 4})
		n.dropAll(inbox.DeadOptions{Expired: true}, 1)
		n.retryAll(inbox.DeadOptions{}, 1, 2)
		n.reach(counts{done: 2, dead: 2})
		n.dropAll(inbox.DeadOptions{}, 2)
		if s := n.reach(counts{done: 2}); s.Bytes != 0 {
			t.Errorf("an empty route holds %d bytes", s.Bytes)
		}
		n.wrote("late", "failed")
		_, err := n.DropAllDead(t.Context(), "nobody", inbox.DeadOptions{})
		n.is(err, store.ErrNotFound)
	})
}

func TestRetryingAllEndsThoughEachDiesAgain(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		const total = 300
		n.ok(n.open().Handle(route(local, oneTry), func(context.Context, tx, inbox.Message) error { return errBoom }))
		n.deliver(repeated(total, msg("", wire.TTL, "0s"))...)
		n.run()
		n.reach(counts{dead: total})
		n.retryAll(inbox.DeadOptions{}, total, 0)
		n.reach(counts{dead: total})
		if got := n.deadLetters()[0]; got.Attempts != 1 {
			t.Errorf("the first had %d attempts, want 1", got.Attempts)
		}
	})
}

func TestDroppingAllIsBoundedAndSparesWhatDiesMeanwhile(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local)))
		large := strings.Repeat("x", 3<<20)
		n.deliver(append(repeated(4, msg(large, wire.TTL, "0s")), msg("last"))...)
		lease := n.claim(patience, "last")[0].Lease
		before := n.commits.Load()
		die := func() { n.ok(n.Fail(t.Context(), lease, inbox.Permanent(errBoom))) }
		n.afterCommit.Store(&die)
		n.dropAll(inbox.DeadOptions{}, 4)
		n.reach(counts{dead: 1})
		if commits := n.commits.Load() - before; commits != 3 {
			t.Errorf("there were %d commits, want two for 12 MB and one for the death", commits)
		}
	})
}
