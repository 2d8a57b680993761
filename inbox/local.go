package inbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// Wants reports whether a local route takes messages on the subject.
func (in *Inbox[Tx]) Wants(subject string) bool {
	return slices.ContainsFunc(in.routes.all(), func(r *route) bool { return r.takesEnqueued(subject) })
}

// MakeRoom readies the local routes for a message, and fails as [Inbox.Deliver]
// would for want of room. It stores no message, so a caller who asks first
// leaves nothing half done after a refusal.
func (in *Inbox[Tx]) MakeRoom(ctx context.Context, tx Tx, m transport.Message) error {
	return in.offer(ctx, tx, m, 0, false)
}

// Deliver gives the local routes a message that this node enqueues in tx. It
// fails with [store.ErrFull] if the quota is used up, and with
// [store.ErrTooLarge] if it could never hold the message. After any error tx
// must be rolled back, since another route may have the message already.
func (in *Inbox[Tx]) Deliver(ctx context.Context, tx Tx, m transport.Message) error {
	return in.offer(ctx, tx, m, 0, true)
}

// Offer gives m to all local routes that take it, or to none: it is [Inbox.MakeRoom] and
// [Inbox.Deliver] in one. Unless limit is zero, it also fails if a route would then hold
// more than so many bytes of messages, its dead letters included. The last eighth of that
// and of the route's share is then kept for calls with the context of a handler or a hook.
func (in *Inbox[Tx]) Offer(ctx context.Context, tx Tx, m transport.Message, limit int64) error {
	takers := 0
	for _, r := range in.routes.all() {
		if r.takesEnqueued(m.Subject) {
			takers++
		}
	}
	if takers > 1 { // The refusal of a single route leaves nothing half done.
		if err := in.offer(ctx, tx, m, limit, false); err != nil {
			return err
		}
	}
	return in.offer(ctx, tx, m, limit, true)
}

// offer makes room for m in each local route that wants it, and with deliver
// stores it, until a route refuses. That route's counters are saved all the same:
// the caller may commit, and what was evicted in vain would otherwise stay counted.
func (in *Inbox[Tx]) offer(ctx context.Context, tx Tx, m transport.Message, limit int64, deliver bool) error {
	var promised uint64 // The routes so far will take this much beyond their reserves.
	for _, r := range in.routes.all() {
		if !r.takesEnqueued(m.Subject) {
			continue
		}
		var refusal error
		err := in.db.within(ctx, tx, r, func(t *txn) error {
			if in.routes.closed.Load() {
				return errClosed
			}
			it := localItem(r, m)
			t.guards.prune(1)
			value, q := it.encode(), measureQuota(t, &in.routes)
			q.withhold(promised)
			var kept int64
			if limit > 0 && t.counts.log.stored() > 0 && !settling(ctx) {
				kept = limit / settlingPart
				q.withhold(q.share / settlingPart)
			}
			if refusal = cmp.Or(q.tooLarge(value), withinLimit(t, value, limit, kept)); refusal == nil {
				refusal = q.makeRoom(value)
			}
			if !deliver {
				held := t.counts.bytes()
				promised += max(held+roomFor(value), q.reserved) - max(held, q.reserved)
			} else if refusal == nil {
				acceptOne(t, it, value)
			}
			return nil
		})
		if err := cmp.Or(err, refusal); err != nil {
			return fmt.Errorf("deliver %s to route %s: %w", m.Subject, r.cfg.Name, err)
		}
	}
	return nil
}

// One part in settlingPart of a route's room is kept for what is enqueued while a message
// is settled. If publishers could fill it all, a route that enqueues for itself, or for
// one that enqueues for it, would wait for room that only its own progress can make.
const settlingPart = 8

// inHandler is a key in the context of each handler.
type inHandler struct{}

func settling(ctx context.Context) bool { return intx.Marked(ctx) || ctx.Value(inHandler{}) != nil }

// withinLimit fails if the limit of [Inbox.Offer], less what is kept, leaves no room for a
// message. Expired dead letters give way to it, as they do under the quota.
func withinLimit(t *txn, value []byte, limit, kept int64) error {
	need := messageCost(value)
	if limit <= 0 {
		return nil
	}
	if need > uint64(limit) {
		return fmt.Errorf("the message is %w: it needs %d bytes, and its lane's quota is %d", store.ErrTooLarge, need, limit)
	}
	for t.counts.log.bytes+need > uint64(limit-kept) {
		if !evictExpired(t) {
			return fmt.Errorf("the route is %w: it holds %d bytes of messages, needs %d more and may have %d of the lane's quota of %d; %s",
				store.ErrFull, t.counts.log.bytes, need, limit-kept, limit, remedy(&t.counts))
		}
	}
	return nil
}
