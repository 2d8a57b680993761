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
	synced    bool          // it needs no sync wait, once it is in the stream
	void      bool          // no stream holds it; such an anchor is never stored
}

// fromAck reports whether the point was never read back from the stream.
func (a *anchor) fromAck() bool { return a.point.ID != "" && a.point.Time.IsZero() }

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

func (list anchorList) newest() (a anchor, ok bool) {
	if len(list) == 0 {
		return a, false
	}
	return list[len(list)-1], true
}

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
