package inbox

import (
	"encoding/binary"
	"time"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/record"
)

// A guard record's name starts with its kind, which is one stored letter.
const (
	kindEvent    = "e"
	kindRange    = "s"
	kindVersion  = "v"
	kindBusiness = "b"
)

// memory owns the records that a route's guards keep. It charges them to the
// quota, and indexes them by age. A record that is used again is not moved in
// that index until it comes up for pruning, which saves two writes for each use.
type memory struct {
	keys   *keyspace
	counts *memoryCounters
	totals *totals
	clock  *clock.Running
}

// memoryCounters is the memory's part of the stored counters.
type memoryCounters struct {
	// eventBytes is a part of bytes, and ranges counts the records of kindRange.
	bytes, eventBytes, ranges uint64
	// latest is the furthest message that was met, and horizon the furthest
	// that was forgotten.
	latest, horizon streamPos
	// forgetting is true until all records from before a rewind are deleted.
	forgetting bool
	// inherited is true if records from up to the running time inheritedAt may
	// have an earlier release's names; see catchUp.
	inherited   bool
	inheritedAt time.Duration
}

// guardRecord is one thing that a route remembers.
type guardRecord struct {
	// indexed is its time in the index by age, and touched that of its last use.
	indexed, touched time.Duration
	// pos is the furthest message that the record would take for a duplicate.
	pos streamPos
	// n is a version, the last number of a range, or what eventGuard describes.
	n uint64
	// dropped is true for a range of numbers that were given up, and not seen.
	dropped bool
	// normalised is false for an event ID that an earlier release stored.
	normalised bool
	// fromZero says that version 0 of a key was applied.
	fromZero bool
	// found and damaged tell how the lookup went, and are not stored.
	found, damaged bool
}

func decodeGuardRecord(value []byte, damaged bool) guardRecord {
	r := record.Read(value)
	rec := guardRecord{indexed: time.Duration(r.Int()), found: true}
	rec.touched = rec.indexed + time.Duration(r.Int())
	rec.pos, rec.n, rec.dropped = streamPos{r.Uint(), r.Int()}, r.Uint(), r.Bool()
	if r.More() {
		rec.normalised, rec.fromZero = r.Bool(), r.Bool()
	}
	if damaged || r.Err() != nil {
		return guardRecord{found: true, damaged: true}
	}
	return rec
}

// put writes a record as it is, with no change to its age or to the quota.
func (m *memory) put(name string, rec guardRecord) {
	w := make(record.Writer, 0, 40)
	w.Int(int64(rec.indexed))
	w.Int(int64(rec.touched - rec.indexed))
	w.Uint(rec.pos.seq)
	w.Int(rec.pos.time)
	w.Uint(rec.n)
	w.Bool(rec.dropped)
	w.Bool(rec.normalised)
	w.Bool(rec.fromZero)
	m.keys.put(m.keys.key(tagMemory, name), w)
}

// recall finds a record of any age, since pruning is lazy.
func (m *memory) recall(name string) guardRecord {
	value, found, damaged := m.keys.get(m.keys.key(tagMemory, name))
	if !found {
		return guardRecord{}
	}
	return decodeGuardRecord(value, damaged)
}

func (m *memory) ageKey(name string, at time.Duration) []byte {
	return append(m.keys.key(tagAge, name[:1], uint64(at)), name[1:]...)
}

// remember stores rec, which is new or came from recall, as used just now.
func (m *memory) remember(name string, rec *guardRecord) {
	rec.touched = m.clock.Now()
	if !rec.found {
		m.counts.charge(name)
	}
	if !rec.found || rec.damaged {
		rec.indexed = rec.touched
		m.keys.put(m.ageKey(name, rec.indexed), nil)
	}
	rec.found, rec.damaged = true, false
	m.put(name, *rec)
}

// recordCost covers a guard record, its index entry and the engine's share.
func recordCost(name string) uint64 { return 2*uint64(len(name)) + 80 }

func (c *memoryCounters) charge(name string) {
	c.bytes += recordCost(name)
	switch name[:1] {
	case kindEvent:
		c.eventBytes += recordCost(name)
	case kindRange:
		c.ranges++
	}
}

// erase deletes a stored record whose content the caller keeps in another.
func (m *memory) erase(name string, rec guardRecord) {
	m.keys.delete(m.keys.key(tagMemory, name))
	m.keys.delete(m.ageKey(name, rec.indexed))
	subtract(&m.counts.bytes, recordCost(name))
	switch name[:1] {
	case kindEvent:
		subtract(&m.counts.eventBytes, recordCost(name))
	case kindRange:
		subtract(&m.counts.ranges, 1)
	}
}

// forget erases a record for good, and moves the horizon past its messages.
func (m *memory) forget(name string, rec guardRecord) {
	m.erase(name, rec)
	if rec.damaged {
		rec.pos = m.counts.latest
		m.totals.damaged++
	}
	if kind := name[:1]; kind == kindEvent || kind == kindRange && !rec.dropped {
		m.counts.horizon = m.counts.horizon.max(rec.pos)
	}
}

// prune looks at up to limit of the oldest records of a kind, and forgets those
// last used before cutoff. It reports whether it found any to look at.
func (m *memory) prune(kind string, cutoff time.Duration, limit int) (looked bool) {
	if cutoff <= 0 {
		return false
	}
	prefix := m.keys.key(tagAge, kind)
	parse := func(key []byte) (time.Duration, string) {
		if len(key) < len(prefix)+8 {
			return 0, kind // The key is damaged.
		}
		return time.Duration(binary.BigEndian.Uint64(key[len(prefix):])), kind + string(key[len(prefix)+8:])
	}
	// Most calls find nothing old enough, so they read one entry.
	e, ok := m.keys.first(prefix)
	if oldest, _ := parse(e.Key); !ok || oldest >= cutoff {
		return false
	}
	for _, e := range m.keys.scan(prefix, limit) {
		at, name := parse(e.Key)
		if at >= cutoff {
			break
		}
		m.keys.delete(e.Key)
		switch rec := m.recall(name); {
		case !rec.found, !rec.damaged && rec.indexed != at: // A damaged record left this entry behind.
		case rec.touched > at:
			rec.indexed = rec.touched
			m.keys.put(m.ageKey(name, rec.indexed), nil)
			m.put(name, rec)
		default:
			m.forget(name, rec)
		}
	}
	return true
}

// wipeSome takes a bounded step of deleting all records, if a rewind asked for that.
func (m *memory) wipeSome() {
	if !m.counts.forgetting {
		return
	}
	for _, tag := range []byte{tagMemory, tagAge, tagSender} {
		if m.keys.deleteSome(tag) {
			return
		}
	}
	*m.counts = memoryCounters{inheritedAt: m.counts.inheritedAt}
}
