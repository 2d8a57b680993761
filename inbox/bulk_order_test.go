package inbox_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
)

// On a hub, the messages that waited behind a dead letter take turns with fresh ones, so
// one batch both sets fresh messages aside and runs them.
func TestKeyKeepsItsOrderWhenABatchEndsAmongMessagesThatItSetAside(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream := n.asHub().script()
		var applied []string
		resume := make(chan struct{})
		c := calls{answer: func(batch []string) error {
			if batch[0] == "b1" {
				<-resume
				return nil
			}
			if batch[0] == "a1" && len(applied) == 0 {
				applied = append(applied, "dead")
				return inbox.FailedAt(0, inbox.Permanent(errBoom))
			}
			if i := len(batch) - 1; batch[0] == "a1" && i > 0 {
				applied = append(applied, batch[:i]...)
				return inbox.FailedAt(i, inbox.Unavailable(errBoom))
			}
			applied = append(applied, batch...)
			return nil
		}}
		n.ok(n.open().HandleBatch(shared(400), c.handle))
		stream.publish(from("a", 1, 20, wire.Key, "k")...)
		n.run()
		n.reach(counts{dead: 1, pending: 19, waiting: 19})

		// The retry and the fresh messages come while another batch is out.
		stream.publish(from("b", 1, 1)...)
		n.until("r", func(s inbox.RouteStatus) bool { return s.Processing == 1 })
		stream.publish(from("a", 21, 200, wire.Key, "k")...)
		n.until("r", func(s inbox.RouteStatus) bool { return s.Pending == 199 })
		n.ok(n.RetryDead(t.Context(), "r", 1))
		close(resume)
		n.reach(counts{done: 201})
		n.stop()
		for i, got := range applied[1:] {
			if want := fmt.Sprint("a", i+1); got != want {
				t.Fatalf("%s was applied in the place of %s", got, want)
			}
		}
	})
}

// unruly is a batch handler that keeps the rules and does all that they allow.
type unruly struct {
	n       *node
	ordered bool
	// calm is the share of batches, in percent, that simply succeed.
	calm int

	mu      sync.Mutex
	random  *rand.Rand
	applied map[string][]string
}

func (u *unruly) line(sender, key string) string {
	if u.ordered {
		return "all"
	}
	return sender + "/" + key
}

func (u *unruly) handle(ctx context.Context, batch []inbox.Message) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.random.IntN(100) < u.calm && len(batch) <= 32 {
		u.succeed(ctx, batch)
		return nil
	}
	switch u.random.IntN(12) {
	case 0:
		return inbox.Unavailable(errBoom)
	case 1:
		return errBoom
	case 2:
		_, _, _ = u.n.RetryAllDead(ctx, "r", inbox.DeadOptions{}) // It may meet the commit in doubt.
	case 3:
		u.n.doubt.Store(true)
	}
	outcomes, blocked := make(inbox.Outcomes, 1+u.random.IntN(len(batch))), map[string]bool{}
	for i := range outcomes {
		m := batch[i]
		line := u.line(m.Sender, m.Key)
		switch luck := u.random.IntN(30); {
		case blocked[line], luck == 0:
			outcomes[i] = inbox.ErrNotTried
		case luck == 1:
			outcomes[i] = errBoom
		case luck == 2:
			outcomes[i] = inbox.Permanent(errBoom)
		case luck == 3:
			outcomes[i] = inbox.Unavailable(errBoom)
		default:
			u.applied[line] = append(u.applied[line], string(m.Data))
		}
		blocked[line] = outcomes[i] != nil
	}
	return outcomes
}

// succeed takes so long that the next batch is chosen meanwhile, which a retry then outdates.
func (u *unruly) succeed(ctx context.Context, batch []inbox.Message) {
	time.Sleep(5 * time.Millisecond)
	if u.random.IntN(3) == 0 {
		_, _, _ = u.n.RetryAllDead(ctx, "r", inbox.DeadOptions{}) // It may meet the commit in doubt.
	}
	for _, m := range batch {
		line := u.line(m.Sender, m.Key)
		u.applied[line] = append(u.applied[line], string(m.Data))
	}
}

func TestEachKeyIsAppliedOnceAndInOrderWhateverItsBatchesMeet(t *testing.T) {
	t.Parallel()
	for seed := range uint64(16) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { checkUnrulyBatches(t, seed) })
		})
	}
}

func checkUnrulyBatches(t *testing.T, seed uint64) {
	const total = 300
	n, random := newNode(t, "bolt"), rand.New(rand.NewPCG(seed, 0))
	stream := n.asHub().script()
	u := &unruly{n: n, ordered: seed%4 == 3, random: rand.New(rand.NewPCG(seed, 1)), applied: map[string][]string{}}
	backlog, timeout := 40, time.Minute
	if seed%16 >= 8 {
		// With this timeout batches stay small, and so are often full.
		u.calm, backlog, timeout = 70, 200, 12*time.Millisecond
	}
	n.ok(n.open().HandleBatch(shared(backlog, func(r *inbox.Route) {
		r.Ordered, r.Timeout = u.ordered, timeout
		r.Versions = []inbox.Versions{inbox.IgnoreVersions, inbox.NewestWins, inbox.Strict, inbox.IgnoreVersions}[seed%4]
	}), u.handle))
	n.run()
	want, versions := map[string][]string{}, map[string]int{}
	for i := 1; i <= total; i++ {
		sender, key := []string{"a", "a", "a", "b"}[random.IntN(4)], []string{"k", "k", "l"}[random.IntN(3)]
		versions[sender+key]++
		m := from(sender, i, i, wire.Key, key, wire.Version, fmt.Sprint(versions[sender+key]))[0]
		want[u.line(sender, key)] = append(want[u.line(sender, key)], string(m.Data))
		stream.publish(m)
		if random.IntN(20) == 0 && u.calm == 0 {
			time.Sleep(100 * time.Millisecond)
		}
	}
	for deadline := time.Now().Add(time.Hour); n.status("r").Done < total && time.Now().Before(deadline); time.Sleep(time.Second) {
		_, _, _ = n.RetryAllDead(t.Context(), "r", inbox.DeadOptions{}) // It may meet the commit in doubt.
	}
	n.doubt.Store(false)
	if s := n.reach(counts{done: total}); s.Damaged > 0 {
		t.Errorf("the indexes disagree with the counters: %+v", s)
	}
	n.stop()
	if !maps.EqualFunc(u.applied, want, slices.Equal) {
		t.Errorf("applied %v, want %v", u.applied, want)
	}
}
