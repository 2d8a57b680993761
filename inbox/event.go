package inbox

import "math"

// An event's memo holds in n the Seq of its first message until that is
// applied, and then 0. So an event whose message was dropped, or lost to
// damage, is never taken for one that was applied.

// unknownSeq stands for a first message whose Seq was lost to damage.
const unknownSeq = math.MaxUint64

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
	if name, m := t.recallEvent(it); m.n != 0 {
		m.n = 0
		t.putMemo(name, m)
	}
}
