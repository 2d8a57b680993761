package inbox

import (
	"fmt"
	"math"
	"slices"

	"github.com/edgepost/edgepost/internal/ids"
)

// versioned reports whether the guard by key and version applies to an item.
func (r *route) versioned(it *item) bool {
	return r.Versions != IgnoreVersions && it.Key != "" && (it.Version > 0 || it.versionZero)
}

// aggregate names what an item's version is a version of.
func (t *txn) aggregate(it *item) string {
	if it.aggregate == "" {
		it.aggregate = t.findAggregate(it)
	}
	return it.aggregate
}

// findAggregate keeps an inherited key under the spelling that its last version
// or its line is stored under.
func (t *txn) findAggregate(it *item) string {
	own := scoped(t.scope(it), plainUUID(it.Key))
	if !t.inherited {
		return own
	}
	var names []string
	for _, key := range it.keySpelling.all(it.Key) {
		names = append(names, scoped(t.scope(it), key))
	}
	switch {
	case len(names) == 1:
		return own
	case it.phase != fresh && slices.Contains(names, it.line):
		return it.line
	}
	for _, name := range names {
		if t.Versions != IgnoreVersions && t.recall(memoVersion+name).found || t.held(name) || t.count[waiting] > 0 && t.has(t.key(tagGap, name)) {
			return name
		}
	}
	return own
}

// keyOf returns the spelling of an item's key that names its line.
func (r *route) keyOf(it *item) string {
	if written := it.keySpelling.written; written != "" && scoped(r.scope(it), written) == it.line {
		return written
	}
	if it.keySpelling.integer && scoped(r.scope(it), it.Key+".0") == it.line {
		return it.Key + ".0"
	}
	return it.Key
}

func (t *txn) lastVersion(it *item) memo { return t.recall(memoVersion + t.aggregate(it)) }

// covers reports whether version is not above the last one, which m holds.
// Where that is lost to damage, the next version takes its place.
func (m memo) covers(version uint64) bool { return m.found && !m.damaged && version <= m.n }

// stale reports whether an item's version is not above the last one. A version 0
// that came through an outbox is stale only behind a higher one, since programs
// also pass 0 there for messages that have no version.
func (r *route) stale(it *item, last memo) bool {
	if last.found && last.n == 0 && it.Version == 0 && r.KeyVersion == nil {
		if _, viaOutbox := ids.Parse(it.MessageID); viaOutbox {
			return false
		}
	}
	return last.covers(it.Version)
}

func (r *route) early(version uint64, last memo) bool {
	return r.Versions == Strict && !last.damaged && version > last.n && version-last.n > 1
}

// raiseVersion makes version the last one applied for an aggregate, unless a
// later one was.
func (t *txn) raiseVersion(aggregate string, version uint64) {
	if m := t.recall(memoVersion + aggregate); !m.covers(version) {
		m.n, m.fromZero = version, m.fromZero || version == 0
		t.remember(memoVersion+aggregate, &m)
	}
}

// passVersions makes a strict route go on after version through, and remembers
// which versions it has thereby not applied.
func (t *txn) passVersions(aggregate string, through uint64) {
	last := t.recall(memoVersion + aggregate)
	if last.covers(through) {
		return
	}
	if through > 0 && through < math.MaxUint64 {
		passed := t.passedVersions(aggregate)
		passed.drop(last.n+1, through)
		passed.flush()
	}
	last.n = through
	t.remember(memoVersion+aggregate, &last)
}

// passedVersions holds them as the dropped numbers of a series, under a sender
// that no subject can name.
func (t *txn) passedVersions(aggregate string) *series {
	return t.series(scoped(" ", aggregate), &SenderStatus{})
}

// skipStale ends a message whose version is not above the last one.
func (t *txn) skipStale(it *item, last memo) {
	passed := t.Versions == Strict
	if passed && it.Version == 0 {
		passed = !last.fromZero
	} else if passed {
		passed = t.passedVersions(t.aggregate(it)).floor(it.Version).n >= it.Version
	}
	if !passed {
		t.finish(it, true)
		return
	}
	t.remove(it)
	t.release(it)
	t.duplicates++
	cause := fmt.Errorf("the route had passed over version %d of key %.200q before this message came", it.Version, it.Key)
	t.warnings.passedOver.Do(func() {
		t.cfg.Logger.Warn("a version came too late, and is skipped", "route", t.Name, "error", cause)
	})
	t.giveReceipts(it, Dead, cause)
	t.reportSettlement(it, Settlement{Outcome: Done, Skipped: true})
}
