package inbox

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wire"
)

const (
	// defaultMaxRanges caps a route's ranges at about 15 MB.
	defaultMaxRanges = 100_000
	// maxDroppedRuns is the most runs that an outbox puts into one header. Each
	// costs a range, so a longer header would get past the quota.
	maxDroppedRuns = 17
	// maxSenderName keeps a sender's name within what a key can hold.
	maxSenderName = 1024
)

// seriesGuard remembers the IDs that outboxes make, which are numbers in a
// series, as ranges. It also counts each sender's received, missing and dropped
// numbers. It holds what it has touched until flush is called.
type seriesGuard struct {
	route   *route
	memory  *memory
	sets    map[senderSeries]*rangeSet
	senders map[string]*SenderStatus
}

type senderSeries struct {
	sender string
	series ids.Series
}

// set returns the numbers of one series of an item's sender.
func (g *seriesGuard) set(it *item, series ids.Series) *rangeSet {
	of := senderSeries{series: series}
	// A header cannot name the sender here: only some of a series' messages carry it.
	if g.route.env.cfg.SenderInSubject {
		of.sender = it.msg.Sender
	}
	if s := g.sets[of]; s != nil {
		return s
	}
	if g.sets == nil {
		g.sets, g.senders = map[senderSeries]*rangeSet{}, map[string]*SenderStatus{}
	}
	name := of.sender[:min(len(of.sender), maxSenderName)]
	if g.senders[name] == nil {
		value, _, _ := g.memory.keys.get(g.memory.keys.key(tagSender, name))
		g.senders[name] = new(decodeSenderStatus(value))
	}
	g.sets[of] = openRangeSet(g.memory, scoped(of.sender, string(series[:])), g.senders[name])
	return g.sets[of]
}

func (g *seriesGuard) has(it *item) bool {
	id, numbered := ids.Parse(it.msg.MessageID)
	return numbered && g.set(it, id.Series).has(id.N)
}

// see remembers a message's ID and its header of dropped numbers. It reports
// whether the ID is one of a series, and whether it was seen before.
func (g *seriesGuard) see(it *item) (numbered, seen bool) {
	id, numbered := ids.Parse(it.msg.MessageID)
	if !numbered {
		return false, false
	}
	rest := it.msg.Headers[wire.Dropped]
	for runs := 0; rest != "" && runs < maxDroppedRuns; runs++ {
		var count string
		count, rest, _ = strings.Cut(rest, ",")
		last, ok := ids.ID{Series: id.Series, N: id.N - 1}, true
		if name, after, earlier := strings.Cut(count, ":"); earlier {
			last, ok = ids.Parse(strings.TrimSpace(name))
			count = after
		}
		// A header that makes no sense costs nothing but an exact count.
		if n, err := strconv.ParseUint(strings.TrimSpace(count), 10, 63); ok && err == nil && 0 < n && n <= last.N {
			g.set(it, last.Series).drop(last.N-n+1, last.N)
		}
	}
	return true, g.set(it, id.Series).see(id.N, it.pos())
}

func (g *seriesGuard) flush() {
	for _, s := range g.sets {
		s.flush()
	}
	for sender, counts := range g.senders {
		var w record.Writer
		w.Uint(counts.Received)
		w.Uint(counts.Missing)
		w.Uint(counts.Dropped)
		g.memory.keys.put(g.memory.keys.key(tagSender, sender), w)
	}
}

func decodeSenderStatus(value []byte) SenderStatus {
	r := record.Read(value)
	return SenderStatus{Received: r.Uint(), Missing: r.Uint(), Dropped: r.Uint()}
}

// rangeSet is a stored set of numbers, as ranges that do not overlap. Nearly all
// numbers land in or just above the top range, so that one is written only by flush.
type rangeSet struct {
	memory *memory
	prefix string
	counts *SenderStatus
	top    numberRange
	dirty  bool
}

// numberRange is the numbers from first through rec.n, which were either all
// seen or all dropped on purpose.
type numberRange struct {
	first uint64
	rec   guardRecord
}

func (r numberRange) joins(next numberRange) bool {
	return r.first > 0 && r.rec.n+1 == next.first && r.rec.dropped == next.rec.dropped
}

// absorb makes r end where next does.
func (r *numberRange) absorb(next numberRange) {
	r.rec.n, r.rec.pos = next.rec.n, r.rec.pos.max(next.rec.pos)
}

