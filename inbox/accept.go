package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// Wants reports whether a local route takes messages on the subject.
func (in *Inbox[Tx]) Wants(subject string) bool {
	return slices.ContainsFunc(in.routes.all(), func(r *route) bool { return r.cfg.Local && r.takes(subject) })
}

// MakeRoom readies the local routes for a message, and fails as [Inbox.Deliver]
// would for want of room. It stores no message, so a caller who asks first
// leaves nothing half done after a refusal.
func (in *Inbox[Tx]) MakeRoom(ctx context.Context, tx Tx, m transport.Message) error {
	return in.offer(ctx, tx, m, false)
}

// Deliver gives the local routes a message that this node enqueues in tx. It
// fails with [store.ErrFull] if the quota is used up, and with
// [store.ErrTooLarge] if it could never hold the message. After any error tx
// must be rolled back, since another route may have the message already.
func (in *Inbox[Tx]) Deliver(ctx context.Context, tx Tx, m transport.Message) error {
	return in.offer(ctx, tx, m, true)
}

// offer makes room for m in each local route that wants it, and with deliver
// stores it, until a route refuses. That route's counters are saved all the same:
// the caller may commit, and what was evicted in vain would otherwise stay counted.
func (in *Inbox[Tx]) offer(ctx context.Context, tx Tx, m transport.Message, deliver bool) error {
	var promised uint64 // The routes so far will take this much beyond their reserves.
	for _, r := range in.routes.all() {
		if !r.cfg.Local || !r.takes(m.Subject) {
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
			subtract(&q.share, promised)
			if refusal = q.tooLarge(value); refusal == nil {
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

// accept drops the duplicates among a stream's items and stores the rest, until
// a limit stops it or the transaction has done enough. It returns how many it
// dealt with, and which limit that was.
func accept(t *txn, routes *registry, items []*item) (int, error) {
	t.guards.prune(len(items))
	q := measureQuota(t, routes)
	defer t.guards.series.flush()
	for n, it := range items {
		if t.counts.log.backlog() >= uint64(t.route.cfg.MaxBacklog) {
			return n, backlogError(t.route)
		}
		var value []byte
		if t.route.takes(it.msg.Subject) {
			value = it.encode()
		}
		tooLarge := q.tooLarge(value)
		if cause := it.msg.Headers[transport.OmittedHeader]; cause != "" && value != nil {
			tooLarge = errors.New(cause)
		}
		if tooLarge != nil {
			value = emptied(it, tooLarge).encode()
		}
		full := q.makeRoom(value)
		if full != nil {
			t.queue.next() // Messages that nobody takes must expire too, to give way.
			full = q.makeRoom(value)
		}
		if t.log.spent() {
			return n, nil
		}
		if full != nil {
			return n, full
		}
		t.counts.memory.latest = t.counts.memory.latest.max(it.pos())
		switch {
		case value == nil: // The numbers of the node's own traffic must not count as missing.
			t.guards.series.see(it)
		case tooLarge != nil && !t.guards.knows(it): // No guard notes it, so that a rewind can bring it in.
			addFresh(t, value)
		default:
			acceptOne(t, it, value)
		}
	}
	return len(items), nil
}

// acceptOne stores an item as value, unless a guard skips it.
func acceptOne(t *txn, it *item, value []byte) {
	sum := &t.counts.totals
	v, first := t.guards.onArrival(it, t.counts.log.end)
	if v != pass {
		sum.duplicates++
		if v == sameEvent {
			t.notifier.repeat(it, first)
		}
		return
	}
	if it.ident.absent != "" {
		sum.withoutField, sum.missingField = sum.withoutField+1, it.ident.absent
		t.route.warnAbsent.Do(func() {
			t.route.warn("messages lack a field that their route needs to find repeats; check its name", "missing", sum.missingField, "messages", sum.withoutField)
		})
	}
	addFresh(t, value)
}

func addFresh(t *txn, value []byte) {
	t.log.add(value)
	if t.route.mode == claimed && t.route.cfg.Versions == Strict {
		t.data.Notify(t.route.claims)
	}
}

// emptied returns what stands in for a message that is too large: a dead letter
// to be, without the payload. It has no version, so that to drop it does not
// make a strict route skip the message when it is read again.
func emptied(it *item, cause error) *item {
	short := func(s string) string { return s[:min(len(s), 256)] }
	m := Message{ID: short(it.msg.ID), Subject: short(it.msg.Subject), Sender: short(it.msg.Sender), Time: it.msg.Time}
	if short(it.msg.Key) == it.msg.Key {
		m.Key = it.msg.Key
	}
	if to, asked := it.addressee(); asked {
		m.MessageID, m.Headers = to.messageID, map[string]string{wire.ID: to.messageID, wire.Receipt: "1"}
	}
	fault := fmt.Sprintf("%v, drop this dead letter, which has no payload, and rewind the route to sequence %d", cause, it.streamSeq)
	return &item{msg: m, ident: identity{source: fromPosition, fault: fault}, streamSeq: it.streamSeq, emptied: true}
}

func backlogError(r *route) error {
	return expected{fmt.Errorf("fetching waits until the backlog is under its limit of %d messages", r.cfg.MaxBacklog)}
}
