package inbox

import (
	"encoding/binary"
	"math"
	"strings"
)

// An event's memo holds in n the Seq of its first message, or 0 once that is
// known to be applied. To apply a message sets a bit in a memo that it shares
// with its neighbours, since the events' own memos lie on a page each. So an
// event whose message was dropped, or lost to damage, is never taken for one
// that was applied.

const (
	// unknownSeq stands for a first message whose Seq was lost to damage.
	unknownSeq = math.MaxUint64

	// appliedMemo starts the name of a memo that has a bit in n for each of
	// appliedBits messages. It ages with the events that it tells of.
	appliedMemo = memoEvent + "a"
	appliedBits = 64
)

// eventName names the memo of an item's event.
func (r *route) eventName(it *item) string {
	id := plainUUID(it.ID)
	if it.origin != "" {
		return memoEvent + string(fromCloudEvent) + scoped(r.scope(it), scoped(it.origin, id))
	}
	return memoEvent + string(it.source) + scoped(r.scope(it), id)
}

// recallEvent returns the memo of an item's event, and the name that it is
// stored under.
func (t *txn) recallEvent(it *item) (string, memo) {
	name := t.eventName(it)
	m := t.recall(name)
	if m.found || !t.inherited || t.clock.Now()-t.inheritedAt > t.Retention {
		return name, m
	}
	for _, id := range it.idSpelling.all(it.ID) {
		former := memoEvent + string(it.source) + scoped(t.scope(it), id)
		if former == name {
			continue
		}
		if old := t.recall(former); old.found && !old.normalised {
			return former, old
		}
	}
	return name, m
}

// noteEvent remembers the event of a message that is to be stored as seq. It
// returns what was known of the event before.
func (t *txn) noteEvent(it *item, seq uint64) (earlier memo) {
	name, m := t.recallEvent(it)
	if m.n != 0 && t.wasApplied(m.n) {
		m.n = 0 // A repeat may make this memo outlast the bit.
	}
	earlier = m
	switch own := t.eventName(it); {
	case m.damaged:
		m.n, earlier.n = unknownSeq, unknownSeq
	case !m.found && it.source == fromUser:
		m.n = seq
	case name != own && m.n == 0:
		// An inherited memo may stand for other events too, so it is left to age.
		name, m = own, memo{place: m.place}
	}
	m.place, m.normalised = m.max(it.place()), m.normalised || !m.found
	t.remember(name, &m)
	return earlier
}

// noteApplied makes later repeats of an item's event count as done.
func (t *txn) noteApplied(it *item) {
	if it.source != fromUser {
		return
	}
	name, bit := appliedBit(it.Seq)
	m := t.recall(name)
	m.n |= bit
	t.remember(name, &m)
}

func (t *txn) wasApplied(seq uint64) bool {
	name, bit := appliedBit(seq)
	return t.recall(name).n&bit != 0
}

func appliedBit(seq uint64) (name string, bit uint64) {
	return string(binary.BigEndian.AppendUint64([]byte(appliedMemo), seq/appliedBits)), 1 << (seq % appliedBits)
}

// highestSeq returns the highest Seq that the memo under key tells of, or 0.
func highestSeq(key []byte, m memo) uint64 {
	switch name := string(key[min(keyHead, len(key)):]); {
	case strings.HasPrefix(name, appliedMemo):
		return fromEnd(key, 0)*appliedBits + appliedBits - 1
	case strings.HasPrefix(name, memoEvent) && m.n != unknownSeq:
		return m.n
	}
	return 0
}
