package history

import (
	"cmp"
	"slices"
)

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
