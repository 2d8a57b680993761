package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// transactor gives its callers a txn in a transaction of the store, and does
// what must happen before and after that commits.
type transactor[Tx any] struct {
	store                  store.DB[Tx]
	routes                 *registry
	onSettle, onDeadLetter hooks[Tx, Settlement]
	onReceipt              hooks[Tx, Receipt]
}

// within runs fn on a route in a transaction that someone else ends.
func (db *transactor[Tx]) within(ctx context.Context, tx Tx, r *route, fn func(*txn) error) error {
	data, err := db.store.Data(tx)
	if err != nil {
		return err
	}
	t := begin(r, data)
	t.notifier.onSettle, t.notifier.onReceipt = db.onSettle.bind(ctx, tx), db.onReceipt.bind(ctx, tx)
	t.notifier.onDeadLetter = db.onDeadLetter.bind(ctx, tx)
	if t.keys.err == nil {
		err = fn(t)
	}
	if err == nil && slices.ContainsFunc(t.settler.newlyDead, func(it *item) bool { return it.expired }) {
		evictExcess(t, db.routes)
	}
	// After a failure of the store, fn's error comes from reads that found nothing.
	if t.keys.err == nil && err != nil {
		return err
	}
	if err := t.counters.save(); err != nil || !t.keys.wrote {
		return err
	}
	return db.saveSkipped(r.env, data)
}

// saveSkipped adds all readers' skipped ranges to a transaction that writes
// anyway. If that is rolled back, they wait for the next skip or the stop.
func (db *transactor[Tx]) saveSkipped(e *env, data store.Data) error {
	if !e.skipped.CompareAndSwap(true, false) {
		return nil
	}
	for _, r := range db.routes.all() {
		// This takes no txn, since an enclosing call may be changing the counters.
		keys := &keyspace{keys: data.Keys(), route: r.number}
		for _, sub := range r.subscriptions {
			sub.saveSkipped(keys)
		}
		if keys.err != nil {
			return keys.err
		}
	}
	return nil
}

// errNoChange rolls back a transaction, because even an empty commit writes.
var errNoChange = errors.New("nothing changed")

// write runs fn in a transaction that commit, which is Update or Batch, makes.
func (db *transactor[Tx]) write(ctx context.Context, commit func(context.Context, func(Tx) error) error, r *route, fn func(Tx, *txn) error) error {
	var last *txn
	err := commit(ctx, func(tx Tx) error {
		err := db.within(ctx, tx, r, func(t *txn) error {
			last = t
			return fn(tx, t)
		})
		if err == nil && !last.keys.wrote {
			return errNoChange
		}
		return err
	})
	if last != nil && last.notifier.calls > 0 {
		last.notifier.pace(err)
	}
	if err == nil {
		for _, it := range last.settler.newlyDead {
			r.warn("a message became a dead letter", "seq", it.msg.Seq, "id", fmt.Sprintf("%.200s", it.msg.ID), "error", it.attempts.lastError())
		}
	}
	if errors.Is(err, errNoChange) {
		return nil
	}
	return err
}

// update runs fn on a route in a transaction of its own.
func (db *transactor[Tx]) update(ctx context.Context, r *route, fn func(*txn) error) error {
	return db.write(ctx, db.store.Update, r, func(_ Tx, t *txn) error { return fn(t) })
}

// change is update for a function that has no error of its own.
func (db *transactor[Tx]) change(ctx context.Context, r *route, fn func(*txn)) error {
	return db.write(ctx, db.store.Update, r, func(_ Tx, t *txn) error {
		fn(t)
		return nil
	})
}

// view runs fn, which must not write, on a snapshot of a route.
func (db *transactor[Tx]) view(ctx context.Context, r *route, fn func(*txn) error) error {
	return db.store.View(ctx, intx.Data(db.store, func(data store.Data) error {
		t := begin(r, data)
		t.keys.check(fn(t))
		return t.keys.err
	}))
}
