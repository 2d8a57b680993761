package inbox

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// messageLog owns a route's stored messages, the index of each phase, and their
// counts. A message that is applied while it is fresh is written once and
// deleted once. Any other is rewritten with its phase, and indexed.
type messageLog struct {
	keys     *keyspace
	records  store.Log
	counts   *logCounters
	accounts accounts
	turns    turns
	boot     uint64
	// newWork is true once there may be more for the route's worker to do.
	newWork bool
	// nextDue is when the first backoff ends, or 0 until that is looked up.
	nextDue time.Duration
	// steps counts the messages that the transaction has worked through.
	steps int
}

// spent reports whether the transaction has done enough. It must stay short,
// since the application's writes wait for it.
func (l *messageLog) spent() bool { return l.steps >= maxSteps }

// flush lets others in the transaction use the records, if those go through a [runLog].
func (l *messageLog) flush() {
	if run, ok := l.records.(*runLog); ok && l.keys.err == nil {
		l.keys.err = run.flush()
	}
}

// logCounters is the log's part of the stored counters.
type logCounters struct {
	// The messages from cursor up to end are fresh, but for those that have run by
	// turn. The next to arrive gets end.
	cursor, end uint64
	// in counts the messages in each phase, and bytes sums their costs.
	in    [phases]uint64
	bytes uint64
}

// backlog counts the messages that need nothing but time.
func (c *logCounters) backlog() uint64 { return c.in[fresh] + c.in[due] + c.in[untimed] }

func (c *logCounters) stored() uint64 {
	return c.backlog() + c.in[waiting] + c.in[leased] + c.in[handed] + c.in[dead]
}

// countFresh works the number of fresh messages out from the Seqs, in order,
// of those that have run by turn.
func (c *logCounters) countFresh(leftLine []uint64) uint64 {
	from, _ := slices.BinarySearch(leftLine, c.cursor)
	to, _ := slices.BinarySearch(leftLine, c.end)
	return c.end - c.cursor - uint64(to-from)
}

// mayHaveFollowers reports whether fresh messages may be behind one that has failed.
func (c *logCounters) mayHaveFollowers() bool { return c.in[fresh] > 0 && c.in[dead]+c.in[due] > 0 }

var indexTags = [phases]byte{due: tagDue, untimed: tagUntimed, waiting: tagWaiting, leased: tagLeased, handed: tagHanded, dead: tagDead}

func (l *messageLog) indexKey(it *item) []byte {
	tag := indexTags[it.phase]
	switch it.phase {
	case fresh:
		return nil
	case due, leased:
		return l.keys.key(tag, "", it.boot, uint64(it.until), it.msg.Seq)
	case waiting:
		return l.keys.key(tag, it.orderKey, it.rank, it.msg.Seq)
	}
	return l.keys.key(tag, "", it.msg.Seq)
}

// ends returns when the backoff or lease in an index entry is over.
func (l *messageLog) ends(e store.Entry) time.Duration {
	if fromEnd(e.Key, 2) != l.boot {
		return 0
	}
	return time.Duration(fromEnd(e.Key, 1))
}

// read returns message seq, or nil if there is none. A record that cannot be
// read comes back as a damaged item whose phase is not known.
func (l *messageLog) read(seq uint64) (it *item, unreadable bool) {
	if l.keys.err != nil || seq == 0 || seq >= l.counts.end {
		return nil, false
	}
	value, err := l.records.Get(seq)
	switch {
	case err == nil:
		if it, err = decodeItem(seq, value); err != nil {
			return damagedItem(seq, value), true
		}
		it.index = l.indexKey(it)
		return it, false
	case errors.Is(err, store.ErrNotFound):
		return nil, false
	case errors.Is(err, store.ErrCorrupt):
		// A scan yields the record unless more than this record is damaged.
		if e, found, _ := intx.First(l.records.Scan(seq)); found && e.Seq == seq {
			return damagedItem(seq, e.Value), true
		}
	}
	l.keys.check(err)
	return nil, false
}

func damagedItem(seq uint64, value []byte) *item {
	return &item{msg: Message{Seq: seq, Data: bytes.Clone(value)}, damaged: true, cost: messageCost(value)}
}

// fetch returns message seq, which the entry e of p's index points to. If its
// record is damaged or gone, the result is a damaged item that can be moved
// like any other.
func (l *messageLog) fetch(p phase, seq uint64, e store.Entry) *item {
	it, unreadable := l.read(seq)
	switch {
	case it == nil:
		it = damagedItem(seq, nil)
	case !unreadable && it.phase == p:
		it.index = e.Key
		return it
	case !unreadable:
		it = &item{msg: Message{Seq: seq}, damaged: true, stray: true}
	}
	it.phase, it.index = p, e.Key
	if !e.Damaged {
		it.readStub(e.Value)
	}
	return it
}

