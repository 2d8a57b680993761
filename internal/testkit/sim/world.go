// Package sim runs real nodes against a simulated store, link and broker, in
// a [testing/synctest] bubble, with faults that a seed picks. It judges each
// run with package history, and then checks that all drains, that the figures
// are right, and that an idle node commits nothing.
//
//	EDGEPOST_SIM_SEEDS=100000 go test ./internal/testkit/sim -run Seeds -timeout 0
//	EDGEPOST_SIM_FIRST=42 EDGEPOST_SIM_SEEDS=1 go test ./internal/testkit/sim -run SeedsKeep
//
// A seed fixes the settings, the events, the faults, the jitter of backoffs and
// the order in which calls pass the seams. So it gives the same run each time,
// except for the random parts of message IDs. It does not fix how goroutines
// race between two seams, which makes a few seeds in a thousand part ways with
// themselves, though they meet the same events. A single seed is therefore run
// until it fails, up to a limit, and the trace of the run that failed is
// printed.
//
// [simulateShadows] runs a hub and its nodes with shadows on the same parts, and
// judges them by a model of plain maps. Its seeds vary more often, since a hub's
// goroutines for two nodes cannot be told apart at a seam.
//
// A bubble has one clock, so only the broker's can jump by itself. A node
// meets stalls, and time that passes while it is off.
package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// world is one run.
type world struct {
	scheduler scheduler
	options   options
	plan      plan
	// script picks the events, and dice all else. Where two runs of a seed
	// part ways, they still meet the same events.
	script, dice *rand.Rand
	began        time.Time

	broker             broker
	senders, receivers []*machine
	goroutines         sync.WaitGroup
	calm               bool // nothing goes wrong any more
	// unnoticed says that a stream lost what it had synced, with no break in
	// the connection. A sender with no history need not look for that.
	unnoticed bool

	record record
	fleet  *fleet // nil unless the run is one of shadows
}

// options are what a test asks of a run.
type options struct {
	// tracing keeps a line for each thing that happens.
	tracing bool
	// sabotage gives a process faulty wrappers of its store and its link.
	sabotage func(*process) (store.DB[*tx], transport.Link)
}

// simulate runs a seed to its end. It must be called in a bubble.
func simulate(seed uint64, opts options) *record {
	script := scriptOf(seed)
	w := newWorld(newPlan(script), script, opts)
	w.play(events)
	return w.finish()
}

func scriptOf(seed uint64) *rand.Rand {
	time.Sleep(time.Duration(seed % uint64(time.Second))) // so that its jitter is its own
	return rand.New(rand.NewPCG(seed, 1))
}

// play lets events happen, with a few calls between them.
func (w *world) play(events []event) {
	for range w.plan.events {
		w.happen(events)
		for range w.script.IntN(w.plan.pace) {
			if !w.step() {
				break
			}
		}
	}
}

func emptyWorld(p plan, script *rand.Rand, opts options) *world {
	w := &world{options: opts, plan: p, script: script, dice: rand.New(rand.NewPCG(script.Uint64(), 2)), began: time.Now()}
	w.scheduler.bell = make(chan struct{}, 1)
	w.record.byName, w.record.seen = map[string]*message{}, map[string]int{}
	w.trace("%+v", w.plan)
	return w
}

func newWorld(p plan, script *rand.Rand, opts options) *world {
	w := emptyWorld(p, script, opts)
	for i := range w.plan.senders {
		w.senders = append(w.senders, &machine{world: w, name: fmt.Sprint("n", i), disk: newDisk()})
	}
	for _, name := range []string{"a", "b"}[:w.plan.streams] {
		w.broker.streams = append(w.broker.streams, &stream{name: name, created: w.broker.now()})
		w.receivers = append(w.receivers, &machine{world: w, name: "hub-" + name, reads: name, disk: newDisk()})
	}
	for _, m := range w.machines() {
		m.boot()
	}
	return w
}

// finish judges the run, and ends its processes.
func (w *world) finish() *record {
	w.conclude()
	return w.end()
}

func (w *world) end() *record {
	for _, m := range w.machines() {
		if m.up != nil {
			m.up.kill()
		}
	}
	w.goroutines.Wait()
	return &w.record
}

func (w *world) machines() []*machine { return slices.Concat(w.senders, w.receivers) }

// step lets one call go on, and reports false if none can.
func (w *world) step() bool {
	calls := w.scheduler.runnable()
	if len(calls) == 0 {
		return false
	}
	// Favouring the newest lets one goroutine get far ahead of another.
	next := calls[min(len(calls)-1, w.pick(2*len(calls)))]
	w.trace("%v", next)
	w.scheduler.release(func(c *call) bool { return c == next })
	return true
}

// tend finds the processes that have exited.
func (w *world) tend() {
	w.scheduler.runnable()
	for _, m := range w.machines() {
		if m.up != nil {
			m.up.reap()
		}
	}
}

// maxSteps is far more than any run needs to come to rest.
const maxSteps = 50_000

// pass lets d go by, with every call served at once.
func (w *world) pass(d time.Duration) {
	end := time.Now().Add(d)
	for steps := 0; w.record.err() == nil; steps++ {
		switch {
		case steps > maxSteps:
			w.failf("the nodes never come to rest: %v", w.scheduler.runnable())
		case w.step():
		case time.Now().Before(end):
			w.scheduler.doze(end)
		default:
			return
		}
	}
}

// directly runs the world's own calls while all else is still.
func (w *world) directly(fn func() error) {
	w.scheduler.runnable()
	w.scheduler.direct.Store(true)
	err := fn()
	w.scheduler.direct.Store(false)
	if err != nil {
		w.failf("%w", err)
	}
}

func (w *world) pick(n int) int {
	defer w.scheduler.touched()
	return w.dice.IntN(n)
}

func (w *world) strikes(f fault) bool {
	odds := w.plan.odds[f]
	if w.calm || w.scheduler.direct.Load() || odds == 0 || w.pick(odds) > 0 {
		return false
	}
	w.saw(string(f))
	return true
}
