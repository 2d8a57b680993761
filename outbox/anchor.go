package outbox

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/transport"
)

// anchor ties a point in a stream to the messages that the stream acknowledged
// between the anchor before and that point.
type anchor struct {
	point     transport.Anchor
	covers    laneRanges
	at        time.Duration // when the sync wait began
	confirmed bool          // the stream held the point after the sync wait
	synced    bool          // its pack needs no sync wait once it is unpacked
	void      bool          // no stream holds it; such an anchor is never stored
}

// seqRange is a range of one lane, with the IDs of the messages at its ends.
type seqRange struct {
	first, last     uint64
	firstID, lastID ids.ID
}

// split cuts r after the message id, if it can tell where that lies in r.
func (r seqRange) split(id ids.ID) (head, tail seqRange, ok bool) {
	var seq uint64
	switch id.Series {
	case r.firstID.Series:
		seq = r.first + id.N - r.firstID.N
	case r.lastID.Series:
		seq = r.last + id.N - r.lastID.N
	}
	next := ids.ID{Series: id.Series, N: id.N + 1}
	if seq+r.lastID.N == r.last {
		next = ids.ID{Series: r.lastID.Series, N: 1}
	}
	return seqRange{r.first, seq, r.firstID, id}, seqRange{seq + 1, r.last, next, r.lastID}, r.first <= seq && seq <= r.last
}

// laneRanges has at most one range for each lane, by the lane's number.
type laneRanges map[uint16]seqRange

// add widens the lane's range to include more.
func (ranges laneRanges) add(lane uint16, more seqRange) {
	had, ok := ranges[lane]
	if ok && had.first < more.first {
		more.first, more.firstID = had.first, had.firstID
	}
	if ok && had.last > more.last {
		more.last, more.lastID = had.last, had.lastID
	}
	ranges[lane] = more
}

// anchorList is a stream's anchors, oldest first. A stream that holds one of
// them holds all before it, so after a loss the newest that it still holds says
// where to send from.
type anchorList []anchor

// covered returns all that the anchors cover.
func (list anchorList) covered() laneRanges {
	all := laneRanges{}
	for _, a := range list {
		for lane, r := range a.covers {
			all.add(lane, r)
		}
	}
	return all
}

const maxAnchors = 24

// with returns a copy of the list that ends in a. To stay short it merges the
// two anchors that lie closest together for their age, so that a recent loss is
// located more exactly than an old one.
func (list anchorList) with(a anchor) anchorList {
	list = append(slices.Clone(list), a)
	if len(list) <= maxAnchors {
		return list
	}
	victim, least := 0, math.Inf(1)
	for i := 1; i < len(list)-2; i++ {
		if width := float64(list[i+1].at-list[i-1].at) / float64(a.at-list[i].at+1); width < least {
			victim, least = i, width
		}
	}
	list[victim+1].covers = list[victim : victim+2].covered()
	return slices.Delete(list, victim, victim+1)
}

// unconfirmed returns the end of the list that is not confirmed yet.
func (list anchorList) unconfirmed() anchorList {
	i := len(list)
	for i > 0 && !list[i-1].confirmed {
		i--
	}
	return list[i:]
}

func (list anchorList) encode() []byte {
	var w record.Writer
	w.Uint(uint64(len(list)))
	for _, a := range list {
		writeTime(&w, a.point.Created)
		w.Uint(a.point.Seq)
		writeTime(&w, a.point.Time)
		w.Text(a.point.ID)
		w.Bool(a.point.Denied)
		w.Text(a.point.Pack)
		w.Bool(a.point.Waiting)
		w.Int(int64(a.at))
		w.Bool(a.confirmed)
		w.Bool(a.synced)
		w.Uint(uint64(len(a.covers)))
		for _, lane := range slices.Sorted(maps.Keys(a.covers)) {
			r := a.covers[lane]
			w.Uint(uint64(lane))
			w.Uint(r.first)
			w.Uint(r.last)
			writeID(&w, r.firstID)
			writeID(&w, r.lastID)
		}
	}
	return w
}

