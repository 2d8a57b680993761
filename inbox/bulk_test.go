package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// calls is a batch handler that notes each batch's payloads, and then asks answer.
type calls struct {
	answer func(batch []string) error

	mu      sync.Mutex
	batches [][]string
}

func (c *calls) handle(_ context.Context, batch []inbox.Message) error {
	var texts []string
	for _, m := range batch {
		texts = append(texts, string(m.Data))
	}
	c.mu.Lock()
	c.batches = append(c.batches, texts)
	c.mu.Unlock()
	if c.answer == nil {
		return nil
	}
	return c.answer(texts)
}

func (c *calls) all() [][]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.batches)
}

func (c *calls) were(t *testing.T, want string) {
	t.Helper()
	if got := fmt.Sprint(c.all()); got != want {
		t.Fatalf("the batches were %s, want %s", got, want)
	}
}

func messages(texts []string, headers ...string) (all []transport.Message) {
	for _, text := range texts {
		all = append(all, msg(text, headers...))
	}
	return all
}

func TestBatchesComeInOrderAndCostOneCommitEach(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		var c calls
		n.ok(n.open().HandleBatch(route(local), c.handle))
		n.deliver(messages(numbers(2500), wire.Key, "one")...)
		before := n.commits.Load()
		n.run()
		n.reach(counts{done: 2500})
		if got := c.all(); len(got) != 3 || !slices.Equal(slices.Concat(got...), numbers(2500)) {
			t.Errorf("there were %d batches, with %v", len(got), got)
		}
		if commits := n.commits.Load() - before; commits > 4 {
			t.Errorf("three batches and the watch for a crash took %d commits", commits)
		}
	})
}

func TestBatchEndsAtTwoMebibytes(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		var c calls
		n.ok(n.open().HandleBatch(route(local), c.handle))
		n.deliver(messages(slices.Repeat([]string{strings.Repeat("x", 800<<10)}, 5))...)
		n.run()
		n.reach(counts{done: 5})
		if got := c.all(); len(got) != 2 || len(got[0]) != 3 {
			t.Errorf("there were %d batches, the first of %d", len(got), len(got[0]))
		}
	})
}

func TestFailureInTheMiddleOfABatchHoldsBackOnlyItsKey(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		var mended atomic.Bool
		c := calls{answer: func(batch []string) error {
			if i := slices.Index(batch, "a2"); i >= 0 && !mended.Load() {
				return inbox.FailedAt(i, inbox.Permanent(errBoom))
			}
			return nil
		}}
		n.ok(n.open().HandleBatch(route(local), c.handle))
		n.deliver(keyed("a1", "a"), keyed("b1", "b"), keyed("a2", "a"), keyed("b2", "b"), keyed("a3", "a"), msg("c"), keyed("a4", "a"))
		n.run()
		n.reach(counts{done: 4, dead: 1, pending: 2, waiting: 2})
		mended.Store(true)
		n.ok(n.RetryDead(t.Context(), "r", n.deadLetters()[0].Seq))
		n.reach(counts{done: 7})
		c.were(t, "[[a1 b1 a2 b2 a3 c a4] [b2 c] [a2 a3 a4]]")
	})
}

func TestErrorForAWholeBatchCountsOnlyAgainstTheMessageThatFailsAlone(t *testing.T) {
	for name, fail := range map[string]func() error{
		"an error": func() error { return errBoom }, "a permanent one": func() error { return inbox.Permanent(errBoom) }, "a panic": func() error { panic(errBoom) },
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				var applied []string
				c := calls{answer: func(batch []string) error {
					if slices.Contains(batch, "700") {
						return fail()
					}
					applied = append(applied, batch...)
					return nil
				}}
				n.ok(n.open().HandleBatch(route(local, oneTry), c.handle))
				n.deliver(messages(numbers(1000))...)
				n.run()
				n.reach(counts{done: 999, dead: 1})
				n.stop()
				if want := slices.Delete(numbers(1000), 699, 700); !slices.Equal(applied, want) || len(c.all()) > 20 {
					t.Errorf("%d batches applied %v", len(c.all()), applied)
				}
			})
		})
	}
}