// at returns the message that an index entry points to.
func (l *messageLog) at(p phase, e store.Entry) *item { return l.fetch(p, fromEnd(e.Key, 0), e) }

// first returns the lowest entry of a phase's index. Only the index of waiting
// messages takes an order key.
func (l *messageLog) first(p phase, orderKey string) (store.Entry, bool) {
	return l.keys.first(l.keys.key(indexTags[p], orderKey))
}

// find returns message seq, or nil. An unreadable one is found only in the
// phases that a message leaves on request. In the others the queue meets it.
func (l *messageLog) find(seq uint64) *item {
	it, unreadable := l.read(seq)
	if it != nil && !unreadable {
		return it
	}
	for _, p := range []phase{dead, handed, leased} {
		key := l.indexKey(&item{msg: Message{Seq: seq}, phase: p, boot: l.boot, until: forever})
		if value, found, damaged := l.keys.get(key); found {
			it = l.fetch(p, seq, store.Entry{Key: key, Value: value, Damaged: damaged})
			it.boot, it.until = l.boot, forever
			return it
		}
	}
	return nil
}

// page returns the numbers of up to limit messages, starting at from.
func (l *messageLog) page(from uint64, limit int, onlyDead bool) (seqs []uint64) {
	if onlyDead {
		for _, e := range l.keys.scanFrom(l.keys.key(tagDead, ""), l.keys.key(tagDead, "", from), limit) {
			seqs = append(seqs, fromEnd(e.Key, 0))
		}
		return seqs
	}
	for e, err := range l.records.Scan(from) {
		l.keys.check(err)
		if err != nil || len(seqs) == limit {
			break
		}
		seqs = append(seqs, e.Seq)
	}
	return seqs
}

// hasHead reports whether a message that is not fresh heads an order key.
func (l *messageLog) hasHead(orderKey string) bool {
	return orderKey != "" && l.counts.stored() > l.counts.in[fresh] && l.keys.has(l.keys.key(tagHead, orderKey))
}

// hasGap reports whether an order key's messages wait for a missing version.
func (l *messageLog) hasGap(orderKey string) bool { return l.keys.has(l.keys.key(tagGap, orderKey)) }

func (l *messageLog) put(seq uint64, value []byte) {
	if l.keys.err == nil {
		l.keys.err, l.keys.wrote = l.records.Put(seq, value), true
	}
	l.counts.bytes += messageCost(value)
}

// add appends a fresh item, whose encoding is value.
func (l *messageLog) add(it *item, value []byte) {
	if bySender := l.turns.route.bySender(); bySender != l.accounts.counts.bySender {
		l.accounts.restart(l.counts.end, bySender)
	}
	it.msg.Seq, it.cost = l.counts.end, messageCost(value)
	l.put(l.counts.end, value)
	l.counts.end++
	l.counts.in[fresh]++
	l.accounts.charge(it)
	l.turns.join(it)
	l.newWork = true
}

// unindex takes an item out of its phase.
func (l *messageLog) unindex(it *item) {
	switch {
	case it.phase != fresh:
		l.keys.delete(it.index)
	case it.msg.Seq == l.counts.cursor:
		l.counts.cursor++
	default:
		l.keys.put(l.leftLineKey(it.msg.Seq), nil)
	}
	if it.phase.inBacklog() {
		l.turns.leave(it)
	}
	l.accounts.refund(it)
	if it.phase == dead {
		l.keys.delete(l.keys.key(tagExpired, "", it.msg.Seq))
	}
	subtract(&l.counts.in[it.phase], 1)
	subtract(&l.counts.bytes, it.cost)
	l.newWork = l.newWork || it.phase == handed
}

// move stores an item, with its changes, in a phase other than fresh.
func (l *messageLog) move(it *item, to phase) {
	l.unindex(it)
	it.phase = to
	value := it.encode()
	it.index, it.cost = l.indexKey(it), messageCost(value)
	l.keys.put(it.index, it.stub())
	l.put(it.msg.Seq, value)
	if it.state() == Expired {
		l.keys.put(l.keys.key(tagExpired, "", it.msg.Seq), nil)
	}
	l.counts.in[to]++
	l.accounts.charge(it)
	if to == due {
		l.newWork, l.nextDue = true, 0
	}
}

// remove deletes an item.
func (l *messageLog) remove(it *item) {
	l.unindex(it)
	if l.keys.err == nil {
		l.keys.err, l.keys.wrote = l.records.Delete(it.msg.Seq, it.msg.Seq), true
	}
	if l.counts.stored() > 0 {
		return
	}
	l.counts.bytes = 0 // Damage may have left the sums too high.
	if l.accounts.counts.bytes+l.accounts.counts.expired > 0 {
		l.accounts.flush()
		l.accounts.restart(l.counts.end, l.accounts.counts.bySender)
	}
}