func openRangeSet(m *memory, name string, counts *SenderStatus) *rangeSet {
	s := &rangeSet{memory: m, prefix: kindRange + name, counts: counts}
	s.top = s.atOrBelow(math.MaxUint64)
	return s
}

// name sorts ranges downward, since a store scans only upward.
func (s *rangeSet) name(first uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(s.prefix), ^first))
}

// atOrBelow returns the last stored range that starts at or below n, or a zero one.
func (s *rangeSet) atOrBelow(n uint64) numberRange {
	for keys := s.memory.keys; ; {
		entries := keys.scanFrom(keys.key(tagMemory, s.prefix), keys.key(tagMemory, s.name(n)), 1)
		if len(entries) == 0 {
			return numberRange{}
		}
		e := entries[0]
		rec := decodeGuardRecord(e.Value, e.Damaged)
		if !rec.damaged {
			return numberRange{^fromEnd(e.Key, 0), rec}
		}
		// To guess a damaged range's end could take a new message for a duplicate.
		s.memory.forget(string(e.Key[keyHead:]), rec)
	}
}

func (s *rangeSet) flush() {
	if s.dirty {
		s.memory.remember(s.name(s.top.first), &s.top.rec)
		s.dirty = false
	}
}

// has reports whether n was seen.
func (s *rangeSet) has(n uint64) bool {
	s.flush()
	r := s.atOrBelow(n)
	return n <= r.rec.n && !r.rec.dropped
}

// see adds n, and reports whether it was seen before.
func (s *rangeSet) see(n uint64, at streamPos) (seen bool) {
	switch single := (numberRange{n, guardRecord{n: n, pos: at}}); {
	case n > s.top.rec.n:
		s.extend(single)
	case n >= s.top.first && !s.top.rec.dropped:
		s.top.rec.pos, s.dirty = s.top.rec.pos.max(at), true
		return true
	default:
		s.flush()
		switch old := s.atOrBelow(n); {
		case n > old.rec.n:
			subtract(&s.counts.Missing, 1)
		case old.rec.dropped:
			s.cut(old, n)
		default:
			old.rec.pos = old.rec.pos.max(at)
			s.memory.remember(s.name(old.first), &old.rec)
			return true
		}
		s.fill(single)
	}
	s.counts.Received++
	return false
}

// drop adds as dropped the numbers from first through last that are not in the set.
func (s *rangeSet) drop(first, last uint64) {
	n := min(last, s.top.rec.n)
	if last > s.top.rec.n {
		from := max(first, s.top.rec.n+1)
		s.extend(numberRange{from, guardRecord{n: last, dropped: true}})
		s.counts.Dropped += last - from + 1
	}
	for n >= first && s.memory.keys.err == nil {
		s.flush()
		below := s.atOrBelow(n)
		if below.rec.n >= n {
			n = below.first - 1
			continue
		}
		from := max(first, below.rec.n+1)
		s.fill(numberRange{from, guardRecord{n: n, dropped: true}})
		subtract(&s.counts.Missing, n-from+1)
		s.counts.Dropped += n - from + 1
		n = from - 1
	}
}

// extend adds a range above all others.
func (s *rangeSet) extend(r numberRange) {
	s.counts.Missing += r.first - s.top.rec.n - 1
	if s.top.joins(r) {
		s.top.absorb(r)
	} else {
		s.flush()
		s.top = r
	}
	s.dirty = true
}

// fill puts a range into a hole, joined with its neighbours.
func (s *rangeSet) fill(r numberRange) {
	above := numberRange{r.rec.n + 1, s.memory.recall(s.name(r.rec.n + 1))}
	if above.rec.found && !above.rec.damaged && r.joins(above) {
		s.memory.erase(s.name(above.first), above.rec)
		r.absorb(above)
	}
	if below := s.atOrBelow(r.first); below.joins(r) {
		below.absorb(r)
		r = below
	}
	s.memory.remember(s.name(r.first), &r.rec)
	s.top = s.atOrBelow(math.MaxUint64)
}

// cut takes n, which came after all, out of a range of dropped numbers.
func (s *rangeSet) cut(r numberRange, n uint64) {
	s.memory.erase(s.name(r.first), r.rec)
	if r.first < n {
		s.memory.remember(s.name(r.first), &guardRecord{n: n - 1, dropped: true})
	}
	if n < r.rec.n {
		s.memory.remember(s.name(n+1), &guardRecord{n: r.rec.n, dropped: true})
	}
	subtract(&s.counts.Dropped, 1)
}