func TestRunOfBadMessagesDoesNotCostAFullBatchEach(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		c := calls{answer: func([]string) error { return inbox.FailedAt(0, errBoom) }}
		n.ok(n.open().HandleBatch(route(local, oneTry), c.handle))
		n.deliver(messages(numbers(200))...)
		n.run()
		n.reach(counts{dead: 200})
		if offered := len(slices.Concat(c.all()...)); offered > 200*17 {
			t.Errorf("200 bad messages were offered %d times", offered)
		}
	})
}

func TestFailureBehindAnUntriedMessageOfItsKeyDoesNotPassIt(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		c := calls{answer: func(batch []string) error {
			if len(batch) == 3 {
				return inbox.Outcomes{inbox.ErrNotTried, errBoom, inbox.ErrAlreadyApplied}
			}
			return nil
		}}
		n.ok(n.open().HandleBatch(route(local, oneTry), c.handle))
		n.deliver(keyed("a1", "a"), keyed("a2", "a"), msg("b"))
		n.run()
		n.reach(counts{done: 2, duplicates: 1})
		c.were(t, "[[a1 a2 b] [a1 a2]]")
	})
}

func TestOutcomesThatDoNotFitTheBatchStallTheRoute(t *testing.T) {
	for cause, outcomes := range map[string]inbox.Outcomes{"tried no message": {inbox.ErrNotTried}, "2 outcomes for 1 messages": {nil, nil}} {
		t.Run(cause, func(t *testing.T) {
			onEngines(t, func(_ *testing.T, n *node) {
				n.ok(n.open().HandleBatch(route(local, oneTry), func(context.Context, []inbox.Message) error { return outcomes }))
				n.deliver(msg("a"))
				n.run()
				n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, cause) })
				n.reach(counts{pending: 1})
			})
		})
	}
}

func TestResultsThatCannotBeStoredYetAreNotWorkedOutAgain(t *testing.T) {
	for _, fault := range []string{"refused", "in doubt"} {
		t.Run(fault, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				c := calls{answer: func([]string) error {
					if fault == "refused" {
						n.refusal.Store(&errBoom)
					} else {
						n.doubt.Store(true)
					}
					return inbox.Outcomes{nil, inbox.RetryAfter(time.Hour, errBoom), inbox.Permanent(errBoom)}
				}}
				n.ok(n.open().HandleBatch(route(local), c.handle))
				n.deliver(msg("a"), msg("b"), msg("c"))
				n.run()
				if fault == "refused" {
					n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "boom") })
					n.refusal.Store(nil)
				}
				n.reach(counts{done: 1, pending: 1, dead: 1})
				n.stop()
				c.were(t, "[[a b c]]")
				if b, err := n.Lookup(t.Context(), "r", 2); err != nil || b.Attempts != 1 || n.deadLetters()[0].Attempts != 1 {
					t.Errorf("a failure was not counted once: %+v, %v", b, err)
				}
			})
		})
	}
}

func TestStopKeepsWhatABatchHasDoneAndBlamesNothing(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		keys := make(chan string, 2)
		n.ok(n.open().HandleBatch(route(local, oneTry), func(ctx context.Context, batch []inbox.Message) error {
			keys <- batch[len(batch)-1].IdempotencyKey
			<-ctx.Done()
			return inbox.FailedAt(len(batch)-1, ctx.Err())
		}))
		n.deliver(msg("a"), msg("b"))
		n.run()
		n.reach(counts{processing: 2})
		n.stop()
		n.reach(counts{done: 1, pending: 1})
		n.run()
		if first, again := <-keys, <-keys; first == "" || first != again {
			t.Errorf("the idempotency key was %q, and then %q", first, again)
		}
	})
}

func TestVersionThatExpiredWithinABatchIsNotTakenForApplied(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		var c calls
		n.ok(n.open().HandleBatch(route(local, strict), c.handle))
		late := versioned("a", 2)
		late.Headers[wire.TTL] = "0s"
		n.deliver(versioned("a", 1), late, versioned("a", 4), versioned("a", 3))
		n.run()
		n.reach(counts{done: 3, dead: 1})
		c.were(t, "[[a1 a3 a4]]")
	})
}

func TestRouteThatTurnsToBatchesTakesBackItsLeases(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local)))
		n.deliver(keyed("a1", "a"), keyed("a2", "a"))
		_, err := n.Claim(t.Context(), "r", inbox.ClaimOptions{Lease: time.Hour})
		n.ok(err)
		var c calls
		n.ok(n.open().HandleBatch(route(local), c.handle))
		n.run()
		n.reach(counts{done: 2})
		c.were(t, "[[a1 a2]]")
	})
}

