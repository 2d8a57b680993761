package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/edgepost/edgepost/internal/intx"
)

// OnSettle has fn called in the very transaction that makes a message done,
// dead or expired. A repeat of an event ID is never stored, and is reported
// only to [Inbox.OnReceipt]. An error from fn undoes the transaction and pauses
// the route, and counts as no attempt. Call OnSettle before Run. Several
// functions are called in the order in which they were given.
func (in *Inbox[Tx]) OnSettle(fn func(ctx context.Context, tx Tx, s Settlement) error) {
	in.onSettle.add(fn)
}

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

// settleError is a failure of a hook.
type settleError struct{ error }

func (e settleError) Unwrap() error { return e.error }

// report tells the hooks how a message ended.
func (t *txn) report(it *item, s Settlement) {
	t.giveReceipts(it, s.Outcome, s.Err)
	t.reportSettlement(it, s)
}

func (t *txn) reportSettlement(it *item, s Settlement) {
	if t.onSettle == nil || it.damaged {
		return
	}
	s.Route, s.Message = t.Route, it.message()
	if s.Outcome != Done {
		s.Message.Attempt = int(it.tries)
	}
	t.tell(it.ID, s.Outcome, func() error { return t.onSettle(s) })
}

// tell calls a hook, whose failure fails the transaction.
func (t *txn) tell(id string, outcome State, hook func() error) {
	if t.err != nil {
		return
	}
	t.check(t.callOut(func() error {
		if err := protect(hook); err != nil {
			return settleError{fmt.Errorf("report that message %.200s is %s: %w", id, outcome, err)}
		}
		return nil
	}))
	if t.told++; t.settleSingly.Load() > 0 {
		t.steps = maxSteps // This message is the transaction's last.
	}
}

// paceHooks learns from how a transaction that called hooks has ended. What
// they write for many messages may never fit, as into a small outbox, so after
// a failure those messages get a transaction each.
func (t *txn) paceHooks(err error) {
	if _, failed := errors.AsType[settleError](err); failed {
		t.settleSingly.Store(max(t.settleSingly.Load(), t.told-1))
	} else if err == nil && t.settleSingly.Load() > 0 {
		t.settleSingly.Add(-1)
	}
}
