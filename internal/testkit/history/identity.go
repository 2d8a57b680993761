package history

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/internal/ids"
)

// checkIdentity requires one ID for each message and one message for each ID,
// and that nothing which arrived was told of as dropped.
func (c *checker) checkIdentity() {
	owner, idOf := map[ids.ID]*fact{}, map[*fact]ids.ID{}
	pair := func(f *fact, text string) {
		id, ok := ids.Parse(text)
		had, known := idOf[f]
		switch other := owner[id]; {
		case text == "":
		case !ok:
			c.fault(ErrIdentity, "%s has the malformed ID %q", f.Name, text)
		case other != nil && other != f:
			c.fault(ErrIdentity, "%s and %s share the ID %v", other.Name, f.Name, id)
		case known && had != id:
			c.fault(ErrIdentity, "%s has the IDs %v and %v", f.Name, had, id)
		default:
			owner[id], idOf[f] = f, id
		}
	}
	for i := range c.facts {
		// The ID of a write that was rolled back is given out again.
		if f := &c.facts[i]; f.committed() {
			pair(f, f.ID)
		}
	}
	var tellers []Arrival
	for _, stream := range slices.Sorted(maps.Keys(c.history.Streams)) {
		for _, a := range c.history.Streams[stream] {
			if f := c.byName[a.Name]; f != nil && f.arrived {
				pair(f, a.ID)
			}
			if a.Dropped != "" && a.ID != "" {
				tellers = append(tellers, a)
			}
		}
	}
	for _, a := range tellers {
		dropped, ok := toldDropped(a, uint64(len(c.facts)))
		if !ok {
			c.fault(ErrDrops, "%s (ID %s) tells of the drops %q, which cannot be", a.Name, a.ID, a.Dropped)
		}
		for _, id := range dropped {
			if f := owner[id]; f != nil && !f.Withheld && (f.arrived || !f.Droppable) {
				c.fault(ErrDrops, "%s tells that %s (ID %v) was dropped, and it was not", a.Name, f.Name, id)
			}
		}
	}
}

// toldDropped spells out the Dropped header, whose runs are at most limit long.
func toldDropped(a Arrival, limit uint64) (dropped []ids.ID, ok bool) {
	for i, run := range strings.Split(a.Dropped, ",") {
		end, count, _ := strings.Cut(run, ":")
		if i == 0 {
			end, count = a.ID, run
		}
		last, ok := ids.Parse(end)
		if i == 0 {
			last.N--
		}
		n, err := strconv.ParseUint(count, 10, 64)
		if !ok || err != nil || n > min(last.N, limit) {
			return nil, false
		}
		for back := range n {
			dropped = append(dropped, ids.ID{Series: last.Series, N: last.N - back})
		}
	}
	return dropped, true
}
