package inbox

import (
	"time"

	"github.com/edgepost/edgepost/internal/record"
)

// ledger is a route's counters. It is written once by each transaction that
// changes the route.
type ledger struct {
	// The latest run that wrote, and its running time.
	lastBoot  uint64
	lastClock time.Duration

	// The messages from cursor up to end are fresh. The next one gets end.
	cursor, end uint64
	count       [phases]uint64

	done, duplicates, expired, evicted, damaged, removed uint64
	// withoutField counts the messages that lacked a field, and missingField
	// names the one that the last of them lacked.
	withoutField uint64
	missingField string

	// Bytes of messages, of the repeats that wait for them, and of memos;
	// eventBytes is a part of the last.
	messageBytes, repeatBytes, memoBytes, eventBytes uint64
	spans                                            uint64
	// latest is the furthest message that was met, and horizon the furthest
	// that was forgotten.
	latest, horizon place

	// rewinds tells a reader that its position was replaced.
	rewinds uint64
	// forgetting is true until all memos from before a rewind are deleted.
	forgetting bool

	// watched and alone find a message that kills the process; see crash.go.
	watched bool
	alone   uint64

	// inherited is true if memos from up to the running time inheritedAt may have
	// other names, and behind until catchUp is done; see inherit.go.
	inherited, behind bool
	inheritedAt       time.Duration
}

// place is where and when a stream stored a message.
type place struct {
	seq  uint64
	time int64
}

func (p place) max(q place) place { return place{max(p.seq, q.seq), max(p.time, q.time)} }

func (l *ledger) bytes() uint64 { return l.messageBytes + l.repeatBytes + l.memoBytes }

// backlog counts the messages that need nothing but time.
func (l *ledger) backlog() uint64 { return l.count[fresh] + l.count[due] + l.count[untimed] }

// stored counts all messages.
func (l *ledger) stored() (n uint64) {
	for _, c := range l.count {
		n += c
	}
	return n
}

// less subtracts without wrapping, since damage can leave a counter too low.
func less(n *uint64, by uint64) { *n -= min(*n, by) }

// counters lists the plain numbers in their stored order.
func (l *ledger) counters() []*uint64 {
	all := append(make([]*uint64, 0, 24),
		&l.lastBoot, &l.cursor, &l.end, &l.done, &l.duplicates, &l.expired, &l.damaged, &l.removed,
		&l.messageBytes, &l.memoBytes, &l.eventBytes, &l.spans, &l.latest.seq, &l.horizon.seq, &l.rewinds, &l.alone)
	for i := range l.count {
		all = append(all, &l.count[i])
	}
	return all
}

func (l *ledger) encode() []byte {
	w := make(record.Writer, 0, 96)
	for _, n := range l.counters() {
		w.Uint(*n)
	}
	w.Int(int64(l.lastClock))
	w.Int(l.latest.time)
	w.Int(l.horizon.time)
	w.Bool(l.forgetting)
	w.Bool(l.watched)
	w.Uint(l.evicted)
	w.Uint(l.withoutField)
	w.Text(l.missingField)
	w.Uint(l.repeatBytes)
	w.Bool(l.inherited)
	w.Bool(l.behind)
	w.Int(int64(l.inheritedAt))
	return w
}

func (l *ledger) decode(value []byte) error {
	r := record.Read(value)
	for _, n := range l.counters() {
		*n = r.Uint()
	}
	l.lastClock = time.Duration(r.Int())
	l.latest.time, l.horizon.time = r.Int(), r.Int()
	l.forgetting, l.watched = r.Bool(), r.Bool()
	if !r.More() {
		l.inherit()
		return r.Err()
	}
	l.evicted, l.withoutField, l.missingField, l.repeatBytes = r.Uint(), r.Uint(), r.Text(), r.Uint()
	l.inherited, l.behind, l.inheritedAt = r.Bool(), r.Bool(), time.Duration(r.Int())
	return r.Err()
}

func (l *ledger) inherit() {
	l.inherited, l.behind, l.inheritedAt = l.bytes() > 0, l.stored() > 0, l.lastClock
}

// nanos and instant store a time that may be the zero one.
func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func instant(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos).UTC()
}
