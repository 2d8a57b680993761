package inbox

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/edgepost/edgepost/transport"
)

// Wants reports whether a local route takes messages on the subject.
func (in *Inbox[Tx]) Wants(subject string) bool {
	for _, r := range in.all() {
		if r.Local && r.takes(subject) {
			return true
		}
	}
	return false
}

// MakeRoom readies the local routes for a message, and fails as [Inbox.Deliver]
// would for want of room. It stores no message, so a caller who asks first
// leaves nothing half done after a refusal.
func (in *Inbox[Tx]) MakeRoom(ctx context.Context, tx Tx, m transport.Message) error {
	var promised uint64
	return in.eachLocal(ctx, tx, m, func(t *txn, _ *item, value []byte, s share) error {
		// The routes before this one are about to take their room too.
		less(&s.now, promised)
		if err := t.makeRoom(&s, value); err != nil {
			return err
		}
		// What is reserved for this route is no part of the others' shares as it is.
		promised += max(t.bytes()+roomFor(value), s.reserved) - max(t.bytes(), s.reserved)
		return nil
	})
}

// Deliver gives the local routes a message that this node enqueues in tx. It
// fails with [store.ErrFull] if the quota is used up, and with
// [store.ErrTooLarge] if it could never hold the message. After any error tx
// must be rolled back, since another route may have the message already.
func (in *Inbox[Tx]) Deliver(ctx context.Context, tx Tx, m transport.Message) error {
	return in.eachLocal(ctx, tx, m, func(t *txn, it *item, value []byte, s share) error {
		if err := t.makeRoom(&s, value); err != nil {
			return err
		}
		// Nothing resends a local message, so only its event ID can repeat.
		t.addUnlessRepeat(it, value, it.source == fromUser)
		return nil
	})
}

// eachLocal calls take for each local route that wants m and could ever hold it,
// until one refuses. That route's counts are saved all the same: the caller may
// commit, and what gave way in vain would otherwise stay counted.
func (in *Inbox[Tx]) eachLocal(ctx context.Context, tx Tx, m transport.Message, take func(t *txn, it *item, value []byte, s share) (refusal error)) error {
	for _, r := range in.all() {
		if !r.Local || !r.takes(m.Subject) {
			continue
		}
		var refusal error
		err := in.within(ctx, tx, r, func(t *txn) error {
			if t.closed.Load() {
				return errClosed
			}
			it := t.localItem(m)
			t.tidy(1)
			value, share := it.encode(), t.share()
			if refusal = t.tooLarge(share, value); refusal == nil {
				refusal = take(t, it, value, share)
			}
			return nil
		})
		if err == nil {
			err = refusal
		}
		if err != nil {
			return fmt.Errorf("deliver %s to route %s: %w", m.Subject, r.Name, err)
		}
	}
	return nil
}

func (t *txn) localItem(m transport.Message) *item {
	it := newItem(m)
	if it.Sender = t.cfg.Name; it.ID == "" {
		it.ID, it.source = rand.Text(), fromPlace
	}
	t.identify(it, int64(t.clock.Now()))
	return it
}
