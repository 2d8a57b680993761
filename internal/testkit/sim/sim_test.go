package sim

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
)

const (
	defaultSeeds = 300
	// replays is how often a single seed is run, since a rare one varies.
	replays     = 200
	maxFailures = 10
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // a run keeps little, and discards much
	backoff.Jitter = jitter
	os.Exit(m.Run())
}

func setting(t *testing.T, name string, otherwise uint64) uint64 {
	t.Helper()
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s=%q is not a number", name, text)
	}
	return n
}

// simulation is one kind of run.
type simulation struct {
	test string // picks its test of many seeds
	// seeds run by default, and raceSeeds under the race detector, which is far slower.
	seeds, raceSeeds uint64
	simulate         func(seed uint64, opts options) *record
}

var messages = simulation{"SeedsKeep", defaultSeeds, defaultSeeds, simulate}

func (s simulation) usualSeeds() uint64 {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return s.raceSeeds
	}
	return s.seeds
}

func (s simulation) replayCommand(seed uint64) string {
	return fmt.Sprintf("EDGEPOST_SIM_FIRST=%d EDGEPOST_SIM_SEEDS=1 go test ./internal/testkit/sim -run %s", seed, s.test)
}

func (s simulation) run(t *testing.T, seed uint64, opts options) (r *record) {
	t.Helper()
	// A loop that passes no seam stops the bubble's clock for good.
	watchdog := time.AfterFunc(time.Minute, func() {
		debug.SetTraceback("all")
		panic("a goroutine spins or hangs: " + s.replayCommand(seed))
	})
	defer watchdog.Stop()
	synctest.Test(t, func(*testing.T) { r = s.simulate(seed, opts) })
	return r
}

func TestSeedsKeepEveryPromise(t *testing.T) {
	t.Parallel()
	messages.runSeeds(t, variety(faults, events,
		"a message expired", "a message replaced", "a message overflowed", "a message was dropped dead",
		"log: a message became a dead letter", "log: messages are missing for good",
		"log: the broker lost acknowledged messages, so they are sent again", "a node asks how far it got",
		"a sender that was held back is fetched", "log: a sender's messages wait in the stream, and other senders go on",
	))
}

// runSeeds also wants certain things met, so that no change makes the simulation toothless.
func (s simulation) runSeeds(t *testing.T, want []string) {
	t.Helper()
	first, count := setting(t, "EDGEPOST_SIM_FIRST", 1), setting(t, "EDGEPOST_SIM_SEEDS", s.usualSeeds())
	if count == 1 {
		for range replays {
			if r := s.run(t, first, options{tracing: true}); r.err() != nil {
				t.Fatalf("%s\nseed %d: %v", strings.Join(r.lines, "\n"), first, r.err())
			}
		}
		return
	}
	var (
		mu             sync.Mutex
		seen           = map[string]int{}
		next, failures atomic.Uint64
		workers        sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			t.Run("worker", func(t *testing.T) {
				for n := next.Add(1); n <= count && failures.Load() < maxFailures; n = next.Add(1) {
					r := s.run(t, first+n-1, options{})
					if err := r.err(); err != nil {
						failures.Add(1)
						t.Errorf("%v\nreplay: %s", err, s.replayCommand(first+n-1))
					}
					mu.Lock()
					for what, times := range r.seen {
						seen[what] += times
					}
					mu.Unlock()
				}
			})
		})
	}
	workers.Wait()
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%9d  %s", seen[what], what)
	}
	if count < s.seeds || t.Failed() {
		return
	}
	for _, what := range want {
		if seen[what] == 0 {
			t.Errorf("no seed met this: %s", what)
		}
	}
}

func variety(faults []fault, events []event, want ...string) []string {
	for _, f := range faults {
		want = append(want, string(f))
	}
	for _, e := range events {
		want = append(want, e.name)
	}
	return want
}
