package inbox

import (
	"bytes"
	"errors"
	"time"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// txn is one route within one transaction. All that it knows is read from the
// transaction, so a rollback or a rerun leaves no trace.
//
// The first failure of the store sticks in err. From then on writes do
// nothing and reads find nothing, and save reports it.
type txn struct {
	*route
	ledger
	saved ledger // as the transaction has it
	data  store.Data
	keys  store.Keys
	log   store.Log
	err   error

	// These call the inbox's hooks, and are nil without any.
	onSettle  func(Settlement) error
	onReceipt func(Receipt) error
	// told counts the calls of hooks.
	told  int64
	wrote bool
	// yielded is true while the code that callOut runs may change the route.
	yielded bool
	// stirred is true once there may be more for the route's worker to do.
	stirred bool
	// buried lists the new dead letters, to be logged after the commit.
	buried []*item
	// steps counts the messages that next has looked at.
	steps int
	// nextDue is when the first retry comes up, once that was looked up.
	nextDue time.Duration
}

func (r *route) begin(data store.Data) *txn {
	t := &txn{route: r, data: data, keys: data.Keys(), log: data.Log(layout.FirstInboxLog + r.number)}
	t.load()
	return t
}

func (t *txn) load() {
	value, found, damaged := t.get(t.key(tagLedger, t.Name))
	t.ledger = ledger{end: 1, cursor: 1}
	if !found {
		damaged = t.has(t.key(tagName, t.Name))
	} else if !damaged {
		damaged = t.decode(value) != nil
	}
	if t.saved = t.ledger; damaged {
		t.recount()
	}
}

// save writes the ledger if anything changed, and has the commit wake those
// whom the change concerns.
func (t *txn) save() error {
	if t.err != nil || !t.wrote && t.ledger == t.saved {
		return t.err
	}
	if t.saved.lastBoot == 0 {
		t.put(t.key(tagName, t.Name), nil)
	}
	t.lastBoot, t.lastClock = t.boot, t.clock.Now()
	t.put(t.key(tagLedger, t.Name), t.encode())
	if t.stirred {
		t.data.Notify(t.work)
	}
	if t.backlog() < t.saved.backlog() || t.bytes() < t.saved.bytes() || t.expired > t.saved.expired {
		t.data.Notify(t.freed)
	}
	t.saved = t.ledger
	return t.err
}

// callOut runs code that is not the inbox's. That code may change this very
// route in the same transaction, by enqueuing for it if it is local, or by
// settling one of its leases. The ledger then has to pass through the store.
func (t *txn) callOut(fn func() error) error {
	if t.yielded = t.Local || t.count[leased]+t.count[handed] > 0; t.yielded {
		t.check(t.save())
	}
	if t.err != nil {
		return t.err
	}
	t.callsOut.Add(1)
	defer t.callsOut.Add(-1)
	err := fn()
	if t.yielded && err == nil {
		t.load()
	}
	return err
}

// callBack is the way back in from callOut.
func (t *txn) callBack(fn func()) error {
	if !t.yielded {
		fn()
		return t.err
	}
	t.load()
	fn()
	return t.save()
}

func (t *txn) check(err error) {
	if t.err == nil {
		t.err = err
	}
}

func (t *txn) get(key []byte) (value []byte, found, damaged bool) {
	if t.err != nil {
		return nil, false, false
	}
	value, err := t.keys.Get(key)
	switch {
	case errors.Is(err, store.ErrCorrupt):
		// A scan tells one damaged value from a damaged file, which says
		// nothing about whether the key is there.
		if e, ok := t.first(key); ok && bytes.Equal(e.Key, key) {
			return nil, true, true
		}
		t.check(err)
	case err != nil && !errors.Is(err, store.ErrNotFound):
		t.err = err
	}
	return value, err == nil, false
}

func (t *txn) has(key []byte) bool {
	_, found, _ := t.get(key)
	return found
}

func (t *txn) put(key, value []byte) {
	if t.err == nil {
		t.err, t.wrote = t.keys.Put(key, value), true
	}
}

func (t *txn) delete(key []byte) {
	if t.err == nil {
		t.err, t.wrote = t.keys.Delete(key), true
	}
}

// scan returns up to limit entries whose keys start with prefix, from the key
// from on. They are copies, so the caller may write while it holds them.
func (t *txn) scan(prefix, from []byte, limit int) []store.Entry {
	if t.err != nil {
		return nil
	}
	var entries []store.Entry
	for e, err := range t.keys.Scan(from, layout.End(prefix)) {
		if err != nil {
			t.err = err
			return nil
		}
		e.Key, e.Value = bytes.Clone(e.Key), bytes.Clone(e.Value)
		if entries = append(entries, e); len(entries) == limit {
			break
		}
	}
	return entries
}

// first returns the lowest entry whose key starts with prefix.
func (t *txn) first(prefix []byte) (store.Entry, bool) {
	if entries := t.scan(prefix, prefix, 1); len(entries) > 0 {
		return entries[0], true
	}
	return store.Entry{}, false
}

// deleteSome deletes a bounded number of the keys with a tag, and reports
// whether there may be more.
func (t *txn) deleteSome(tag byte) (more bool) {
	prefix := t.key(tag, "")
	entries := t.scan(prefix, prefix, maxSteps)
	for _, e := range entries {
		t.delete(e.Key)
	}
	return len(entries) == maxSteps
}

// each shows fn every entry whose key starts with prefix. It must not write.
func (t *txn) each(prefix []byte, fn func(store.Entry)) {
	if t.err != nil {
		return
	}
	for e, err := range t.keys.Scan(prefix, layout.End(prefix)) {
		if t.check(err); err == nil {
			fn(e)
		}
	}
}
