package outbox

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// Two lanes of the outbox's own carry copies of messages, which keep their IDs.
const (
	retryLane  = "_retry"
	replayLane = "_replay"
)

// Lane numbers, which are also the numbers of their logs. Configured lanes
// take those that are free.
const (
	defaultLog = 0
	urgentLog  = 1
	retryLog   = layout.MaxLanes - 2
	replayLog  = layout.MaxLanes - 1
)

// lane is what the process knows of a lane without reading the store.
type lane struct {
	cfg     Lane
	number  uint16
	offered bool // whether Enqueue may use it

	series ids.Series
	first  uint64 // the sequence of number 1 in series
	// unseen is the lowest sequence that the link cannot have had from an earlier run.
	unseen uint64
	// handed is the ID that a local lane gave out last. It is of a series of its own,
	// since its message is not in the log. Outbox.appending guards it.
	handed ids.ID

	// tail is the sequence of the latest append, even if that was rolled back.
	tail atomic.Uint64
	// spent is the highest sequence that the relay has read, or that an earlier
	// run left. No append may take it again.
	spent atomic.Uint64
	// unsaved is the relay's progress that is not in the store yet.
	unsaved atomic.Pointer[progress]
	// blocked says why the relay cannot send the lane's next message.
	blocked atomic.Pointer[string]
}

// cursor is a position in a lane, at or after the stored one.
type cursor struct {
	seq      uint64
	messages uint64    // how many lie between the stored position and seq
	untold   []idRange // drops before seq that no message has told of
}

// progress says that the broker acknowledged all between two positions. It is
// out of date unless from is still the stored position.
type progress struct {
	from uint64
	to   cursor
}

func (l *lane) holdsCopies() bool { return l.number >= retryLog }

func (l *lane) key() []byte { return append(laneKey(laneKeys, l.number), l.cfg.Name...) }

// laneNumbered returns the lane with that number, or nil.
func laneNumbered(lanes []*lane, number uint16) *lane {
	if i := slices.IndexFunc(lanes, func(ln *lane) bool { return ln.number == number }); i >= 0 {
		return lanes[i]
	}
	return nil
}

// laneState is what the store keeps about a lane. Its positions divide the log:
//
//	gone | history | sent, not confirmed | pending
//	  removed   confirmed              sent      last
//
// Most appends do not rewrite it, which saves a page for each commit. Whoever
// needs exact figures counts the few records after last.
type laneState struct {
	removed, confirmed, sent, last uint64
	// confirmable is how far confirmed may move, which it does in steps.
	confirmable uint64
	// protected is how far messages may have reached the link. None of those is
	// dropped or replaced.
	protected uint64
	// expiring is the last message with a TTL.
	expiring uint64
	// retrying is a sequence in the retry lane. This lane's messages with a
	// key wait until the relay is past it.
	retrying uint64

	pending, unconfirmed, history, dead uint64 // messages in each state
	acked                               uint64 // messages ever acknowledged
	bytes, historyBytes, deadBytes      int64  // bytes includes historyBytes
	dropped                             Drops

	removedID ids.ID        // of the last message that left history
	untold    []idRange     // drops that no sent message has told of
	ages      []age         // when history expires, oldest first
	clock     time.Duration // the running time when this was written
}

// age says that history through seq may go at the running time until.
type age struct {
	seq   uint64
	until time.Duration
}

// numbers lists the fields in their stored order.
func (s *laneState) numbers() ([]*uint64, []*int64) {
	return []*uint64{
		&s.removed, &s.confirmed, &s.sent, &s.last, &s.confirmable, &s.protected, &s.expiring, &s.retrying,
		&s.pending, &s.unconfirmed, &s.history, &s.dead, &s.acked,
		&s.dropped.Expired, &s.dropped.Replaced, &s.dropped.Overflow, &s.dropped.Dead,
	}, []*int64{&s.bytes, &s.historyBytes, &s.deadBytes, (*int64)(&s.clock)}
}

func (s *laneState) encode() []byte {
	w := make(record.Writer, 0, 96)
	unsigned, signed := s.numbers()
	for _, n := range unsigned {
		w.Uint(*n)
	}
	for _, n := range signed {
		w.Int(*n)
	}
	writeID(&w, s.removedID)
	w.Uint(uint64(len(s.untold)))
	for _, r := range s.untold {
		writeID(&w, r.last)
		w.Uint(r.count)
	}
	w.Uint(uint64(len(s.ages)))
	for _, a := range s.ages {
		w.Uint(a.seq)
		w.Int(int64(a.until))
	}
	return w
}

