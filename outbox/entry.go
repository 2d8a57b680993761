package outbox

import (
	"bytes"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/record"
)

// A lane's log holds an entry for each message. A message that was dropped on
// purpose leaves a hole, and one that went elsewhere leaves a stub.
var stub = []byte{0}

func isStub(rec []byte) bool { return len(rec) <= len(stub) }

// cost is what a record takes of the quota, its index entries included.
func cost(rec []byte) int64 { return int64(len(rec)) + 40 }

// place is where a message was enqueued. It stays the message's address when
// it becomes a dead letter or is copied to be sent again.
type place struct {
	lane uint16
	seq  uint64
}

// entry is a stored message.
type entry struct {
	Message
	id     ids.ID
	at     time.Duration // running time at enqueue
	date   time.Time     // by the node's clock; only for people to read
	origin place
	replay uint64 // makes the ID of a replay differ
}

// deadline is the running time at which a message with a TTL expires.
func (e *entry) deadline() time.Duration { return e.at + min(e.TTL, never-e.at) }

func (e *entry) expired(now time.Duration) bool { return e.TTL > 0 && now >= e.deadline() }

func (e *entry) encode() []byte {
	w := make(record.Writer, 0, len(e.Data)+len(e.Subject)+64)
	w.Int(int64(e.at))
	w.Int(int64(e.TTL))
	writeID(&w, e.id)
	w.Int(e.date.UnixMilli())
	w.Uint(uint64(e.origin.lane))
	w.Uint(e.origin.seq)
	w.Uint(e.replay)
	w.Text(e.Subject)
	w.Bytes(e.Data)
	w.Map(e.Headers)
	w.Text(e.Event)
	w.Text(e.Key)
	w.Uint(e.Version)
	w.Bool(e.KeepLatest)
	w.Bool(e.Receipt)
	if e.VersionZero {
		w.Bool(true)
	}
	return w
}

// decodeTimes reads just at and TTL, which is all that most scans need.
func decodeTimes(r *record.Reader) entry {
	var e entry
	e.at = time.Duration(r.Int())
	e.TTL = time.Duration(r.Int())
	return e
}

// decodeEntry returns an entry that shares no memory with rec.
func decodeEntry(rec []byte) (entry, error) {
	r := record.Read(rec)
	e := decodeTimes(r)
	e.id = readID(r)
	e.date = time.UnixMilli(r.Int())
	e.origin = place{lane: uint16(r.Uint()), seq: r.Uint()}
	e.replay = r.Uint()
	e.Subject = r.Text()
	e.Data = bytes.Clone(r.Bytes())
	e.Headers = r.Map()
	e.Event = r.Text()
	e.Key = r.Text()
	e.Version = r.Uint()
	e.KeepLatest = r.Bool()
	e.Receipt = r.Bool()
	e.VersionZero = r.More() && r.Bool()
	return e, r.Err()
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
