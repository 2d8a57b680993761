package outbox

import (
	"math"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// budgetInterval is how often a node with a budget reads the link's byte count.
const budgetInterval = 5 * time.Second

// budget counts the link's traffic against Config.Budget, across restarts.
type budget struct {
	cfg   *Config
	clock *clocks
	link  transport.Link // nil if there is none

	mu     sync.Mutex
	period int64         // the day or month that is being counted, by the wall clock
	since  time.Duration // the running time at which used was zero
	used   int64
	saved  int64  // used, as the store has it
	seen   uint64 // the link's count when used was brought up to date
}

// count returns the bytes that the link has carried in this period, and how
// many of them the store does not know of. Both are zero without a budget.
//
// A period ends when the date moves on to a later one, or when the node has
// run for a whole one. So a clock that is reset at each boot earns no new
// budget, and one that is stuck or jumps back stalls nothing.
func (b *budget) count() (used, unsaved int64) {
	if b.cfg.Budget == 0 {
		return 0, 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.link != nil {
		carried := b.link.State().Bytes
		b.used += int64(less(carried, b.seen))
		b.seen = carried
	}

	date := time.UnixMilli(b.clock.read().Date).UTC()
	period, length := int64(date.Year())*12+int64(date.Month()), 31*24*time.Hour
	if b.cfg.BudgetPeriod == Day {
		period, length = date.Unix()/(24*60*60), 24*time.Hour
	}
	if date.Year() < 2025 { // the clock was never set
		period = b.period
	}
	if now := b.clock.now(); period > b.period && b.period != 0 || now-b.since >= length {
		b.used, b.saved, b.since = 0, 0, now
	}
	b.period = period
	return b.used, b.used - b.saved
}

// left returns the bytes that lanes which are not urgent may still send.
func (b *budget) left() int64 {
	if b.cfg.Budget == 0 {
		return math.MaxInt64
	}
	used, _ := b.count()
	return b.cfg.Budget - used
}

// needsSaving reports whether a crash would forget enough traffic to matter.
func (b *budget) needsSaving() bool {
	_, unsaved := b.count()
	return unsaved > max(16<<10, b.cfg.Budget/100)
}

// due returns when to count again, since the link signals no inbound traffic.
func (b *budget) due() time.Duration {
	if b.cfg.Budget == 0 {
		return never
	}
	return b.clock.now() + budgetInterval
}

func (b *budget) save(keys store.Keys) error {
	if b.cfg.Budget == 0 {
		return nil
	}
	b.count()
	var w record.Writer
	b.mu.Lock()
	w.Int(b.period)
	w.Int(int64(b.since))
	w.Int(b.used)
	b.saved = b.used
	b.mu.Unlock()
	return keys.Put(kindKey(budgetKeys), w)
}

func (b *budget) load(keys store.Keys) error {
	rec, err := optional(keys, kindKey(budgetKeys))
	r := record.Read(rec)
	b.period, b.since, b.used = r.Int(), time.Duration(r.Int()), r.Int()
	b.saved = b.used
	return err
}
