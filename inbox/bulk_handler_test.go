package inbox_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
)

func TestHandlerThatSortsItsBatchLosesNoMessage(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().HandleBatch(route(local, oneTry), func(_ context.Context, batch []inbox.Message) error {
			slices.SortFunc(batch, func(x, y inbox.Message) int { return slices.Compare(x.Data, y.Data) })
			if last := len(batch) - 1; string(batch[last].Data) == "b" {
				return inbox.FailedAt(last, errBoom)
			}
			return nil
		}))
		n.deliver(msg("b"), msg("a"))
		n.run()
		s := n.until("r", func(s inbox.RouteStatus) bool { return s.Dead > 0 || strings.Contains(s.Stalled, "handler") })
		if _, err := n.Lookup(t.Context(), "r", 1); err != nil {
			t.Errorf("the message that failed is gone: %v, %+v", err, s)
		}
	})
}

func TestOutcomesOfWhichNoneCountsStallTheRoute(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		var calls atomic.Int64
		n.ok(n.open().HandleBatch(route(local), func(context.Context, []inbox.Message) error {
			calls.Add(1)
			return inbox.Outcomes{inbox.ErrNotTried, errBoom}
		}))
		n.deliver(keyed("a1", "a"), keyed("a2", "a"))
		n.run()
		n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "handler") || calls.Load() > 200 })
		if calls.Load() > 200 {
			t.Errorf("the same batch came %d times, and the route shows no stall", calls.Load())
		}
	})
}

// slowly runs 500 messages through a handler that takes each for a message, and does
// all of a batch or none. It returns how many batches overran the timeout.
func slowly(t *testing.T, each time.Duration, mark func(error) error) (overruns int, log string) {
	var buffer testlog.Buffer
	n := newNode(t, "bolt")
	n.cfg.Logger = slog.New(slog.NewTextHandler(&buffer, nil))
	r := route(local, func(r *inbox.Route) { r.Timeout = 30 * time.Second })
	n.ok(n.open().HandleBatch(r, func(ctx context.Context, batch []inbox.Message) error {
		select {
		case <-time.After(each * time.Duration(len(batch))):
			return nil
		case <-ctx.Done():
			overruns++
			return mark(ctx.Err())
		}
	}))
	n.deliver(messages(numbers(500))...)
	n.run()
	time.Sleep(10 * 500 * each)
	n.reach(counts{done: 500})
	n.stop()
	return overruns, buffer.String()
}

func TestBatchThatOverrunsItsTimeoutIsNamedAndGetsSmallerUntilItFits(t *testing.T) {
	t.Parallel()
	for name, mark := range map[string]func(error) error{"an error": func(err error) error { return err }, "an outage": inbox.Unavailable} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				overruns, log := slowly(t, 4*time.Second, mark)
				// The work takes 67 timeouts' worth of time.
				if overruns > 25 || !strings.Contains(log, "overran its timeout") {
					t.Errorf("%d batches overran, and the log holds:\n%.500s", overruns, log)
				}
			})
		})
	}
}
