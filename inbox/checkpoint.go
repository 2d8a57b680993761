package inbox

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/transport"
)

// checkpoint is how far a route has read under one prefix, as it is stored.
type checkpoint struct {
	pos transport.Position
	// latest is when the broker stored the last message that was read, or when
	// StartNew passed over all that there was.
	latest time.Time
	// After a rewind, and until the next batch, reading starts at fromSeq, at
	// fromTime, or else at the start.
	rewound  bool
	fromSeq  uint64
	fromTime time.Time
	// Retention had taken the sequences above lostAfter, through lostLast, the
	// last time that a read began too late.
	lostAfter, lostLast uint64
}

func loadCheckpoint(keys *keyspace, prefix string) (c checkpoint, found bool) {
	value, found, damaged := keys.get(keys.key(tagCheckpoint, prefix))
	if !found {
		return c, false
	}
	r := record.Read(value)
	c.pos = readPosition(r)
	c.latest, c.rewound, c.fromSeq, c.fromTime = instant(r.Int()), r.Bool(), r.Uint(), instant(r.Int())
	c.pos.Scanned, c.pos.ScannedAt, c.lostAfter, c.lostLast = r.Uint(), instant(r.Int()), r.Uint(), r.Uint()
	if damaged || r.Err() != nil {
		return checkpoint{rewound: true}, true // Nothing is skipped, and the guards drop the repeats.
	}
	return c, true
}

func (c checkpoint) save(keys *keyspace, prefix string) {
	var w record.Writer
	writePosition(&w, c.pos)
	w.Int(nanos(c.latest))
	w.Bool(c.rewound)
	w.Uint(c.fromSeq)
	w.Int(nanos(c.fromTime))
	w.Uint(c.pos.Scanned)
	w.Int(nanos(c.pos.ScannedAt))
	w.Uint(c.lostAfter)
	w.Uint(c.lostLast)
	keys.put(keys.key(tagCheckpoint, prefix), w)
}

// writePosition leaves out how far p has scanned, which a checkpoint stores further on.
func writePosition(w *record.Writer, p transport.Position) {
	w.Text(p.Stream)
	w.Int(nanos(p.Created))
	w.Uint(p.Seq)
	w.Int(nanos(p.Time))
}

func readPosition(r *record.Reader) transport.Position {
	return transport.Position{Stream: r.Text(), Created: instant(r.Int()), Seq: r.Uint(), Time: instant(r.Int())}
}

func sameStream(a, b transport.Position) bool {
	return a.Stream == b.Stream && a.Created.Equal(b.Created)
}

// inFloorsStream reports whether a position lies in the very stream that
// Config.Floor was taken from.
func inFloorsStream(floor, at transport.Position) bool {
	const replicaSkew = 2 * time.Second // Each replica has a creation time of its own.
	if floor.Time.IsZero() {
		return sameStream(floor, at)
	}
	return at.Stream == floor.Stream && at.Created.Sub(floor.Created).Abs() < replicaSkew
}

// subscription is what a route's reader under one prefix shares with Run, with
// a rewind, and with other transactions.
type subscription struct {
	index  int
	prefix string
	// room and heldRoom tell the reader and the backfill that a limit may have
	// eased, and held tells the backfill that a sender is held back.
	room, heldRoom, held chan struct{}
	// interrupt ends the read under way.
	interrupt atomic.Pointer[context.CancelCauseFunc]
	// skipped is how far the reader has got since it last stored its checkpoint.
	skipped atomic.Pointer[skippedRange]
}

func newSubscription(index int, prefix string) *subscription {
	signal := func() chan struct{} { return make(chan struct{}, 1) }
	return &subscription{index: index, prefix: prefix, room: signal(), heldRoom: signal(), held: signal()}
}

func (sub *subscription) wakeBackfill() {
	wake.Up(sub.held)
	wake.Up(sub.heldRoom)
}

func (sub *subscription) readerName(r *route) string {
	return fmt.Sprintf("%s~%s~%d", r.env.cfg.Name, r.cfg.Name, sub.index)
}

// skippedRange is a part of a stream that held nothing for a route. An idle node
// writes nothing, so the range stays in memory until a stop or some other write.
// If it is lost, its sequences may later count as removed, and that is all.
type skippedRange struct {
	after uint64
	to    transport.Position
}

// extends reports whether c can move to the end of s, which may be nil.
func (s *skippedRange) extends(c checkpoint) bool {
	return s != nil && !c.rewound && sameStream(c.pos, s.to) && s.after <= c.pos.Seq && c.pos.Seq <= s.to.Seq
}

// skip notes that the stream held nothing for the route between two positions,
// and reports whether they differ.
func (sub *subscription) skip(from, to transport.Position) bool {
	if to.Seq == from.Seq && to.Scanned == from.Scanned {
		return false
	}
	s := &skippedRange{after: from.Seq, to: to}
	if earlier := sub.skipped.Load(); earlier != nil {
		s.after = earlier.after
	}
	sub.skipped.Store(s)
	return true
}

// saveSkipped moves the stored checkpoint over the skipped range.
func (sub *subscription) saveSkipped(keys *keyspace) {
	s := sub.skipped.Load()
	if s == nil {
		return
	}
	if c, _ := loadCheckpoint(keys, sub.prefix); s.extends(c) && (c.pos.Seq != s.to.Seq || c.pos.Scanned != s.to.Scanned) {
		c.pos = s.to
		c.save(keys, sub.prefix)
	}
}
