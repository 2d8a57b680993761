package outbox

import (
	"bytes"
	"time"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// A lane's log holds a record for each message. A message that was dropped on
// purpose leaves a hole, and one that went elsewhere leaves a stub.
var stub = []byte{0}

func isStub(rec []byte) bool { return len(rec) <= len(stub) }

// cost is what a record takes of the quota, its index entries included.
func cost(rec []byte) int64 { return int64(len(rec)) + 40 }

// deadCost is more than cost, for a dead letter's longer key and its behindKey.
func deadCost(rec []byte) int64 { return cost(rec) + 40 }

// address is where a message was enqueued. The message keeps its address when
// it becomes a dead letter or is copied to be sent again.
type address struct {
	lane uint16
	seq  uint64
}

// entry is a stored message: a record of a lane's log, or a dead letter.
type entry struct {
	msg      Message
	id       ids.ID
	at       time.Duration // the running time at enqueue
	enqueued int64         // the wall clock at enqueue, in Unix milliseconds
	stamp    clock.Stamp   // the machine's clocks at the commit, which is earlier if the message set Written
	origin   address
	replay   uint64 // the suffix of a replay's ID, or 0
	// fannedFrom is the first part of the subject that a copy of [Outbox.FanOut] was published on.
	fannedFrom string

	cause  string // why a dead letter is one
	behind bool   // the dead letter only waits for an earlier one of its key
	// unoffered marks a dead letter that was never pending, so that no local route has had it.
	unoffered bool
	// local marks one that was enqueued in a local lane, which may be renamed or changed since.
	local bool

	// These are not stored. They are set when the entry is read.
	seq     uint64
	cost    int64
	stub    bool
	damaged []byte // the record's bytes, if they could not be decoded
	state   State  // set only for dead letters and for the results of queries
}

// whole reports whether the entry holds a message that could be decoded.
func (e *entry) whole() bool { return !e.stub && e.damaged == nil }

// deadline is the running time at which a message with a TTL expires.
func (e *entry) deadline() time.Duration { return e.at + min(e.msg.TTL, never-e.at) }

func (e *entry) expired(now time.Duration) bool { return e.msg.TTL > 0 && now >= e.deadline() }

// slot is what a message has in common with those that it replaces. It is empty
// without KeepLatest. No key holds a line break, so a copy's slot is never a key.
func (e *entry) slot() string {
	switch {
	case !e.msg.KeepLatest:
		return ""
	case e.fannedFrom != "":
		return addressee(e.msg.Subject) + "\n" + e.msg.Key
	}
	return e.msg.Key
}

func (e *entry) encode() []byte {
	m := &e.msg
	w := make(record.Writer, 0, len(m.Data)+len(m.Subject)+len(m.Event)+len(m.Key)+48*min(len(m.Headers), 8)+80)
	w.Int(int64(e.at))
	w.Int(int64(m.TTL))
	writeID(&w, e.id)
	w.Int(e.enqueued)
	w.Uint(uint64(e.origin.lane))
	w.Uint(e.origin.seq)
	w.Uint(e.replay)
	w.Text(m.Subject)
	w.Bytes(m.Data)
	w.Map(m.Headers)
	w.Text(m.Event)
	w.Text(m.Key)
	w.Uint(m.Version)
	w.Bool(m.KeepLatest)
	w.Bool(m.Receipt)
	w.Bool(m.VersionZero)
	e.writeTime(&w)
	if e.fannedFrom != "" {
		w.Text(e.fannedFrom)
	}
	return w
}

// What a record has of its message's time, besides the date of its enqueue.
const (
	dateOnly    = 0
	givenTime   = 1
	bootTime    = 2
	writtenTime = 3 // a stamp with a date of its own
	noTime      = 4

	// With fixed widths, what a message costs does not depend on the boot. Five
	// bytes hold 34 years of uptime.
	bootBytes, uptimeBytes = 4, 5
)

func (e *entry) writeTime(w *record.Writer) {
	switch {
	case !e.msg.Time.IsZero():
		w.Uint(givenTime)
		w.Int(e.msg.Time.UnixMilli())
	case e.stamp == clock.Stamp{}:
		w.Uint(noTime)
	case e.stamp.Date != e.enqueued:
		w.Uint(writtenTime)
		w.Int(e.enqueued - e.stamp.Date)
		e.writeBoot(w)
	case e.stamp.Boot != 0:
		w.Uint(bootTime)
		e.writeBoot(w)
	default:
		w.Uint(dateOnly)
	}
}

func (e *entry) readTime(r *record.Reader) {
	switch r.Uint() {
	case givenTime:
		e.msg.Time = time.UnixMilli(r.Int()).UTC()
	case noTime:
		e.stamp = clock.Stamp{}
	case writtenTime:
		e.stamp.Date = e.enqueued - r.Int()
		e.readBoot(r)
	case bootTime:
		e.readBoot(r)
	}
}

func (e *entry) writeBoot(w *record.Writer) {
	w.Fixed(uint64(e.stamp.Boot), bootBytes)
	w.Fixed(uint64(e.stamp.Uptime), uptimeBytes)
}

func (e *entry) readBoot(r *record.Reader) {
	if boot, uptime := uint32(r.Fixed(bootBytes)), int64(r.Fixed(uptimeBytes)); boot != 0 {
		e.stamp.Boot, e.stamp.Uptime = boot, uptime
	}
}

// date returns what the wall clock read at enqueue, or zero if the entry has no message.
func (e *entry) date() time.Time {
	if !e.whole() {
		return time.Time{}
	}
	return time.UnixMilli(e.enqueued)
}

// peek decodes just the time, TTL and ID, which is all that most scans need.
func peek(rec []byte) entry { return readHead(record.Read(rec)) }

func readHead(r *record.Reader) entry {
	return entry{at: time.Duration(r.Int()), msg: Message{TTL: time.Duration(r.Int())}, id: readID(r)}
}

// decodeEntry reads a record of a log. The result shares no memory with it.
func decodeEntry(stored store.Entry) entry {
	if isStub(stored.Value) {
		return entry{seq: stored.Seq, cost: cost(stored.Value), stub: true}
	}
	r := record.Read(stored.Value)
	e := readHead(r)
	e.enqueued = r.Int()
	e.stamp.Date = e.enqueued
	e.origin = address{lane: uint16(r.Uint()), seq: r.Uint()}
	e.replay = r.Uint()
	e.msg.Subject = r.Text()
	e.msg.Data = bytes.Clone(r.Bytes())
	e.msg.Headers = r.Map()
	e.msg.Event = r.Text()
	e.msg.Key = r.Text()
	e.msg.Version = r.Uint()
	e.msg.KeepLatest = r.Bool()
	e.msg.Receipt = r.Bool()
	e.msg.VersionZero = r.More() && r.Bool()
	if r.More() {
		e.readTime(r)
	}
	if r.More() {
		e.fannedFrom = r.Text()
	}
	if stored.Damaged || r.Err() != nil {
		e = entry{damaged: bytes.Clone(stored.Value)}
	}
	e.seq, e.cost = stored.Seq, cost(stored.Value)
	return e
}

func (e *entry) encodeDead() []byte {
	var w record.Writer
	w.Text(e.cause)
	w.Bool(e.behind)
	w.Bool(e.whole())
	if e.whole() {
		w.Bytes(e.encode())
	} else {
		w.Bytes(e.damaged)
	}
	w.Bool(e.unoffered)
	w.Bool(e.local)
	return w
}

const (
	causeDamaged = "its record is damaged"
	causeBehind  = "an earlier message with its key is a dead letter"
)

func decodeDead(stored store.Entry) entry {
	r := record.Read(stored.Value)
	cause, behind, whole, rec := r.Text(), r.Bool(), r.Bool(), r.Bytes()
	e := decodeEntry(store.Entry{Value: rec, Damaged: !whole})
	e.cause, e.behind = cause, behind
	e.unoffered = r.More() && r.Bool()
	e.local = r.More() && r.Bool()
	if stored.Damaged || r.Err() != nil || e.stub {
		e = entry{cause: causeDamaged, damaged: append([]byte{}, stored.Value...)}
	}
	e.seq, e.cost, e.state = seqOf(stored.Key), deadCost(stored.Value), Dead
	return e
}

func writeID(w *record.Writer, id ids.ID) {
	w.Bytes(id.Series[:])
	w.Uint(id.N)
}

func readID(r *record.Reader) ids.ID {
	var id ids.ID
	copy(id.Series[:], r.Bytes())
	id.N = r.Uint()
	return id
}
