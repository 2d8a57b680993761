package history

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// maxShown is how many faults of one kind are spelt out.
const maxShown = 5

// Check returns nil if h keeps every promise, and otherwise says what broke.
func Check(h History) error {
	c := &checker{history: h, byName: make(map[string]*fact, len(h.Writes)), found: map[error]int{}}
	c.readWrites()
	c.checkState()
	c.checkStreams()
	c.checkIdentity()
	c.checkReceivers()
	c.checkAbsences()
	for _, kind := range c.kinds {
		if more := c.found[kind] - maxShown; more > 0 {
			c.faults = append(c.faults, fmt.Errorf("%w: and %d more", kind, more))
		}
	}
	return errors.Join(c.faults...)
}

// A checker gathers the faults of one history. It counts them by kind, in found.
type checker struct {
	history History
	facts   []fact
	byName  map[string]*fact

	faults []error
	kinds  []error
	found  map[error]int
}

// fact is a write, with what became of it.
type fact struct {
	*Write
	made    int // its position in Writes, from 1
	row     int // its position in State, from 1, or 0
	arrived bool
	applied bool
}

func (f *fact) committed() bool { return f.Outcome == Acknowledged || f.row > 0 }

// undone reports whether the write is known not to have committed.
func (f *fact) undone() bool {
	return f.Outcome == RolledBack || f.Outcome == InDoubt && !f.Stateless && f.row == 0
}

func (c *checker) fault(kind error, format string, args ...any) {
	c.found[kind]++
	if c.found[kind] == 1 {
		c.kinds = append(c.kinds, kind)
	}
	if c.found[kind] <= maxShown {
		c.faults = append(c.faults, fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...)))
	}
}

func (c *checker) readWrites() {
	if len(c.history.Writes) == 0 {
		c.fault(ErrIncoherent, "it has no writes")
	}
	c.facts = make([]fact, len(c.history.Writes))
	for i := range c.history.Writes {
		w := &c.history.Writes[i]
		if c.byName[w.Name] != nil {
			c.fault(ErrIncoherent, "two writes are named %q", w.Name)
		}
		if _, known := c.history.Receivers[w.To]; w.To != "" && !known {
			c.fault(ErrIncoherent, "%s is for receiver %q, which is not listed", w.Name, w.To)
		}
		c.facts[i] = fact{Write: w, made: i + 1}
		c.byName[w.Name] = &c.facts[i]
	}
}

func (c *checker) checkState() {
	for i, name := range c.history.State {
		switch f := c.byName[name]; {
		case f == nil:
			c.fault(ErrState, "no writer made the state row %q", name)
		case f.row > 0:
			c.fault(ErrState, "%s has two state rows", name)
		case f.Outcome == RolledBack:
			c.fault(ErrState, "%s was rolled back, and has a state row", name)
		default:
			f.row = i + 1
		}
	}
	for _, f := range c.facts {
		if f.Outcome == Acknowledged && !f.Stateless && f.row == 0 {
			c.fault(ErrState, "%s was acknowledged, and has no state row", f.Name)
		}
	}
}

// genuine returns the write that a name in a stream or an effect stands for.
func (c *checker) genuine(name, where string) *fact {
	switch f := c.byName[name]; {
	case f == nil:
		c.fault(ErrPhantom, "%s has %q, which no writer made", where, name)
	case f.Outcome == RolledBack:
		c.fault(ErrPhantom, "%s has %s, which was rolled back", where, name)
	case f.undone():
		c.fault(ErrState, "%s has %s, which has no state row", where, name)
	default:
		return f
	}
	return nil
}

func (c *checker) checkStreams() {
	for _, stream := range slices.Sorted(maps.Keys(c.history.Streams)) {
		where := "stream " + stream
		var firsts []*fact
		for _, a := range c.history.Streams[stream] {
			if f := c.genuine(a.Name, where); f != nil && !f.arrived {
				f.arrived = true
				firsts = append(firsts, f)
			}
		}
		c.checkOrder(firsts, where)
	}
}

