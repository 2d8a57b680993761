package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// A transaction runs at most batchSize handlers, and starts none after
// batchTime, since the application's writes wait for it.
const (
	batchSize = 512
	batchTime = 25 * time.Millisecond
)

// Handle adds a route whose handler runs inside a transaction, before or
// during Run. Its writes, the messages that it enqueues and the record that m
// is done commit together, so it takes effect once.
//
// The handler may be called again even after it has returned nil, because
// messages share a transaction and a neighbour's failure undoes it. It must
// therefore touch nothing outside tx, and must not end tx.
func (in *Inbox[Tx]) Handle(route Route, fn func(ctx context.Context, tx Tx, m Message) error) error {
	return in.add(route, inside, fn != nil, in.serveInside(fn))
}

// HandOver adds a route whose messages fn passes on inside a transaction, for
// example into a table. It is called like a handler of [Inbox.Handle], but
// success leaves the message processing under m.Lease, which outlasts restarts
// and never runs out. End it with [Inbox.Settle], in fn or later. Until then the
// message holds its key and counts toward the quota and [Route.Concurrency].
func (in *Inbox[Tx]) HandOver(route Route, fn func(ctx context.Context, tx Tx, m Message) error) error {
	return in.add(route, handedOver, fn != nil, in.serveInside(fn))
}

// batcher runs a route's handler on many messages in each transaction.
//
// Not every engine has savepoints, so a failure rolls the transaction back.
// The next one runs the messages before it again, and records the failure
// without calling the handler.
type batcher[Tx any] struct {
	in *Inbox[Tx]
	r  *route
	fn func(context.Context, Tx, Message) error

	// failure is the error of message failed, which is not yet recorded.
	failed  uint64
	failure error
	// singly counts the transactions to come that take one message each, to
	// find whose handler keeps a transaction from committing.
	singly int
	watch  watch
}

func (in *Inbox[Tx]) serveInside(fn func(context.Context, Tx, Message) error) func(context.Context, *route) {
	return func(ctx context.Context, r *route) {
		b := &batcher[Tx]{in: in, r: r, fn: fn}
		in.drive(ctx, r, r.work, b.step)
		if b.watch == watching {
			late, cancel := lastWrite(ctx)
			defer cancel()
			// If this fails, the next run takes more care than it needs to.
			_ = in.update(late, r, func(t *txn) error {
				t.watched = false
				return nil
			})
		}
	}
}

// round is what happened in one transaction.
type round struct {
	// only is the message on trial, if there is one.
	only uint64
	// ran counts the handlers called. The last was given message last, and
	// returned failure.
	ran     int
	last    uint64
	failure error
	// suspect is the next message, if it must be tried by itself.
	suspect *item
	idle    time.Duration
	watch   watch
}

func (b *batcher[Tx]) step(ctx context.Context) (time.Duration, error) {
	var rd round
	err := func() error {
		b.in.stage.RLock()
		defer b.in.stage.RUnlock()
		return b.transact(ctx, &rd)
	}()
	if err == nil && rd.suspect != nil {
		err = b.in.trial(ctx, b.r, rd.suspect, func(seq uint64) error { return b.transact(ctx, &round{only: seq}) })
	}
	return rd.idle, err
}

// transact runs one transaction, and works out who is to blame if it fails.
func (b *batcher[Tx]) transact(ctx context.Context, rd *round) error {
	err := b.in.write(ctx, b.in.db.Update, b.r, func(tx Tx, t *txn) error { return b.fill(ctx, tx, t, rd) })
	b.failed, b.failure = 0, nil
	if err == nil {
		b.watch, b.singly = rd.watch, max(b.singly-1, 0)
		return nil
	}
	rd.idle, rd.suspect = 0, nil
	_, reporting := errors.AsType[settleError](err)
	switch {
	case ctx.Err() != nil, rd.ran == 0, storeFailed(err), blameless(rd.failure):
		return b.salvage(rd, err)
	case rd.failure != nil:
		b.failed, b.failure = rd.last, rd.failure
	case reporting, errors.Is(err, store.ErrCorrupt):
		return b.salvage(rd, err)
	case rd.ran > 1 || b.singly == 0:
		b.singly = rd.ran
	default:
		// If the store is at fault after all, recording this will fail too.
		b.failed, b.failure = rd.last, fmt.Errorf("the handler's transaction could not commit: %w", err)
	}
	return nil
}

