package inbox

import (
	"encoding/binary"
	"time"

	"github.com/edgepost/edgepost/internal/record"
)

// A memo's name starts with its kind.
const (
	memoEvent    = "e"
	memoSpan     = "s"
	memoVersion  = "v"
	memoBusiness = "b"
)

// memo is one thing that a route remembers. An index by age finds the oldest.
// A memo that is used again is not moved in that index until it comes up for
// pruning, which saves two writes for each use.
type memo struct {
	// indexed is its time in the index, and touched that of its last use.
	indexed, touched time.Duration
	// place is the furthest message that it would take for a duplicate.
	place
	// n is a version, the last number of a span, or what event.go describes.
	n       uint64
	dropped bool
	// normalised is false for an inherited event ID; see inherit.go.
	normalised bool
	// fromZero says that version 0 of a key was applied.
	fromZero bool

	found, damaged bool
}

func decodeMemo(value []byte, damaged bool) memo {
	r := record.Read(value)
	m := memo{indexed: time.Duration(r.Int()), found: true}
	m.touched = m.indexed + time.Duration(r.Int())
	m.seq, m.time, m.n, m.dropped = r.Uint(), r.Int(), r.Uint(), r.Bool()
	if r.More() {
		m.normalised, m.fromZero = r.Bool(), r.Bool()
	}
	if damaged || r.Err() != nil {
		return memo{found: true, damaged: true}
	}
	return m
}

func (t *txn) recall(name string) memo {
	value, found, damaged := t.get(t.key(tagMemo, name))
	if !found {
		return memo{}
	}
	return decodeMemo(value, damaged)
}

func (r *route) ageKey(name string, at time.Duration) []byte {
	return append(r.key(tagAge, name[:1], uint64(at)), name[1:]...)
}

// remember stores m, which is new or came from recall, as used just now.
func (t *txn) remember(name string, m *memo) {
	m.touched = t.clock.Now()
	if !m.found {
		t.charge(name)
	}
	if !m.found || m.damaged {
		m.indexed = m.touched
		t.put(t.ageKey(name, m.indexed), nil)
	}
	m.found, m.damaged = true, false
	t.putMemo(name, *m)
}

func (t *txn) putMemo(name string, m memo) {
	w := make(record.Writer, 0, 40)
	w.Int(int64(m.indexed))
	w.Int(int64(m.touched - m.indexed))
	w.Uint(m.seq)
	w.Int(m.time)
	w.Uint(m.n)
	w.Bool(m.dropped)
	w.Bool(m.normalised)
	w.Bool(m.fromZero)
	t.put(t.key(tagMemo, name), w)
}

// memoCost covers a memo, its index entry and the engine's share.
func memoCost(name string) uint64 { return 2*uint64(len(name)) + 80 }

func (l *ledger) charge(name string) {
	l.memoBytes += memoCost(name)
	switch name[:1] {
	case memoEvent:
		l.eventBytes += memoCost(name)
	case memoSpan:
		l.spans++
	}
}

// erase deletes a memo that is stored. What it stood for is the caller's affair.
func (t *txn) erase(name string, m memo) {
	t.delete(t.key(tagMemo, name))
	t.delete(t.ageKey(name, m.indexed))
	less(&t.memoBytes, memoCost(name))
	switch name[:1] {
	case memoEvent:
		less(&t.eventBytes, memoCost(name))
	case memoSpan:
		less(&t.spans, 1)
	}
}

// forget erases a memo, and admits that the route's memory is no longer whole.
func (t *txn) forget(name string, m memo) {
	t.erase(name, m)
	if m.damaged {
		m.place = t.latest
		t.damaged++
	}
	if kind := name[:1]; kind == memoEvent || kind == memoSpan && !m.dropped {
		t.horizon = t.horizon.max(m.place)
	}
}

// prune looks at up to limit of the oldest memos of a kind, and forgets those
// last used before cutoff. It reports whether it found any to look at.
func (t *txn) prune(kind string, cutoff time.Duration, limit int) (looked bool) {
	if cutoff <= 0 {
		return false
	}
	// Most calls find nothing old enough, so they read one entry.
	prefix := t.key(tagAge, kind)
	parse := func(key []byte) (time.Duration, string) {
		if key = key[len(prefix):]; len(key) < 8 {
			return 0, kind // The key is damaged.
		}
		return time.Duration(binary.BigEndian.Uint64(key)), kind + string(key[8:])
	}
	e, ok := t.first(prefix)
	if !ok {
		return false
	}
	if oldest, _ := parse(e.Key); oldest >= cutoff {
		return false
	}
	for _, e := range t.scan(prefix, prefix, limit) {
		at, name := parse(e.Key)
		if at >= cutoff {
			break
		}
		t.delete(e.Key)
		switch m := t.recall(name); {
		case !m.found, !m.damaged && m.indexed != at: // Left behind by a damaged memo.
		case m.touched > at:
			m.indexed = m.touched
			t.put(t.ageKey(name, m.indexed), nil)
			t.putMemo(name, m)
		default:
			t.forget(name, m)
		}
	}
	return true
}

// tidy prunes a little faster than so many new messages can add. It rides on
// their transaction, so an idle route writes nothing.
func (t *txn) tidy(messages int) {
	now, limit := t.clock.Now(), 2*messages+64
	if t.eventBytes > 0 {
		t.prune(memoEvent, now-t.Retention, limit)
	}
	for range 2 { // The first round may only give second chances.
		if t.spans > t.maxSpans {
			t.prune(memoSpan, now, int(min(t.spans-t.maxSpans, uint64(limit))))
		}
	}
	if t.KeyRetention > 0 {
		t.prune(memoBusiness, now-t.KeyRetention, limit)
		if t.Versions != Strict { // It would wait for version 1 again.
			t.prune(memoVersion, now-t.KeyRetention, limit)
		}
	}
}

// once claims a business key, and reports whether it was free.
func (t *txn) once(key string) bool {
	name := memoBusiness + scoped("", key)
	m := t.recall(name)
	if m.found {
		return false
	}
	t.remember(name, &m)
	return true
}