// decodeAnchors returns nil for a record that it cannot read.
func decodeAnchors(stream string, rec []byte) (list anchorList) {
	r := record.Read(rec)
	for range r.Count() {
		point := transport.Anchor{
			Stream: stream, Created: readTime(r), Seq: r.Uint(), Time: readTime(r), ID: r.Text(), Denied: r.Bool(),
			Pack: r.Text(), Waiting: r.Bool(),
		}
		a := anchor{point: point, at: time.Duration(r.Int()), confirmed: r.Bool(), synced: r.Bool(), covers: laneRanges{}}
		for range r.Count() {
			lane := uint16(r.Uint())
			a.covers[lane] = seqRange{first: r.Uint(), last: r.Uint(), firstID: readID(r), lastID: readID(r)}
		}
		if r.Err() != nil {
			return nil
		}
		list = append(list, a)
	}
	return list
}

func writeTime(w *record.Writer, t time.Time) {
	w.Bool(!t.IsZero())
	if !t.IsZero() {
		w.Int(t.UnixNano())
	}
}

func readTime(r *record.Reader) time.Time {
	if !r.Bool() {
		return time.Time{}
	}
	return time.Unix(0, r.Int()).UTC()
}

// restartTime is the least that a broker needs to lose messages and be back.
// The connection can outlast that, when it leads to a server in between. So a
// later message vouches for an earlier one only across a shorter silence.
const restartTime = 5 * time.Second

// acks is what the broker has acknowledged since the last checkpoint.
type acks struct {
	streams     map[string]*streamAcks
	bytes       int64
	first, last time.Duration // when the first and the latest acknowledgement came
}

// streamAcks is one stream's part of acks, which its next anchor will cover.
type streamAcks struct {
	synced bool // the stream syncs before it acknowledges
	covers laneRanges
	last   time.Duration
	proofs []proof // one for each period between silences of restartTime
}

// of returns the part for a stream that is acknowledging now.
func (a *acks) of(stream transport.Stream, now time.Duration) *streamAcks {
	if len(a.streams) == 0 {
		a.first = now
	}
	a.last = now
	if a.streams[stream.Name] == nil {
		a.streams[stream.Name] = &streamAcks{synced: stream.Synced, covers: laneRanges{}}
	}
	return a.streams[stream.Name]
}

func (a *acks) clear() {
	clear(a.streams)
	a.bytes = 0
}

// prove adds the proof of one Send, unless an earlier proof vouches for it.
func (s *streamAcks) prove(p proof) {
	if n := len(s.proofs) - 1; n < 0 || p.afterSilence {
		s.proofs = append(s.proofs, p)
	} else if p.beyond(&s.proofs[n]) {
		s.proofs[n] = p
	}
}

// proof says how to tell that a stream still has all that one Send gave it: the
// stream holds one of these messages at seq.
type proof struct {
	seq               uint64 // 0 if Send failed
	messages, replays []idRange
	afterSilence      bool // restartTime passed before the first acknowledgement
}

func (p *proof) sendFailed() bool { return p.seq == 0 }

func (p *proof) empty() bool { return len(p.messages)+len(p.replays) == 0 }

func (p *proof) add(it *item) {
	if it.replay != 0 {
		p.replays = appendRange(p.replays, idRange{it.id, 1})
	} else {
		p.messages = appendRange(p.messages, idRange{it.id, 1})
	}
}

// has reports whether header is the ID of one of the messages.
func (p *proof) has(header string) bool {
	id, _ := ids.Parse(header)
	ranges := p.messages
	if id.String() != header {
		ranges = p.replays
	}
	return slices.ContainsFunc(ranges, func(r idRange) bool { return r.last.Series == id.Series && r.last.N-id.N < r.count })
}

// beyond reports whether p lies later in the stream than q. A resend can lie
// earlier, since the broker answers with the sequence of the first copy. A
// failed Send has no sequence, and counts as lying at the stream's end.
func (p *proof) beyond(q *proof) bool { return q.seq != 0 && (p.seq == 0 || p.seq > q.seq) }