// salvage returns the error that pauses the route, once the messages before
// the one that met it have gone through. They may be what makes room.
func (b *batcher[Tx]) salvage(rd *round, err error) error {
	if rd.ran > 1 {
		b.singly = rd.ran
		return nil
	}
	return err
}

// storeFailed reports whether err tells of the disk or the database.
func storeFailed(err error) bool {
	// SQLite's errors are known by name, so that programs on bbolt need not link it.
	var coded interface{ Code() int }
	if errors.As(err, &coded) && fmt.Sprintf("%T", coded) == "*sqlite.Error" {
		const noMemory, readOnly, ioError, corrupt = 7, 8, 10, 11
		if slices.Contains([]int{noMemory, readOnly, ioError, corrupt}, coded.Code()&0xff) {
			return true
		}
	}
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EIO) || blameless(err)
}

// fill runs handlers until the transaction has had enough.
func (b *batcher[Tx]) fill(ctx context.Context, tx Tx, t *txn, rd *round) error {
	rd.watch = t.resumeWatch(b.watch)
	if t.reclaim() == 0 {
		return nil
	}
	limit, start := batchSize, time.Now()
	if b.singly > 0 || rd.only != 0 {
		limit = 1
	}
	for rd.ran < limit && ctx.Err() == nil && (rd.ran == 0 || b.failure != nil || time.Since(start) < batchTime) {
		if t.kind == handedOver && t.count[handed] >= uint64(t.Concurrency) {
			rd.idle = forever
			break
		}
		it := t.next()
		if it == nil {
			rd.idle, rd.watch = t.idle(), t.relax(rd.watch)
			return nil
		}
		if it.Seq == b.failed {
			t.conclude(it, b.failure)
			return nil
		}
		if rd.only == 0 {
			if t.suspect(it) {
				rd.suspect = it
				break
			}
			if rd.watch == unwatched {
				t.watched, rd.watch = true, watching
				return nil
			}
		} else if it.Seq != rd.only {
			break
		}
		rd.ran, rd.last = rd.ran+1, it.Seq
		if rd.failure = b.apply(ctx, tx, t, it); rd.failure != nil {
			return rd.failure
		}
		if t.err != nil {
			return t.err
		}
	}
	if rd.ran > 0 && rd.watch == watching {
		t.watched, rd.watch = false, trusted
	}
	return nil
}

// apply calls the handler. The write that follows it fails if the handler has
// ended the transaction, so the blame cannot slip to the next message.
func (b *batcher[Tx]) apply(ctx context.Context, tx Tx, t *txn, it *item) error {
	m := it.message()
	if t.kind == handedOver {
		m = t.lend(it, handed, forever)
	}
	var returned atomic.Bool
	m.once = func(key string) error {
		if returned.Load() {
			return errOnceOutside
		}
		return t.claimKey(key)
	}
	err := t.callOut(func() error {
		defer returned.Store(true)
		return t.call(intx.Mark(ctx), m, func(ctx context.Context) error { return b.fn(ctx, tx, m) })
	})
	switch {
	case t.err != nil:
		return nil // The store's failure comes first.
	case err != nil:
		return err
	case t.kind == handedOver:
		t.put(t.key(tagName, t.Name), nil) // The message itself may be settled by now.
	default:
		t.finish(it, false)
	}
	return nil
}

func (t *txn) claimKey(key string) error {
	if key == "" {
		return Permanent(fmt.Errorf("%w: the business key is empty", store.ErrInvalid))
	}
	var free bool
	if err := t.callBack(func() { free = t.once(key) }); err != nil || free {
		return err
	}
	return fmt.Errorf("business key %q was %w", key, ErrAlreadyApplied)
}
