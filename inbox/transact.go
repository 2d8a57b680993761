package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// within runs fn on a route in a transaction that someone else ends.
func (in *Inbox[Tx]) within(ctx context.Context, tx Tx, r *route, fn func(*txn) error) error {
	data, err := in.db.Data(tx)
	if err != nil {
		return err
	}
	t := r.begin(data)
	t.onSettle, t.onReceipt = in.onSettle.bind(ctx, tx), in.onReceipt.bind(ctx, tx)
	if t.err == nil {
		err = fn(t)
	}
	if err == nil && slices.ContainsFunc(t.buried, func(it *item) bool { return it.expired }) {
		t.evictExcess()
	}
	if t.err != nil {
		return t.err // What fn made of the store's silence does not count.
	}
	if err != nil {
		return err
	}
	if err := t.save(); err != nil || !t.wrote {
		return err
	}
	return in.carryPassages(data)
}

// errNoChange rolls back a transaction, because even an empty commit writes.
var errNoChange = errors.New("nothing changed")

// update runs fn on a route in a transaction of its own.
func (in *Inbox[Tx]) update(ctx context.Context, r *route, fn func(*txn) error) error {
	return in.write(ctx, in.db.Update, r, func(_ Tx, t *txn) error { return fn(t) })
}

// write runs fn in a transaction that commit, which is Update or Batch, makes.
func (in *Inbox[Tx]) write(ctx context.Context, commit func(context.Context, func(Tx) error) error, r *route, fn func(Tx, *txn) error) error {
	var last *txn
	err := commit(ctx, func(tx Tx) error {
		err := in.within(ctx, tx, r, func(t *txn) error {
			last = t
			return fn(tx, t)
		})
		if err == nil && !last.wrote {
			return errNoChange
		}
		return err
	})
	if last != nil && last.told > 0 {
		last.paceHooks(err)
	}
	if err == nil {
		for _, it := range last.buried {
			r.cfg.Logger.Warn("a message became a dead letter", "route", r.Name, "seq", it.Seq, "id", fmt.Sprintf("%.200s", it.ID), "error", it.errors[len(it.errors)-1])
		}
	}
	if errors.Is(err, errNoChange) {
		return nil
	}
	return err
}

func (in *Inbox[Tx]) view(ctx context.Context, fn func(store.Data) error) error {
	return in.db.View(ctx, intx.Data(in.db, fn))
}

// look runs fn, which must not write, on a snapshot of a route.
func (in *Inbox[Tx]) look(ctx context.Context, r *route, fn func(*txn) error) error {
	return in.view(ctx, func(data store.Data) error {
		t := r.begin(data)
		err := fn(t)
		if t.err != nil {
			return t.err
		}
		return err
	})
}