// eachWay adds route r in each of the ways that have a handler, with one that calls work.
func eachWay(t *testing.T, test func(t *testing.T, n *node, add func(work func(inbox.Message) error))) {
	t.Parallel()
	for _, way := range []string{"Handle", "HandleOutside", "HandleBatch"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				n, r := newNode(t, "bolt"), route(local, oneTry)
				test(t, n, func(work func(inbox.Message) error) {
					switch n.open(); way {
					case "Handle":
						n.ok(n.Handle(r, func(_ context.Context, _ tx, m inbox.Message) error { return work(m) }))
					case "HandleOutside":
						n.ok(n.HandleOutside(r, func(_ context.Context, m inbox.Message) error { return work(m) }))
					default:
						n.ok(n.HandleBatch(r, func(_ context.Context, batch []inbox.Message) error { return inbox.FailedAt(0, work(batch[0])) }))
					}
				})
			})
		})
	}
}

func TestOutageCountsNoAttemptAndNamesEachOfItsCauses(t *testing.T) {
	eachWay(t, func(t *testing.T, n *node, add func(func(inbox.Message) error)) {
		var log testlog.Buffer
		n.cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
		var applied []string
		began, port := time.Now(), 4000
		add(func(m inbox.Message) error {
			switch port++; {
			case time.Since(began) < 2*time.Minute:
				return fmt.Errorf("insert: %w", inbox.Unavailable(fmt.Errorf("connection from port %d refused", port)))
			case time.Since(began) < 4*time.Minute:
				return inbox.Unavailable(errors.New("no such table"))
			}
			applied = append(applied, fmt.Sprint(string(m.Data), m.Attempt))
			return nil
		})
		n.deliver(msg("a"), msg("b"))
		n.run()
		for _, cause := range []string{"refused", "no such table"} {
			time.Sleep(110 * time.Second)
			if s := n.status("r"); !strings.Contains(s.Stalled, cause) || strings.Count(log.String(), cause) != 1 {
				t.Errorf("in the outage %q, the stall is %q and the log holds:\n%s", cause, s.Stalled, log.String())
			}
		}
		time.Sleep(time.Minute)
		if s := n.reach(counts{done: 2}); s.Stalled != "" {
			t.Errorf("after the outage the stall is %q", s.Stalled)
		}
		if strings.Count(log.String(), "no longer paused") != 1 {
			t.Errorf("the log should tell once of the outage's end:\n%s", log.String())
		}
		n.stop()
		if !slices.Equal(applied, []string{"a1", "b1"}) {
			t.Errorf("applied %q", applied)
		}
	})
}

func TestLongOutageWritesNothingButARareLease(t *testing.T) {
	eachWay(t, func(t *testing.T, n *node, add func(func(inbox.Message) error)) {
		add(func(inbox.Message) error { return inbox.Unavailable(errBoom) })
		n.deliver(msg("a"), msg("b"))
		n.run()
		time.Sleep(5 * time.Minute)
		before := n.commits.Load()
		time.Sleep(10 * time.Minute)
		allowed := int64(0)
		if strings.HasSuffix(t.Name(), "HandleOutside") {
			allowed = 2 * 21 // It grants a lease and ends it, every 30 seconds.
		}
		if commits := n.commits.Load() - before; commits > allowed {
			t.Errorf("ten minutes of an outage took %d commits", commits)
		}
	})
}

func TestOutageThatAsksForAWaitGetsIt(t *testing.T) {
	for name, outage := range map[string]error{
		"outside": inbox.RetryAfter(time.Minute, inbox.Unavailable(errBoom)), "inside": inbox.Unavailable(inbox.RetryAfter(time.Minute, errBoom)),
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, n *node, add func(func(inbox.Message) error)) {
				var times []time.Time
				add(func(inbox.Message) error {
					if times = append(times, time.Now()); len(times) == 1 {
						return outage
					}
					return nil
				})
				n.deliver(msg("a"))
				n.run()
				time.Sleep(30 * time.Second)
				n.deliver(msg("b"))
				n.reach(counts{done: 2})
				n.stop()
				if wait := times[1].Sub(times[0]); wait != time.Minute {
					t.Errorf("the route waited %v", wait)
				}
			})
		})
	}
}