func (c *checker) checkReceivers() {
	due := map[string][]*fact{}
	for i := range c.facts {
		if f := &c.facts[i]; f.arrived {
			due[f.To] = append(due[f.To], f)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.history.Receivers)) {
		r, where := c.history.Receivers[name], "receiver "+name
		settled := make(map[string]bool, len(r.Effects))
		var firsts []*fact
		for _, effect := range r.Effects {
			switch f := c.genuine(effect, where); {
			case f == nil:
			case f.To != "" && f.To != name:
				c.fault(ErrPhantom, "%s applied %s, which is for %s", where, effect, f.To)
			case settled[effect]:
				c.fault(ErrRepeated, "%s applied %s again", where, effect)
			default:
				settled[effect], f.applied = true, true
				firsts = append(firsts, f)
			}
		}
		if r.InOrder {
			c.checkOrder(firsts, where)
		}
		for _, dead := range r.Dead {
			if c.genuine(dead, where) != nil && settled[dead] {
				c.fault(ErrRepeated, "%s has a dead letter for %s, which it had settled", where, dead)
			}
			settled[dead] = true
		}
		for _, f := range slices.Concat(due[""], due[name]) {
			if !settled[f.Name] {
				c.fault(ErrUnapplied, "%s never applied %s", where, f.Name)
			}
		}
	}
}

// checkAbsences accounts for each committed message that no stream has.
func (c *checker) checkAbsences() {
	// A stateless write in doubt leaves no sign of whether it was dropped.
	absent, perhaps := map[Lane]uint64{}, map[Lane]uint64{}
	var lanes []Lane
	for _, f := range c.facts {
		switch {
		case f.arrived || f.undone() || f.Withheld:
		case f.applied:
			c.fault(ErrLost, "%s was applied, and no stream has it", f.Name)
		case f.Droppable && f.committed():
			absent[f.Lane]++
			lanes = append(lanes, f.Lane)
		case f.Droppable:
			perhaps[f.Lane]++
		case f.committed():
			c.fault(ErrLost, "no stream has %s (ID %q)", f.Name, f.ID)
		}
	}
	for _, lane := range sortedLanes(slices.AppendSeq(lanes, maps.Keys(c.history.Dropped))) {
		if n := c.history.Dropped[lane]; n < absent[lane] || n > absent[lane]+perhaps[lane] {
			c.fault(ErrDrops, "lane %v counts %d drops, and %d of its droppable messages are absent", lane, n, absent[lane])
		}
	}
}

// queue names a set of messages that keep their order among themselves.
type queue struct {
	lane        Lane
	key, writer string
}

// checkOrder holds first arrivals, or effects, to the order of the state rows
// and to that of each writer.
func (c *checker) checkOrder(firsts []*fact, where string) {
	latest := map[queue]*fact{}
	follow := func(q queue, f *fact, rank func(*fact) int) bool {
		if ahead := latest[q]; ahead != nil && rank(ahead) > rank(f) {
			c.fault(ErrOrder, "%s has %s before %s, in lane %v", where, ahead.Name, f.Name, f.Lane)
			return false
		}
		latest[q] = f
		return true
	}
	within := func(q queue, f *fact, rank func(*fact) int) bool {
		byKey := queue{q.lane, f.Key, q.writer}
		return (f.Parked || follow(q, f, rank)) && (f.Key == "" || follow(byKey, f, rank))
	}
	for _, f := range firsts {
		if f.Late || f.row > 0 && !within(queue{lane: f.Lane}, f, func(f *fact) int { return f.row }) {
			continue
		}
		if f.Writer != "" && f.Outcome == Acknowledged {
			within(queue{lane: f.Lane, writer: f.Writer}, f, func(f *fact) int { return f.made })
		}
	}
}

func sortedLanes(lanes []Lane) []Lane {
	slices.SortFunc(lanes, func(a, b Lane) int {
		return cmp.Or(cmp.Compare(a.Sender, b.Sender), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(lanes)
}
