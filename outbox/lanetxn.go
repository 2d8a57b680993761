package outbox

import (
	"iter"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// laneTxn is a lane within one transaction. Its methods change the lane's
// records and its counts together.
type laneTxn struct {
	lane   *lane
	log    store.Log
	keys   store.Keys
	state  laneState
	stored []byte // the state as the store has it, to tell whether it changed
}

// catchUp counts the records that were appended since the state was stored.
func (lt *laneTxn) catchUp() error {
	for e, err := range lt.log.Scan(lt.state.last + 1) {
		if err != nil {
			return err
		}
		lt.count(e)
	}
	return nil
}

func (lt *laneTxn) count(e store.Entry) {
	s := &lt.state
	// Drops always store the state, so a hole here is a record lost to
	// damage. It counts as pending until the relay reports it.
	s.pending += e.Seq - s.last - 1
	s.last = e.Seq
	s.bytes += cost(e.Value)
	if isStub(e.Value) {
		return
	}
	s.pending++
	if !e.Damaged {
		head := peek(e.Value)
		s.clock = max(s.clock, head.at)
		if head.msg.TTL > 0 {
			s.expiring = e.Seq
		}
	}
}

// append adds rec to the end of the lane.
func (lt *laneTxn) append(rec []byte) error {
	seq := lt.state.last + 1
	if err := lt.log.Put(seq, rec); err != nil {
		return err
	}
	lt.count(store.Entry{Seq: seq, Value: rec})
	lt.lane.tail.Store(seq)
	return nil
}

// entry returns the record at seq. A hole reads as a stub.
func (lt *laneTxn) entry(seq uint64) (entry, error) {
	e, _, err := intx.First(lt.log.Scan(seq))
	if err != nil || e.Seq != seq {
		return entry{seq: seq, stub: true}, err
	}
	return decodeEntry(e), nil
}

// deadLetter returns the dead letter that was enqueued at seq, or nil.
func (lt *laneTxn) deadLetter(seq uint64) (*entry, error) {
	e, found, err := intx.First(intx.Under(lt.keys, seqKey(deadKeys, lt.lane.number, seq)))
	if !found {
		return nil, err
	}
	return new(decodeDead(e)), nil
}

// scanDead yields the lane's dead letters from the sequence first on.
func (lt *laneTxn) scanDead(first uint64) iter.Seq2[store.Entry, error] {
	return lt.keys.Scan(seqKey(deadKeys, lt.lane.number, first), layout.End(laneKey(deadKeys, lt.lane.number)))
}

func (lt *laneTxn) series() (seriesList, error) { return readSeries(lt.keys, lt.lane.number) }

// acked returns how far the broker has acknowledged the lane, including what
// the relay has not stored yet.
func (lt *laneTxn) acked() uint64 {
	if p := lt.lane.unsaved.Load(); p != nil && p.from == lt.state.sent {
		return p.to.seq
	}
	return lt.state.sent
}

func (lt *laneTxn) stateAt(seq uint64) State {
	switch {
	case seq <= lt.state.confirmable:
		return Confirmed
	case seq <= lt.acked():
		return Sent
	}
	return Pending
}

// takeOut replaces the pending record e with a stub.
func (lt *laneTxn) takeOut(e *entry) error {
	if err := lt.log.Put(e.seq, stub); err != nil {
		return err
	}
	lt.state.pending = less(lt.state.pending, 1)
	lt.state.bytes += cost(stub) - e.cost
	return lt.unindexLatest(e.slot(), e.seq)
}

// putBack undoes takeOut.
func (lt *laneTxn) putBack(seq uint64, rec []byte) error {
	// Later messages may have been sent while this one was out.
	if err := forbidResuming(lt.keys); err != nil {
		return err
	}
	lt.state.pending++
	lt.state.bytes += cost(rec) - cost(stub)
	return lt.log.Put(seq, rec)
}

// drop removes a pending message on purpose, and adds it to counter.
func (lt *laneTxn) drop(e *entry, counter *uint64) error {
	if err := lt.log.Delete(e.seq, e.seq); err != nil {
		return err
	}
	lt.state.pending = less(lt.state.pending, 1)
	lt.state.bytes -= e.cost
	*counter++
	return lt.unindexLatest(e.slot(), e.seq)
}

// latest returns the sequence of the last keep-latest message in a slot.
func (lt *laneTxn) latest(slot string) (uint64, error) {
	rec, err := optional(lt.keys, aggregateKey(latestKeys, lt.lane.number, slot))
	return record.Read(rec).Uint(), err
}

// replaceable returns the message that a new one in the slot would replace, or nil.
func (lt *laneTxn) replaceable(slot string) (*entry, error) {
	if slot == "" {
		return nil, nil
	}
	seq, err := lt.latest(slot)
	if err != nil || seq < lt.state.firstDroppable() {
		return nil, err
	}
	e, err := lt.entry(seq)
	if e.slot() != slot {
		return nil, err
	}
	e.msg.Data = nil
	return &e, nil
}

// indexLatest lets a later message replace the one at seq, if that has a slot.
func (lt *laneTxn) indexLatest(slot string, seq uint64) error {
	if slot == "" {
		return nil
	}
	var w record.Writer
	w.Uint(seq)
	return lt.keys.Put(aggregateKey(latestKeys, lt.lane.number, slot), w)
}

// unindexLatest undoes indexLatest for a message that can no longer be replaced.
func (lt *laneTxn) unindexLatest(slot string, seq uint64) error {
	if slot == "" {
		return nil
	}
	if latest, err := lt.latest(slot); err != nil || latest != seq {
		return err
	}
	return lt.keys.Delete(aggregateKey(latestKeys, lt.lane.number, slot))
}