func decodeLaneState(rec []byte) (laneState, error) {
	var s laneState
	r := record.Read(rec)
	unsigned, signed := s.numbers()
	for _, n := range unsigned {
		*n = r.Uint()
	}
	for _, n := range signed {
		*n = r.Int()
	}
	s.removedID = readID(r)
	for range r.Count() {
		s.untold = append(s.untold, idRange{last: readID(r), count: r.Uint()})
	}
	for range r.Count() {
		s.ages = append(s.ages, age{seq: r.Uint(), until: time.Duration(r.Int())})
	}
	return s, r.Err()
}

// less subtracts, and stops at zero where damage has put a counter off.
func less(a, b uint64) uint64 { return a - min(a, b) }

// advance records that the broker acknowledged all up to c.
func (s *laneState) advance(c cursor) {
	s.sent, s.untold = c.seq, c.untold
	s.pending = less(s.pending, c.messages)
	s.unconfirmed += c.messages
	s.acked += c.messages
}

// firstDroppable is the lowest sequence that the link cannot have seen.
func (s *laneState) firstDroppable() uint64 { return max(s.sent, s.protected) + 1 }

// used is the lane's part of the quota.
func (s *laneState) used() int64 { return s.bytes + s.deadBytes }

// series says at which sequence of a lane a series of IDs starts.
type series struct {
	first uint64
	name  ids.Series
}

// seriesList is a lane's series in order. IDs and sequences rise in step, so
// the list converts between them, also for a message that is gone.
type seriesList []series

func readSeries(keys store.Keys, lane uint16) (seriesList, error) {
	var list seriesList
	for e, err := range intx.Under(keys, laneKey(seriesKeys, lane)) {
		if err != nil {
			return nil, err
		}
		s := series{first: seqOf(e.Key)}
		copy(s.name[:], e.Value)
		list = append(list, s)
	}
	return list, nil
}

// id returns the ID of the message that was enqueued at seq. If damage took
// the start of its series, the result is a stand-in that the method seq accepts.
func (list seriesList) id(seq uint64) ids.ID {
	for _, s := range slices.Backward(list) {
		if s.first <= seq {
			return ids.ID{Series: s.name, N: seq - s.first + 1}
		}
	}
	return ids.ID{N: seq}
}

// seq returns the sequence at which id is, or would be.
func (list seriesList) seq(id ids.ID) (uint64, bool) {
	for i, s := range list {
		if s.name == id.Series {
			seq := s.first + id.N - 1
			return seq, i == len(list)-1 || seq < list[i+1].first
		}
	}
	return id.N, id.Series == ids.Series{}
}

// idRange is count consecutive IDs of one series.
type idRange struct {
	last  ids.ID
	count uint64
}

// precedes reports whether next starts right after r.
func (r idRange) precedes(next idRange) bool {
	return r.last == ids.ID{Series: next.last.Series, N: next.last.N - next.count}
}

// appendRange adds r to ranges, as a part of the last one if it follows that.
func appendRange(ranges []idRange, r idRange) []idRange {
	if n := len(ranges) - 1; n >= 0 && ranges[n].precedes(r) {
		ranges[n] = idRange{r.last, ranges[n].count + r.count}
		return ranges
	}
	return append(ranges, r)
}

// maxUntold bounds the header that tells of drops. A receiver takes the ranges
// that do not fit for missing.
const maxUntold = 16

// withHole returns a copy of untold with the IDs of the sequences first through
// last added. They may span several series.
func (list seriesList) withHole(untold []idRange, first, last uint64) []idRange {
	untold = slices.Clone(untold)
	for i, s := range list {
		from, to := max(first, s.first), last
		if i+1 < len(list) {
			to = min(to, list[i+1].first-1)
		}
		if from <= to {
			untold = appendRange(untold, idRange{list.id(to), to - from + 1})
		}
	}
	return untold[max(0, len(untold)-maxUntold):]
}

// droppedHeader returns the value of wire.Dropped for the message id.
func droppedHeader(untold []idRange, id ids.ID) string {
	parts := []string{"0"}
	for _, r := range untold {
		if r.precedes(idRange{id, 1}) {
			parts[0] = strconv.FormatUint(r.count, 10)
		} else {
			parts = append(parts, fmt.Sprintf("%v:%d", r.last, r.count))
		}
	}
	return strings.Join(parts, ",")
}
