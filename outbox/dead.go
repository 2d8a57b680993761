package outbox

import (
	"bytes"
	"fmt"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// park makes a dead letter of the pending record e of lane lt, and logs that.
func park(t *txn, lt *laneTxn, e entry, cause string) error {
	return makeDead(t, lt, e, cause, true)
}

// makeDead stores the dead letter under the address where the message was enqueued.
func makeDead(t *txn, lt *laneTxn, e entry, cause string, logged bool) error {
	if err := lt.takeOut(&e); err != nil {
		return err
	}
	origin := address{lt.lane.number, e.seq}
	if e.whole() {
		origin = e.origin
	}
	home, err := t.lane(origin.lane)
	if err != nil {
		return err
	}
	if twin, err := home.deadLetter(origin.seq); twin != nil || err != nil {
		return err // Two copies of a message make one dead letter.
	}
	e.cause = cause
	rec := e.encodeDead()
	home.state.dead++
	home.state.deadBytes += deadCost(rec)
	if logged && !e.behind {
		list, err := home.series()
		if err != nil {
			return err
		}
		t.cfg.Logger.Warn("a message became a dead letter", "id", list.id(origin.seq).String(), "subject", e.msg.Subject, "cause", cause)
	}
	// A replay holds nothing back, since later messages of its key were sent long ago.
	if e.msg.Key != "" && e.replay == 0 {
		if err := t.keys.Put(behindKey(origin.lane, e.msg.Key, origin.seq), nil); err != nil {
			return err
		}
	}
	return t.keys.Put(seqKey(deadKeys, origin.lane, origin.seq), rec)
}

// parkBehind parks a message that only waits for an earlier one of its key.
func parkBehind(t *txn, lt *laneTxn, e entry) error {
	e.behind = true
	return park(t, lt, e, causeBehind)
}

// deadBefore returns the sequence of the earliest dead letter that e has to
// wait for, or 0. Only a message with a key waits, and a replay never does.
func deadBefore(t *txn, e *entry) (uint64, error) {
	if e.msg.Key == "" || e.replay != 0 {
		return 0, nil
	}
	first, _, err := intx.First(intx.Under(t.keys, aggregateKey(behindKeys, e.origin.lane, e.msg.Key)))
	if err != nil || seqOf(first.Key) >= e.origin.seq {
		return 0, err
	}
	return seqOf(first.Key), nil
}

// checkRetry says why the dead letter d can never be sent.
func checkRetry(cfg *Config, d *entry) error {
	if !d.whole() {
		return fmt.Errorf("%w: it is damaged", store.ErrConflict)
	}
	// EnqueueDead lets in messages that must never reach the link.
	return d.published().check(cfg)
}

// checkRetryNow also says so if d has to wait for an earlier dead letter.
func checkRetryNow(t *txn, lt *laneTxn, d *entry) error {
	list, err := lt.series()
	if err != nil {
		return err
	}
	if err := checkRetry(t.cfg, d); err != nil {
		return fmt.Errorf("dead letter %v can only be dropped: %w", list.id(d.seq), err)
	}
	earlier, err := deadBefore(t, d)
	if earlier != 0 {
		return fmt.Errorf("%w: dead letter %v has the same key and comes first; retry or drop that one", store.ErrConflict, list.id(earlier))
	}
	return err
}

// dropDead deletes the dead letter d for good, and has the receiver told.
func dropDead(_ *txn, lt *laneTxn, d *entry) error {
	if d.replay == 0 {
		list, err := lt.series()
		if err != nil {
			return err
		}
		lt.state.dropped.Dead++
		lt.state.untold = list.withHole(lt.state.untold, d.seq, d.seq)
	}
	return removeDead(lt, d)
}

func removeDead(lt *laneTxn, d *entry) error {
	s, number := &lt.state, lt.lane.number
	s.dead, s.deadBytes = less(s.dead, 1), s.deadBytes-d.cost
	if s.dead == 0 {
		s.deadBytes = 0
	}
	if err := lt.keys.Delete(seqKey(deadKeys, number, d.seq)); err != nil {
		return err
	}
	if err := removeLocalStub(lt, d); err != nil {
		return err
	}
	if d.whole() {
		return lt.keys.Delete(behindKey(number, d.msg.Key, d.seq))
	}
	// The message's key cannot be read, so its behindKey is found by sequence.
	var key []byte
	for e, err := range intx.Under(lt.keys, laneKey(behindKeys, number)) {
		if err != nil {
			return err
		}
		if seqOf(e.Key) == d.seq {
			key = bytes.Clone(e.Key)
		}
	}
	if key == nil {
		return nil
	}
	return lt.keys.Delete(key)
}

// The retry lane carries copies of dead letters that were revived after their
// own lane had passed them. Messages with a key wait for it to drain. So to keep
// a key's order, no copy may come before an earlier message of its key.

// eachCopy calls fn, which may write, for each pending copy in the retry lane
// that is wanted.
func eachCopy(t *txn, wanted func(*entry) bool, fn func(*txn, *laneTxn, entry) error) error {
	retries, err := t.lane(retryLog)
	if err != nil {
		return err
	}
	var seqs []uint64
	for stored, err := range retries.log.Scan(retries.state.sent + 1) {
		if err != nil {
			return err
		}
		if e := decodeEntry(stored); e.whole() && wanted(&e) {
			seqs = append(seqs, e.seq)
		}
	}
	for _, seq := range seqs {
		e, err := retries.entry(seq)
		if err == nil {
			err = fn(t, retries, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// returnCopies moves copies back to their own lanes, where a rewound lane will
// pass their addresses again. The transaction must have read all lanes.
func returnCopies(t *txn) error {
	ahead := func(e *entry) bool {
		home := t.openedLane(e.origin.lane)
		return home != nil && home.state.sent < e.origin.seq && e.origin.seq <= home.state.last
	}
	return eachCopy(t, ahead, func(t *txn, retries *laneTxn, e entry) error {
		if err := retries.takeOut(&e); err != nil {
			return err
		}
		return t.openedLane(e.origin.lane).putBack(e.origin.seq, e.encode())
	})
}

// parkLaterCopies makes dead letters of the copies that must follow d. The
// relay would do so only on reaching them, when d may be queued behind them.
func parkLaterCopies(t *txn, d *entry) error {
	if d.msg.Key == "" || d.replay != 0 {
		return nil
	}
	return eachCopy(t, func(e *entry) bool {
		return e.msg.Key == d.msg.Key && e.origin.lane == d.origin.lane && e.origin.seq > d.seq
	}, parkBehind)
}

// parkHeldCopies does the work of parkLaterCopies for all dead letters, in one
// pass over the retry lane.
func parkHeldCopies(t *txn) error {
	keyed := func(e *entry) bool { return e.msg.Key != "" }
	return eachCopy(t, keyed, func(t *txn, retries *laneTxn, e entry) error {
		if earlier, err := deadBefore(t, &e); earlier == 0 {
			return err
		}
		return parkBehind(t, retries, e)
	})
}
