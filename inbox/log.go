package inbox

import (
	"bytes"
	"errors"

	"github.com/edgepost/edgepost/store"
)

// read returns message seq, or nil if there is none. A record that is damaged
// comes back as a wreck, whose phase is not known.
func (t *txn) read(seq uint64) (it *item, wrecked bool) {
	if t.err != nil || seq == 0 || seq >= t.end {
		return nil, false
	}
	value, err := t.log.Get(seq)
	switch {
	case err == nil:
		if it, err = decodeItem(seq, value); err == nil {
			it.index = t.indexKey(it)
			return it, false
		}
	case errors.Is(err, store.ErrNotFound):
		return nil, false
	case errors.Is(err, store.ErrCorrupt):
		for e, scanErr := range t.log.Scan(seq) {
			if scanErr == nil && e.Seq == seq {
				return wreck(seq, e.Value), true
			}
			break
		}
		t.err = err // More than this record is damaged.
		return nil, false
	default:
		t.err = err
		return nil, false
	}
	return wreck(seq, value), true
}

func wreck(seq uint64, value []byte) *item {
	return &item{Message: Message{Seq: seq, Data: bytes.Clone(value)}, damaged: true, cost: messageCost(value)}
}

// fetch returns message seq, which the entry e of p's index points to. If its
// record is damaged or gone, the result is a wreck that can be moved like any
// other item.
func (t *txn) fetch(p phase, seq uint64, e store.Entry) *item {
	it, wrecked := t.read(seq)
	if it != nil && !wrecked && it.phase == p {
		it.index = e.Key
		return it
	}
	switch {
	case it == nil:
		it = wreck(seq, nil)
	case !wrecked:
		it = &item{Message: Message{Seq: seq}, damaged: true, stray: true}
	}
	it.phase, it.index = p, e.Key
	if !e.Damaged {
		it.readStub(e.Value)
	}
	return it
}

// at returns the message that an index entry points to.
func (t *txn) at(p phase, e store.Entry) *item { return t.fetch(p, fromEnd(e.Key, 0), e) }

// find returns message seq, or nil. A wreck is found only in the phases that
// a message leaves at someone's request; the others come upon it by themselves.
func (t *txn) find(seq uint64) *item {
	it, wrecked := t.read(seq)
	if it != nil && !wrecked {
		return it
	}
	for _, p := range []phase{dead, handed, leased} {
		key := t.indexKey(&item{Message: Message{Seq: seq}, phase: p, boot: t.boot, until: forever})
		if value, found, damaged := t.get(key); found {
			it = t.fetch(p, seq, store.Entry{Key: key, Value: value, Damaged: damaged})
			it.boot, it.until = t.boot, forever
			return it
		}
	}
	return nil
}

// add appends a fresh message to the log.
func (t *txn) add(value []byte) {
	if t.err == nil {
		t.err, t.wrote, t.stirred = t.log.Put(t.end, value), true, true
	}
	if t.kind == pulled && t.Versions == Strict {
		t.data.Notify(t.lent)
	}
	t.end++
	t.count[fresh]++
	t.messageBytes += messageCost(value)
}

// leave takes an item out of its phase.
func (t *txn) leave(it *item) {
	if it.phase == fresh {
		t.cursor = it.Seq + 1
	} else {
		t.delete(it.index)
	}
	if it.phase == dead {
		t.delete(t.key(tagExpired, "", it.Seq))
	}
	less(&t.count[it.phase], 1)
	less(&t.messageBytes, it.cost)
	t.stirred = t.stirred || it.phase == handed
}

// move stores an item, with its changes, in a phase other than fresh.
func (t *txn) move(it *item, to phase) {
	t.leave(it)
	it.phase = to
	value := it.encode()
	it.index, it.cost = t.indexKey(it), messageCost(value)
	if t.put(it.index, it.stub()); t.err == nil {
		t.err = t.log.Put(it.Seq, value)
	}
	if it.state() == Expired {
		t.put(t.key(tagExpired, "", it.Seq), nil)
	}
	t.count[to]++
	t.messageBytes += it.cost
	if to == due {
		t.stirred, t.nextDue = true, 0
	}
}

// remove deletes an item.
func (t *txn) remove(it *item) {
	if t.leave(it); t.err == nil {
		t.err, t.wrote = t.log.Delete(it.Seq, it.Seq), true
	}
	if t.stored() == 0 {
		t.messageBytes = 0 // Whatever damage made of the sum.
	}
}
