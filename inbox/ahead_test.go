package inbox_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
)

const longBacklog = 5500

// withBacklog runs a backlog of one key through a handler that takes so long for each
// batch, and then asks answer. That gets the number of the call, from 1.
func withBacklog(n *node, takes time.Duration, answer func(call int) error) *calls {
	c := &calls{}
	c.answer = func([]string) error {
		time.Sleep(takes)
		return answer(len(c.all()))
	}
	n.ok(n.open().HandleBatch(route(local), c.handle))
	n.deliver(messages(numbers(longBacklog), wire.Key, "one")...)
	n.run()
	return c
}

func TestBatchComesAheadOfTheLastOnesRecordOnlyIfThatSavesTimeAndDelaysNobody(t *testing.T) {
	t.Parallel()
	// The store takes no commit after the second batch's, so only a batch that was chosen ahead can come.
	for takes, want := range map[time.Duration]int{0: 3, 10 * time.Millisecond: 4, time.Second: 3} {
		synctest.Test(t, func(t *testing.T) {
			n := newNode(t, "bolt")
			c := withBacklog(n, takes, func(call int) error {
				if call == 3 {
					n.refusal.Store(&errBoom)
				}
				return nil
			})
			time.Sleep(time.Minute)
			if got, s := len(c.all()), n.status("r"); got != want || s.Done != 2000 || s.Stalled == "" {
				t.Errorf("at %v each, %d batches came, want %d, and the route is at %+v", takes, got, want, s)
			}
			n.refusal.Store(nil)
			n.reach(counts{done: longBacklog})
			n.stop()
			if !slices.Equal(slices.Concat(c.all()...), numbers(longBacklog)) {
				t.Errorf("at %v each, messages were repeated or out of order", takes)
			}
		})
	}
}

func TestBatchThatWasChosenAheadDoesNotPassAFailure(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		result error
		// again is the first message of the next call.
		again int
	}{
		"a refusal":          {inbox.FailedAt(500, errBoom), 3500},
		"an outage":          {inbox.Unavailable(errBoom), 3000},
		"an error for all":   {errBoom, 3000},
		"a part left undone": {inbox.Outcomes{nil}, 3001},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newNode(t, "bolt")
				handler := withBacklog(n, 10*time.Millisecond, func(call int) error {
					if call == 4 {
						return c.result
					}
					return nil
				})
				n.reach(counts{done: longBacklog})
				n.stop()
				if rest := slices.Concat(handler.all()[4:]...); !slices.Equal(rest, numbers(longBacklog)[c.again:]) {
					t.Errorf("then came %d messages, from %s on", len(rest), rest[0])
				}
			})
		})
	}
}

func TestStopRecordsTheBatchesThatAreThroughAndNotTheOneAhead(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, "bolt")
		c := withBacklog(n, 10*time.Millisecond, func(int) error { return nil })
		time.Sleep(35 * time.Millisecond)
		n.stop()
		if got, s := len(c.all()), n.status("r"); got != 4 || s.Done != 4000 {
			t.Errorf("%d batches came, and the route is at %+v", got, s)
		}
	})
}

func TestMessageThatIsOutDoesNotExpireWhenTheBatchBeforeIsRecordedAgain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n, c := newNode(t, "bolt"), &calls{}
		c.answer = func(batch []string) error {
			time.Sleep(10 * time.Millisecond)
			if slices.Contains(batch, "a1") {
				n.doubt.Store(true)
			}
			if slices.Contains(batch, "a2") {
				time.Sleep(2 * time.Second)
			}
			return nil
		}
		n.ok(n.open().HandleBatch(route(local, strict), c.handle))
		// The third batch sets a2 aside, and ends with a1.
		early := versioned("a", 2)
		early.Headers[wire.TTL] = "1s"
		n.deliver(messages(numbers(2999))...)
		n.deliver(early, versioned("a", 1))
		n.deliver(messages(numbers(1000))...)
		n.run()
		n.reach(counts{done: 4001})
		n.stop()
	})
}

func TestHookThatFailsAndEnqueuesWhileABatchIsOutHearsOfEachMessageOnceAndInOrder(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n, c := newNode(t, "bolt"), &calls{}
		c.answer = func([]string) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		}
		n.ok(n.open().HandleBatch(route(local), c.handle))
		var failed bool
		n.OnSettle(func(ctx context.Context, tx tx, s inbox.Settlement) error {
			switch text := string(s.Message.Data); {
			case text == "1010" && !failed:
				failed = true
				return errBoom
			case text == "2010":
				n.ok(n.Deliver(ctx, tx, keyed("4001", "one")))
			}
			return n.record(ctx, tx, s.Message)
		})
		n.deliver(messages(numbers(4000), wire.Key, "one")...)
		n.run()
		n.reach(counts{done: 4001})
		n.stop()
		if !slices.Equal(slices.Concat(c.all()...), numbers(4001)) || !slices.Equal(n.journal(), numbers(4001)) {
			t.Error("messages were repeated or out of order")
		}
	})
}
