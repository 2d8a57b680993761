package inbox

import (
	"slices"

	"github.com/edgepost/edgepost/store"
)

// A route's log is the truth about its messages. Its ledger and indexes can be
// rebuilt from that after damage, or after a salvage that left some out.

// recount rebuilds a damaged ledger from the route's other records. Its
// totals start again, and it no longer vouches for its memory of the past.
func (t *txn) recount() {
	t.ledger = ledger{end: 1, cursor: 1, damaged: 1}
	for e, err := range t.log.Scan(1) {
		if t.check(err); err != nil {
			return
		}
		if t.stored() == 0 && t.end == 1 {
			t.cursor = e.Seq
		}
		t.end = e.Seq + 1
		t.messageBytes += messageCost(e.Value)
		if it, err := decodeItem(e.Seq, e.Value); err == nil && !e.Damaged && it.phase != fresh {
			t.cursor = e.Seq + 1
			t.count[it.phase]++
			t.lastBoot = max(t.lastBoot, it.boot)
		}
	}
	t.count[fresh] = t.end - t.cursor
	t.each(t.key(tagMemo, ""), func(e store.Entry) {
		if len(e.Key) > keyHead {
			t.charge(string(e.Key[keyHead:]))
		}
		if m := decodeMemo(e.Value, e.Damaged); !m.damaged {
			t.latest, t.lastClock = t.latest.max(m.place), max(t.lastClock, m.touched)
			if seq := highestSeq(e.Key, m); seq >= t.end && t.count[fresh] == 0 {
				t.cursor, t.end = seq+1, seq+1 // No new message may pass for that one.
			}
		}
	})
	t.each(t.key(tagRepeat, ""), func(e store.Entry) { t.repeatBytes += messageCost(e.Value) })
	t.horizon = t.latest
	t.inherit() // There is no telling which release wrote the records.
}

var indexTags = map[phase]byte{due: tagDue, untimed: tagUntimed, waiting: tagWaiting, leased: tagLeased, handed: tagHanded, dead: tagDead}

// sound reports whether the indexes have a whole entry for each message that
// is set aside, and the lines a mark for each head. It reads no message.
func (t *txn) sound() bool {
	sound := t.ledger == t.saved
	var heads, marks int
	for p, tag := range indexTags {
		var entries uint64
		t.each(t.key(tag, ""), func(e store.Entry) {
			var it item
			sound = sound && !e.Damaged && it.readStub(e.Value)
			if entries++; it.holds {
				heads++
			}
		})
		sound = sound && entries == t.count[p]
	}
	t.each(t.key(tagHold, ""), func(store.Entry) { marks++ })
	return sound && heads == marks
}

// reindex rebuilds the indexes and their counts. It needs memory for the
// number of each message that is set aside, which is a price worth paying once.
func (t *txn) reindex() {
	t.damaged++
	for _, tag := range []byte{tagDue, tagUntimed, tagWaiting, tagLeased, tagHanded, tagDead, tagExpired, tagHold, tagGap} {
		for more := true; more; {
			more = t.deleteSome(tag)
		}
	}
	var seqs []uint64
	t.count, t.messageBytes = [phases]uint64{fresh: t.end - t.cursor}, 0
	for e, err := range t.log.Scan(1) {
		t.check(err)
		if t.messageBytes += messageCost(e.Value); err == nil && e.Seq < t.cursor {
			seqs = append(seqs, e.Seq)
		}
	}
	var lines []string
	for _, seq := range seqs {
		it, wrecked := t.read(seq)
		if it == nil {
			return
		}
		if wrecked || it.phase == fresh {
			it.phase = due // Its turn sets a wreck aside.
		}
		t.count[it.phase]++
		it.index = t.indexKey(it)
		if t.move(it, it.phase); it.holds {
			t.put(t.key(tagHold, it.line), nil)
		} else if it.phase == waiting {
			lines = append(lines, it.line)
		}
	}
	slices.Sort(lines)
	for _, line := range slices.Compact(lines) {
		t.advance(line)
	}
}

// inUse reports whether a route with no name left has records under a number.
func (t *txn) inUse() bool {
	last, err := t.log.Last()
	t.check(err)
	return last > 0 || slices.ContainsFunc([]byte{tagMemo, tagPosition}, func(tag byte) bool {
		_, found := t.first(t.key(tag, ""))
		return found
	})
}
