package inbox

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/record"
)

const (
	// defaultMaxSpans caps a route's spans at about 15 MB.
	defaultMaxSpans = 100_000
	// maxDroppedRuns is the most runs that an outbox puts into one header. Each
	// costs a span, so a longer header would get past the quota.
	maxDroppedRuns = 17
	// maxTallyName keeps a sender's name within what a key can hold.
	maxTallyName = 1024
)

// span is a run of a series' numbers, from first through n, that were all
// seen or all dropped on purpose. Spans do not overlap.
type span struct {
	first uint64
	memo
}

// series is what a route remembers of one series of IDs. Nearly all messages
// land at its top, so that span stays in memory until flush.
type series struct {
	t      *txn
	prefix string
	tally  *SenderStatus
	top    span
	dirty  bool
}

// numbering holds the series and tallies that a transaction has touched.
type numbering struct {
	t       *txn
	series  map[seriesOf]*series
	tallies map[string]*SenderStatus
}

type seriesOf struct {
	sender string
	ids.Series
}

func (t *txn) numbering() *numbering {
	return &numbering{t: t, series: map[seriesOf]*series{}, tallies: map[string]*SenderStatus{}}
}

func (nb *numbering) of(sender string, id ids.Series) *series {
	s := nb.series[seriesOf{sender, id}]
	if s != nil {
		return s
	}
	name := sender[:min(len(sender), maxTallyName)]
	tally := nb.tallies[name]
	if tally == nil {
		value, _, _ := nb.t.get(nb.t.key(tagTally, name))
		tally = new(decodeTally(value))
		nb.tallies[name] = tally
	}
	s = nb.t.series(scoped(sender, string(id[:])), tally)
	nb.series[seriesOf{sender, id}] = s
	return s
}

func (t *txn) series(name string, tally *SenderStatus) *series {
	s := &series{t: t, prefix: memoSpan + name, tally: tally}
	s.top = s.floor(math.MaxUint64)
	return s
}

// see notes a message's ID and its header of dropped numbers, and reports
// whether the ID was seen before.
func (nb *numbering) see(sender string, id ids.ID, dropped string, at place) bool {
	var runs int
	for run := range strings.SplitSeq(dropped, ",") {
		if runs++; runs > maxDroppedRuns {
			break
		}
		last, ok := ids.ID{Series: id.Series, N: id.N - 1}, true
		if name, count, earlier := strings.Cut(run, ":"); earlier {
			last, ok = ids.Parse(strings.TrimSpace(name))
			run = count
		}
		if run == "" || !ok {
			continue
		}
		// A header that makes no sense costs nothing but an exact count.
		if n, err := strconv.ParseUint(strings.TrimSpace(run), 10, 63); err == nil && 0 < n && n <= last.N {
			nb.of(sender, last.Series).drop(last.N-n+1, last.N)
		}
	}
	return nb.of(sender, id.Series).see(id.N, at)
}

func (nb *numbering) flush() {
	for _, s := range nb.series {
		s.flush()
	}
	for sender, tally := range nb.tallies {
		var w record.Writer
		w.Uint(tally.Received)
		w.Uint(tally.Missing)
		w.Uint(tally.Dropped)
		nb.t.put(nb.t.key(tagTally, sender), w)
	}
}

func decodeTally(value []byte) SenderStatus {
	r := record.Read(value)
	return SenderStatus{Received: r.Uint(), Missing: r.Uint(), Dropped: r.Uint()}
}

// name sorts spans downward, since a store scans only upward.
func (s *series) name(first uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(s.prefix), ^first))
}

// floor returns the last stored span that starts at or below n, or a zero one.
func (s *series) floor(n uint64) span {
	for {
		entries := s.t.scan(s.t.key(tagMemo, s.prefix), s.t.key(tagMemo, s.name(n)), 1)
		if len(entries) == 0 {
			return span{}
		}
		e := entries[0]
		m := decodeMemo(e.Value, e.Damaged)
		if !m.damaged {
			return span{^fromEnd(e.Key, 0), m}
		}
		// To guess its end could take a new message for a duplicate.
		s.t.forget(string(e.Key[keyHead:]), m)
	}
}

func (s *series) flush() {
	if s.dirty {
		s.t.remember(s.name(s.top.first), &s.top.memo)
		s.dirty = false
	}
}

// has reports whether n was seen.
func (s *series) has(n uint64) bool {
	s.flush()
	sp := s.floor(n)
	return n <= sp.n && !sp.dropped
}

func (s *series) see(n uint64, at place) (seen bool) {
	switch {
	case n > s.top.n:
		s.extend(span{n, memo{n: n, place: at}})
	case n >= s.top.first && !s.top.dropped:
		s.top.place, s.dirty = s.top.max(at), true
		return true
	default:
		s.flush()
		old := s.floor(n)
		switch {
		case n > old.n:
			less(&s.tally.Missing, 1)
		case old.dropped:
			s.cut(old, n)
		default:
			old.place = old.max(at)
			s.t.remember(s.name(old.first), &old.memo)
			return true
		}
		s.fill(span{n, memo{n: n, place: at}})
	}
	s.tally.Received++
	return false
}

// drop marks as dropped those of the numbers from first through last that are
// not accounted for.
func (s *series) drop(first, last uint64) {
	n := min(last, s.top.n)
	if last > s.top.n {
		from := max(first, s.top.n+1)
		s.extend(span{from, memo{n: last, dropped: true}})
		s.tally.Dropped += last - from + 1
	}
	for n >= first && s.t.err == nil {
		s.flush()
		below := s.floor(n)
		if below.n >= n {
			n = below.first - 1
			continue
		}
		from := max(first, below.n+1)
		s.fill(span{from, memo{n: n, dropped: true}})
		less(&s.tally.Missing, n-from+1)
		s.tally.Dropped += n - from + 1
		n = from - 1
	}
}

// extend adds a span above all others.
func (s *series) extend(sp span) {
	s.tally.Missing += sp.first - s.top.n - 1
	if s.top.joins(sp) {
		s.top.n, s.top.place = sp.n, s.top.max(sp.place)
	} else {
		s.flush()
		s.top = sp
	}
	s.dirty = true
}

func (sp span) joins(next span) bool {
	return sp.first > 0 && sp.n+1 == next.first && sp.dropped == next.dropped
}

// fill puts a span into a hole, joined with its neighbours.
func (s *series) fill(sp span) {
	above := span{sp.n + 1, s.t.recall(s.name(sp.n + 1))}
	if above.found && !above.damaged && sp.joins(above) {
		s.t.erase(s.name(above.first), above.memo)
		sp.n, sp.place = above.n, sp.max(above.place)
	}
	if below := s.floor(sp.first); below.joins(sp) {
		below.n, below.place = sp.n, below.max(sp.place)
		sp = below
	}
	s.t.remember(s.name(sp.first), &sp.memo)
	s.top = s.floor(math.MaxUint64)
}

// cut takes n out of a span of dropped numbers: it came after all.
func (s *series) cut(sp span, n uint64) {
	s.t.erase(s.name(sp.first), sp.memo)
	if sp.first < n {
		s.t.remember(s.name(sp.first), &memo{n: n - 1, dropped: true})
	}
	if n < sp.n {
		s.t.remember(s.name(n+1), &memo{n: sp.n, dropped: true})
	}
	less(&s.tally.Dropped, 1)
}
