package inbox

import (
	"encoding/binary"
	"math"
	"strings"
)

const (
	// unknownSeq stands for a first message whose Seq was lost to damage.
	unknownSeq = math.MaxUint64

	// appliedPrefix starts the name of a record that has a bit in n for each of
	// appliedBits messages. It ages with the events that it tells of.
	appliedPrefix = kindEvent + "a"
	appliedBits   = 64
)

// eventGuard remembers event IDs, with a record for each.
//
// An event's record holds in n the Seq of its first message, or 0 once that is
// known to be applied. So an event whose message was dropped, or lost to damage,
// is never taken for one that was applied. To apply a message only sets a bit in
// a record shared with its neighbours, since each event's record lies on its own page.
type eventGuard struct {
	route  *route
	memory *memory
}

// name names the record of an item's event.
func (g *eventGuard) name(it *item) string {
	id := plainUUID(it.msg.ID)
	if it.ident.origin != "" {
		return kindEvent + string(fromCloudEvent) + scoped(g.route.scope(it), scoped(it.ident.origin, id))
	}
	return eventName(it.ident.source, g.route.scope(it), id)
}

func eventName(source byte, scope, id string) string {
	return kindEvent + string(source) + scoped(scope, id)
}

// recall returns the record of an item's event, and the name that it is stored
// under. That differs from the item's own name only in an inherited route.
func (g *eventGuard) recall(it *item) (string, guardRecord) {
	name, counts := g.name(it), g.memory.counts
	rec := g.memory.recall(name)
	if rec.found || !counts.inherited || g.route.now()-counts.inheritedAt > g.route.cfg.Retention {
		return name, rec
	}
	for _, id := range it.ident.idSpelling.all(it.msg.ID) {
		former := eventName(it.ident.source, g.route.scope(it), id)
		if former == name {
			continue
		}
		if old := g.memory.recall(former); old.found && !old.normalised {
			return former, old
		}
	}
	return name, rec
}

func (g *eventGuard) has(it *item) bool {
	_, rec := g.recall(it)
	return rec.found
}

// see remembers the event of a message that is to be stored as seq. If the event
// was known, first is the Seq of its first message, or 0 if that was applied.
func (g *eventGuard) see(it *item, seq uint64) (first uint64, known bool) {
	name, rec := g.recall(it)
	if rec.n != 0 && g.wasApplied(rec.n) {
		rec.n = 0 // A repeat may make this record outlast the bit.
	}
	first, known = rec.n, rec.found
	switch own := g.name(it); {
	case rec.damaged:
		rec.n, first = unknownSeq, unknownSeq
	case !known && it.ident.source == fromUser:
		rec.n = seq
	case name != own && rec.n == 0:
		// An inherited record may stand for other events too, so it is left to age.
		name, rec = own, guardRecord{pos: rec.pos}
	}
	rec.pos, rec.normalised = rec.pos.max(it.pos()), rec.normalised || !rec.found
	g.memory.remember(name, &rec)
	return first, known
}

// noteApplied makes later repeats of an item's event count as done.
func (g *eventGuard) noteApplied(it *item) {
	if it.ident.source != fromUser {
		return
	}
	name, bit := appliedBit(it.msg.Seq)
	rec := g.memory.recall(name)
	rec.n |= bit
	g.memory.remember(name, &rec)
}

// noteUnapplied points an inherited record at its stored message. It runs before
// the route is registered, so it cannot know whether the route is global.
func (g *eventGuard) noteUnapplied(it *item) {
	for _, scope := range []string{it.msg.Sender, ""} {
		name := eventName(it.ident.source, scope, it.msg.ID)
		if rec := g.memory.recall(name); rec.found && !rec.damaged && !rec.normalised {
			rec.n = it.msg.Seq
			g.memory.put(name, rec)
			return
		}
	}
}

func (g *eventGuard) wasApplied(seq uint64) bool {
	name, bit := appliedBit(seq)
	return g.memory.recall(name).n&bit != 0
}

func appliedBit(seq uint64) (name string, bit uint64) {
	return string(binary.BigEndian.AppendUint64([]byte(appliedPrefix), seq/appliedBits)), 1 << (seq % appliedBits)
}

// highestSeq returns the highest Seq that the record under key tells of, or 0.
func highestSeq(key []byte, rec guardRecord) uint64 {
	switch name := string(key[min(keyHead, len(key)):]); {
	case strings.HasPrefix(name, appliedPrefix):
		return fromEnd(key, 0)*appliedBits + appliedBits - 1
	case strings.HasPrefix(name, kindEvent) && rec.n != unknownSeq:
		return rec.n
	}
	return 0
}
