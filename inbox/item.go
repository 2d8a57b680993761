package inbox

import (
	"bytes"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// phase says what a stored message waits for. The numbers are stored.
type phase uint8

const (
	fresh   phase = iota // its first turn, which comes in the log's order
	due                  // the end of a backoff, which may be none
	untimed              // the broker to tell the time
	waiting              // the head of its line, or a version
	leased               // the holder of a lease that runs out
	handed               // the holder of a lease that does not
	dead                 // an operator
	phases
)

// item is a message in a route's log.
//
// One that is applied at its first turn is written once and deleted once. Any
// other is set aside: rewritten with its phase, and entered in that phase's
// index.
type item struct {
	Message
	phase phase
	// streamSeq is its sequence at the broker.
	streamSeq uint64
	// deadline is when it expires, or 0: on the broker's clock if it has a
	// Time, and else in running time.
	deadline int64
	// source says where its ID came from.
	source byte
	// fault says why its ID, key, version or TTL could not be read.
	fault string
	// origin is the source within which a CloudEvent's ID is unique.
	origin string
	// versionZero tells version 0 from none.
	versionZero bool
	// Of idSpelling, only what was written is stored.
	idSpelling, keySpelling spelling
	// emptied says that the message was too large, and its payload is left out.
	emptied bool
	// addresseeSum is a checksum of whom its receipt is for, as it was stored.
	addresseeSum uint64

	// These are not stored. The first is known only when it arrives.
	absent    string
	aggregate string

	// line names the messages that it keeps order with, and holds says that it
	// is their head. Waiting messages are sorted by rank, then by Seq.
	line  string
	holds bool
	rank  uint64
	// A backoff or a lease ends at until, or with the run numbered boot.
	boot  uint64
	until time.Duration
	// A lease has a token, and began at since. A dead letter died then.
	token uint64
	since time.Duration

	// tries is failures plus the attempts that a restart cut short.
	tries, failures uint64
	// crashes and strikes belong to crash.go.
	crashes, strikes uint64
	errors           []string
	expired          bool
	// damaged says that Data is the wreck of a record, and the rest is lost.
	damaged bool
	// stray says that an index points at a message which is sound, and elsewhere.
	stray bool

	// Its key in an index and its share of the quota, as last stored.
	index []byte
	cost  uint64
}

// messageCost adds an allowance for the engine and an index.
func messageCost(value []byte) uint64 { return uint64(len(value)) + 64 }

func (it *item) encode() []byte {
	w := make(record.Writer, 0, len(it.Data)+256)
	w.Uint(uint64(it.phase))
	w.Text(it.Subject)
	w.Map(it.Headers)
	w.Bytes(it.Data)
	w.Uint(uint64(it.source))
	if it.source != fromMessageID {
		w.Text(it.ID)
	}
	w.Text(it.Sender)
	w.Text(it.Key)
	w.Uint(it.Version)
	w.Uint(it.streamSeq)
	w.Int(nanos(it.Time))
	w.Int(it.deadline)
	w.Text(it.fault)
	if it.phase != fresh {
		it.encodeProgress(&w)
	}
	w.Text(it.origin)
	w.Bool(it.versionZero)
	w.Text(it.keySpelling.written)
	w.Bool(it.keySpelling.integer)
	w.Bool(it.emptied)
	w.Text(it.idSpelling.written)
	if to, asked := it.addressee(); asked {
		w.Uint(to.checksum())
	}
	return w
}

// encodeProgress writes what only a message that was set aside has.
func (it *item) encodeProgress(w *record.Writer) {
	w.Text(it.line)
	w.Bool(it.holds)
	w.Int(int64(it.until))
	w.Int(int64(it.since))
	for _, n := range it.counters() {
		w.Uint(*n)
	}
	w.Bool(it.expired)
	w.Bool(it.damaged)
	w.Uint(uint64(len(it.errors)))
	for _, text := range it.errors {
		w.Text(text)
	}
}

func (it *item) counters() [7]*uint64 {
	return [...]*uint64{&it.rank, &it.boot, &it.token, &it.tries, &it.failures, &it.crashes, &it.strikes}
}

func decodeItem(seq uint64, value []byte) (*item, error) {
	r := record.Read(value)
	it := &item{cost: messageCost(value)}
	p := r.Uint()
	if p >= uint64(phases) {
		return nil, fmt.Errorf("%w: a message is in the unknown phase %d", store.ErrCorrupt, p)
	}
	it.Seq, it.phase = seq, phase(p)
	it.Subject, it.Headers, it.Data = r.Text(), r.Map(), bytes.Clone(r.Bytes())
	it.MessageID = messageID(it.Headers)
	if it.ID, it.source = it.MessageID, byte(r.Uint()); it.source != fromMessageID {
		it.ID = r.Text()
	}
	it.Sender, it.Key, it.Version = r.Text(), r.Text(), r.Uint()
	it.streamSeq, it.Time, it.deadline, it.fault = r.Uint(), instant(r.Int()), r.Int(), r.Text()
	if it.phase != fresh {
		it.decodeProgress(r)
	}
	if r.More() {
		it.origin, it.versionZero = r.Text(), r.Bool()
		it.keySpelling, it.emptied = spelling{r.Text(), r.Bool()}, r.Bool()
		it.idSpelling.written = r.Text()
	}
	if r.More() {
		it.addresseeSum = r.Uint()
	}
	return it, r.Err()
}

func (it *item) decodeProgress(r *record.Reader) {
	it.line, it.holds, it.until, it.since = r.Text(), r.Bool(), time.Duration(r.Int()), time.Duration(r.Int())
	for _, n := range it.counters() {
		*n = r.Uint()
	}
	it.expired, it.damaged = r.Bool(), r.Bool()
	for range r.Count() {
		it.errors = append(it.errors, r.Text())
	}
}

// message returns the item as its next attempt sees it.
func (it *item) message() Message {
	m := it.Message
	m.Attempt = int(it.tries) + 1
	if !it.Time.IsZero() {
		m.Expires = instant(it.deadline)
	}
	return m
}

func (r *route) indexKey(it *item) []byte {
	switch it.phase {
	case due:
		return r.key(tagDue, "", it.boot, uint64(it.until), it.Seq)
	case untimed:
		return r.key(tagUntimed, "", it.Seq)
	case waiting:
		return r.key(tagWaiting, it.line, it.rank, it.Seq)
	case leased:
		return r.key(tagLeased, "", it.boot, uint64(it.until), it.Seq)
	case handed:
		return r.key(tagHanded, "", it.Seq)
	case dead:
		return r.key(tagDead, "", it.Seq)
	}
	return nil
}

// stub repeats in an index what must be known even if the message's record is
// damaged: the line that it holds, and its lease.
func (it *item) stub() []byte {
	var w record.Writer
	if w.Bool(it.holds); it.holds {
		w.Text(it.line)
	}
	if w.Uint(it.token); it.phase == handed {
		w.Int(it.deadline)
		w.Int(nanos(it.Time))
	}
	return w
}

func (it *item) readStub(value []byte) (ok bool) {
	r := record.Read(value)
	if it.holds = r.Bool(); it.holds {
		it.line = r.Text()
	}
	if it.token = r.Uint(); r.More() {
		it.deadline, it.Time = r.Int(), instant(r.Int())
	}
	return r.Err() == nil
}
