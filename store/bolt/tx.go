package bolt

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// A write is a write transaction that the store began.
type write struct {
	buckets
	data  engine.Data
	id    int
	ended chan struct{} // closed once it is on disk or has failed
}

// Update implements [store.DB].
func (db *DB) Update(ctx context.Context, fn func(*bbolt.Tx) error) error {
	return db.runner.Update(ctx, fn)
}

// Batch implements [store.DB].
func (db *DB) Batch(ctx context.Context, fn func(*bbolt.Tx) error) error {
	return db.runner.Batch(ctx, fn)
}

// View implements [store.DB].
func (db *DB) View(ctx context.Context, fn func(*bbolt.Tx) error) error {
	if err := db.runner.Enter(ctx); err != nil {
		return err
	}
	defer db.runner.Leave()
	if err := db.verify(); err != nil {
		return err
	}
	var began bool
	var result error
	committed := db.identity.lastCommit()
	err := guard(func() error {
		return db.bolt.View(func(tx *bbolt.Tx) error {
			began = true
			if tx.ID() < committed {
				result = db.failOverwritten()
			} else if result = db.awaitDisk(tx.ID()); result == nil {
				result = fn(tx)
			}
			return nil
		})
	})
	if err != nil {
		if !began && isCorrupt(err) {
			db.stuck.Store(true)
			_ = db.runner.Fail(err)
		}
		return translate(err)
	}
	return result
}

// awaitDisk returns once the snapshot with the given ID is on disk. bbolt shows
// a commit to readers ahead of its last sync.
func (db *DB) awaitDisk(id int) error {
	if w := db.writing.Load(); w != nil && w.id == id {
		<-w.ended
	}
	// Of the application's own transactions we hear only if they commit well,
	// so there is nothing to wait for. The write lock would do, but our caller
	// may be holding it.
	if db.unsynced.Load() == int64(id) {
		if err := db.sync(); err != nil {
			_ = db.runner.Fail(err)
		}
		db.unsynced.CompareAndSwap(int64(id), 0)
	}
	return db.runner.Failed()
}

func (db *DB) sync() error {
	if db.bolt.NoSync {
		return nil
	}
	return db.bolt.Sync()
}

// Data implements [store.DB].
func (db *DB) Data(tx *bbolt.Tx) (store.Data, error) {
	if w := db.writing.Load(); w != nil && w.tx == tx && tx.DB() != nil {
		return &w.data, nil
	}
	if tx == nil || tx.DB() == nil {
		return nil, errEnded
	}
	if tx.DB() != db.bolt {
		return nil, fmt.Errorf("%w: the transaction belongs to %s, not to the store %s", store.ErrInvalid, tx.DB().Path(), db.path)
	}
	if err := db.runner.Failed(); err != nil {
		return nil, err
	}
	if tx.Writable() {
		if db.runner.Closed() {
			return nil, engine.ErrClosed
		}
		db.shared.Store(true) // it can also be had from a transaction
		if err := cmp.Or(db.verifyOrder(tx), db.verify()); err != nil {
			return nil, err
		}
		id := int64(tx.ID())
		db.unsynced.Store(id)
		tx.OnCommit(func() {
			db.unsynced.CompareAndSwap(id, 0)
			db.identity.noteCommit(int(id))
		})
	}
	return &engine.Data{Raw: &buckets{tx: tx}, Writable: tx.Writable()}, nil
}

// transact implements [engine.Transact].
func (db *DB) transact(ctx context.Context, body func(engine.Step[*bbolt.Tx]) error) (unsure bool, err error) {
	if err := db.runner.Failed(); err != nil {
		return false, err
	}
	if err := db.awaitLock(ctx); err != nil {
		return false, err
	}
	w := &write{ended: make(chan struct{})}
	end := sync.OnceFunc(func() { close(w.ended) })
	defer end()
	defer db.reserve.Refill()

	var refused error // by a caller or for want of room, so before any commit
	var committing bool
	err = guard(func() error {
		return db.bolt.Update(func(tx *bbolt.Tx) error {
			w.tx, w.id = tx, tx.ID()
			w.data = engine.Data{Raw: &w.buckets, Writable: true}
			tx.OnCommit(end)
			db.writing.Store(w)
			defer func() {
				if !committing {
					end() // now, for the next transaction will have the same ID
				}
			}()
			if refused = cmp.Or(db.verifyOrder(tx), ctx.Err()); refused == nil {
				refused = body(w.step)
			}
			if refused == nil || isCorrupt(refused) {
				refused = cmp.Or(db.verify(), refused)
			}
			if refused == nil {
				refused = db.admit(w)
			}
			committing = refused == nil
			return refused
		})
	})
	if err == nil {
		db.identity.noteCommit(w.id)
	}
	if err == nil || refused != nil {
		return false, err
	}
	return db.commitFailed(w, err)
}

// step implements [engine.Step].
func (w *write) step(fn func(*bbolt.Tx) error) error {
	if err := guard(func() error { return fn(w.tx) }); err != nil {
		return err
	}
	return w.broken
}

// commitFailed finds out whether the database can go on after err.
func (db *DB) commitFailed(w *write, err error) (unsure bool, _ error) {
	if isCorrupt(err) {
		// bbolt panicked half-way, so what it holds in memory is suspect.
		db.stuck.Store(w.tx == nil || w.tx.DB() != nil)
		_ = db.verify() // a file that was cut short is the better reason
		_ = db.runner.Fail(err)
		return true, err
	}
	if w.tx == nil {
		return false, translate(err)
	}
	visible := true
	_ = db.bolt.View(func(tx *bbolt.Tx) error { // if it fails, assume the worst
		visible = tx.ID() >= w.id
		return nil
	})
	if visible {
		return true, db.runner.Fail(fmt.Errorf("a commit may or may not be on disk: %w", err))
	}
	return false, translate(err)
}

// awaitLock waits until no transaction of the application's holds the write
// lock, since bbolt's own wait cannot be interrupted. That costs two switches
// of goroutine, so it is left out while the application has no handle.
func (db *DB) awaitLock(ctx context.Context) error {
	if ctx.Done() == nil || !db.shared.Load() {
		return nil
	}
	free := make(chan error, 1)
	go func() {
		free <- guard(func() error {
			tx, err := db.bolt.Begin(true)
			if err != nil {
				return err
			}
			return tx.Rollback()
		})
	}()
	select {
	case err := <-free:
		if err != nil {
			_, err = db.commitFailed(&write{}, err)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
