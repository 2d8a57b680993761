package inbox

import (
	"math"
	"slices"

	"github.com/edgepost/edgepost/internal/ids"
)

// versionGuard remembers the last version of each aggregate, which is a key
// within its sender. On a strict route it also remembers the versions that were
// passed over. It only reads the log.
type versionGuard struct {
	route  *route
	memory *memory
	log    *messageLog
}

func (g *versionGuard) applies(it *item) bool {
	return g.route.cfg.Versions != IgnoreVersions && it.msg.Key != "" && (it.msg.Version > 0 || it.ident.versionZero)
}

// aggregate names what an item's version is a version of.
func (g *versionGuard) aggregate(it *item) string {
	if it.ident.aggregate == "" {
		it.ident.aggregate = g.findAggregate(it)
	}
	return it.ident.aggregate
}

// findAggregate keeps an inherited key under the spelling that its last version
// or its other messages are stored under.
func (g *versionGuard) findAggregate(it *item) string {
	own := scoped(g.route.scope(it), plainUUID(it.msg.Key))
	if !g.memory.counts.inherited {
		return own
	}
	var names []string
	for _, key := range it.ident.keySpelling.all(it.msg.Key) {
		names = append(names, scoped(g.route.scope(it), key))
	}
	switch {
	case len(names) == 1:
		return own
	case it.phase != fresh && slices.Contains(names, it.orderKey):
		return it.orderKey
	}
	for _, name := range names {
		versioned := g.route.cfg.Versions != IgnoreVersions && g.last(name).found
		if versioned || g.log.hasHead(name) || g.log.counts.in[waiting] > 0 && g.log.hasGap(name) {
			return name
		}
	}
	return own
}

// last returns the record whose n is an aggregate's last version.
func (g *versionGuard) last(aggregate string) guardRecord {
	return g.memory.recall(kindVersion + aggregate)
}

// covered reports whether version is not above the last one. Where the last one
// is lost to damage, the next version replaces it.
func covered(version uint64, last guardRecord) bool {
	return last.found && !last.damaged && version <= last.n
}

// stale reports whether an item's version is covered. A version 0 that came
// through an outbox is stale only behind a higher one, since programs also pass
// 0 there for messages that have no version.
func (g *versionGuard) stale(it *item, last guardRecord) bool {
	if last.found && last.n == 0 && it.msg.Version == 0 && g.route.cfg.KeyVersion == nil {
		if _, viaOutbox := ids.Parse(it.msg.MessageID); viaOutbox {
			return false
		}
	}
	return covered(it.msg.Version, last)
}

// early reports whether a strict route lacks a version between last and version.
func (g *versionGuard) early(version uint64, last guardRecord) bool {
	return g.route.cfg.Versions == Strict && !last.damaged && version > last.n && version-last.n > 1
}

func (g *versionGuard) judge(it *item) verdict {
	if !g.applies(it) {
		return pass
	}
	switch version, last := it.msg.Version, g.last(g.aggregate(it)); {
	case g.early(version, last):
		return tooEarly
	case !g.stale(it, last):
		return pass
	case g.route.cfg.Versions != Strict:
		return applied
	case version == 0 && !last.fromZero, version > 0 && g.passed(g.aggregate(it)).atOrBelow(version).rec.n >= version:
		return tooLate
	}
	return applied
}

// raise makes an item's version the last one applied, unless a later one was.
func (g *versionGuard) raise(it *item) {
	if !g.applies(it) {
		return
	}
	if last := g.last(g.aggregate(it)); !covered(it.msg.Version, last) {
		last.n, last.fromZero = it.msg.Version, last.fromZero || it.msg.Version == 0
		g.memory.remember(kindVersion+g.aggregate(it), &last)
	}
}

// passOver makes a strict route go on after version through, and remembers which
// versions it has thereby not applied.
func (g *versionGuard) passOver(aggregate string, through uint64) {
	last := g.last(aggregate)
	if covered(through, last) {
		return
	}
	if through > 0 && through < math.MaxUint64 {
		passed := g.passed(aggregate)
		passed.drop(last.n+1, through)
		passed.flush()
	}
	last.n = through
	g.memory.remember(kindVersion+aggregate, &last)
}

// passed returns the versions that were passed over. They are stored as the
// dropped numbers of a series, under a sender that no subject can name.
func (g *versionGuard) passed(aggregate string) *rangeSet {
	return openRangeSet(g.memory, scoped(" ", aggregate), &SenderStatus{})
}
