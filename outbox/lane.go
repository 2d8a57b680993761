package outbox

import (
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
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
	Lane
	number  uint16
	offered bool // whether Enqueue may use it

	series ids.Series
	first  uint64 // the sequence of number 1 in series

	// tail is the sequence of the latest append, even if that was rolled back.
	tail atomic.Uint64
	// spent is the highest sequence that the relay has read, or that an earlier
	// run left. No append may take it again.
	spent atomic.Uint64
	// unsaved is the relay's progress that is not in the store yet.
	unsaved atomic.Pointer[unsaved]
	// blocked says why the relay cannot send the lane's next message.
	blocked atomic.Pointer[string]
}

// unsaved says that the broker took what lies after from, up to a cursor.
type unsaved struct {
	from uint64
	to   cursor
}

func (l *lane) holdsCopies() bool { return l.number >= retryLog }

func (l *lane) key() []byte { return append(laneKey(laneKeys, l.number), l.Name...) }

// laneState is a lane's stored bookkeeping. Its positions cut the log up:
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
	// claimed is how far messages may have reached the link. None of those is
	// dropped or replaced.
	claimed uint64
	// expiring is the last message with a TTL.
	expiring uint64
	// retrying is a place in the retry lane. Messages with a key wait until
	// the relay is past it.
	retrying uint64

	pending, unconfirmed, history, dead uint64 // messages
	acked                               uint64 // messages, ever
	bytes, historyBytes, deadBytes      int64  // bytes includes historyBytes
	dropped                             Drops

	removedID ids.ID
	untold    []run         // drops that no sent message has told of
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
		&s.removed, &s.confirmed, &s.sent, &s.last, &s.confirmable, &s.claimed, &s.expiring, &s.retrying,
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
		s.untold = append(s.untold, run{last: readID(r), count: r.Uint()})
	}
	for range r.Count() {
		s.ages = append(s.ages, age{seq: r.Uint(), until: time.Duration(r.Int())})
	}
	return s, r.Err()
}

// less subtracts, and stops at zero where damage has put a counter off.
func less(a, b uint64) uint64 { return a - min(a, b) }

// advance records that the broker took all up to c.
func (s *laneState) advance(c cursor) {
	s.sent, s.untold = c.seq, c.untold
	s.pending = less(s.pending, c.messages)
	s.unconfirmed += c.messages
	s.acked += c.messages
}

// firstDroppable is the lowest sequence that the link cannot have seen.
func (s *laneState) firstDroppable() uint64 { return max(s.sent, s.claimed) + 1 }
