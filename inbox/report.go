package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// maxRepeats is how many repeats can wait for the outcome of one message. All
// their receipts are given in the transaction that settles it.
const maxRepeats = 100

var (
	errFirstGone      = errors.New("it repeats an event whose first message was dropped or lost before it was applied; send it under a new event ID")
	errTooManyRepeats = fmt.Errorf("it repeats an event that is not yet applied, and %d later repeats wait for that; see their receipts", maxRepeats)
)

// hooks are the user's functions that hear of an Event within its transaction.
type hooks[Tx, Event any] struct {
	mu  sync.Mutex
	fns []func(context.Context, Tx, Event) error
}

func (h *hooks[Tx, Event]) add(fn func(context.Context, Tx, Event) error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fns = append(slices.Clip(h.fns), fn)
}

// bind returns a function that calls them all in tx, or nil if there are none.
func (h *hooks[Tx, Event]) bind(ctx context.Context, tx Tx) func(Event) error {
	h.mu.Lock()
	fns := h.fns
	h.mu.Unlock()
	if len(fns) == 0 {
		return nil
	}
	return func(e Event) error {
		for _, fn := range fns {
			if err := fn(intx.Mark(ctx), tx, e); err != nil {
				return err
			}
		}
		return nil
	}
}

// reporter tells the hooks how a route's messages end. It owns the repeats that
// wait for the outcome of their event's first message, and the count of their bytes.
type reporter struct {
	route    *route
	keys     *keyspace
	log      *messageLog
	counters *counterStore
	// onSettle and onReceipt are nil if the inbox has no such hooks.
	onSettle  func(Settlement) error
	onReceipt func(Receipt) error
	// calls counts the calls of hooks in this transaction.
	calls int64
}

// hookError is a failure of a hook, for which no message is to blame.
type hookError struct{ error }

func (e hookError) Unwrap() error { return e.error }

func (rp *reporter) settlement(it *item, s Settlement) {
	if rp.onSettle == nil || it.damaged {
		return
	}
	s.Route, s.Message = rp.route.cfg, it.message()
	if s.Outcome != Done {
		s.Message.Attempt = int(it.attempts.tries)
	}
	rp.call(it.msg.ID, s.Outcome, func() error { return rp.onSettle(s) })
}

func (rp *reporter) receipt(to addressee, outcome State, cause error) {
	if rp.onReceipt != nil {
		rp.call(to.messageID, outcome, func() error {
			return rp.onReceipt(Receipt{Route: rp.route.cfg, MessageID: to.messageID, Sender: to.sender, Outcome: outcome, Err: cause})
		})
	}
}

// call calls a hook, whose failure fails the transaction.
func (rp *reporter) call(id string, outcome State, hook func() error) {
	if rp.keys.err != nil {
		return
	}
	rp.keys.check(rp.counters.callOut(func() error {
		if err := protect(hook); err != nil {
			return hookError{fmt.Errorf("report that message %.200s is %s: %w", id, outcome, err)}
		}
		return nil
	}))
	rp.calls++
	if rp.route.settleSingly.Load() > 0 {
		rp.log.steps = maxSteps // This message is the transaction's last.
	}
}

// pace is told how the transaction has ended. What hooks write for many messages
// may never fit, as into a small outbox, so after a hook's failure those messages
// get a transaction each.
func (rp *reporter) pace(err error) {
	singly := &rp.route.settleSingly
	if _, failed := errors.AsType[hookError](err); failed {
		singly.Store(max(singly.Load(), rp.calls-1))
	} else if err == nil && singly.Load() > 0 {
		singly.Add(-1)
	}
}

// receipts answers an item that has ended, and the repeats that wait for it. They go
// on waiting for a dead letter, since it may be retried.
func (rp *reporter) receipts(it *item, outcome State, cause error) {
	repeats := rp.repeatsOf(it.msg.Seq)
	if it.phase != dead {
		rp.deleteRepeats(repeats)
	}
	if to, asked := it.addressee(); asked {
		rp.receipt(to, outcome, cause)
	}
	for _, e := range repeats {
		rp.answerRepeat(e, outcome, repeatError(cause))
	}
}

func repeatError(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("it repeats an event whose first message was not applied: %w", cause)
}

// repeat answers a new message for a known event, now or later. The event's
// first message has the Seq firstSeq, which is 0 if it was applied.
func (rp *reporter) repeat(it *item, firstSeq uint64) {
	to, asked := it.addressee()
	if !asked || rp.onReceipt == nil {
		return
	}
	if firstSeq == 0 {
		rp.receipt(to, Done, nil)
		return
	}
	first := rp.log.find(firstSeq)
	if first == nil || first.damaged {
		rp.receipt(to, Dead, errFirstGone)
		return
	}
	rp.addRepeat(firstSeq, to)
	if first.phase == dead {
		rp.receipt(to, first.state(), repeatError(errors.New(first.attempts.lastError())))
	}
}

// addRepeat makes a repeat wait for the outcome of message seq. If too many do,
// the oldest is refused, since its sender is the likeliest to have given up.
func (rp *reporter) addRepeat(seq uint64, to addressee) {
	repeats := rp.repeatsOf(seq)
	var number uint64
	if len(repeats) > 0 {
		number = fromEnd(repeats[len(repeats)-1].Key, 0) + 1
	}
	value := to.encode()
	rp.keys.put(rp.keys.key(tagRepeat, "", seq, number), value)
	rp.counters.now.repeatBytes += messageCost(value)
	if len(repeats) == maxRepeats {
		rp.deleteRepeats(repeats[:1])
		rp.answerRepeat(repeats[0], Dead, errTooManyRepeats)
	}
}

func (rp *reporter) repeatsOf(seq uint64) []store.Entry {
	if rp.counters.now.repeatBytes == 0 {
		return nil
	}
	return rp.keys.scan(rp.keys.key(tagRepeat, "", seq), maxRepeats)
}

func (rp *reporter) answerRepeat(e store.Entry, outcome State, cause error) {
	r := record.Read(e.Value)
	to := addressee{r.Text(), r.Text()}
	if !e.Damaged && r.Err() == nil {
		rp.receipt(to, outcome, cause)
	}
}

func (rp *reporter) forgetRepeats(seq uint64) { rp.deleteRepeats(rp.repeatsOf(seq)) }

func (rp *reporter) deleteRepeats(repeats []store.Entry) {
	for _, e := range repeats {
		rp.keys.delete(e.Key)
		subtract(&rp.counters.now.repeatBytes, messageCost(e.Value))
	}
}
