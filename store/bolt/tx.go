package bolt

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
)

// A write is a write transaction that the store began.
type write struct {
	buckets buckets
	data    engine.Data
	id      int
	ended   chan struct{} // closed once it is on disk or has failed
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
	return db.runner.Read(ctx, db.verify, func() (result error) {
		var began bool
		committed := db.identity.lastCommit()
		err := dbfile.Guard(func() error {
			return db.bolt.View(func(tx *bbolt.Tx) error {
				began = true
				if tx.ID() < committed {
					result = db.runner.Fail(db.identity.noteOverwritten())
				} else if result = db.awaitDisk(tx.ID()); result == nil {
					result = fn(tx)
				}
				return nil
			})
		})
		if !began && isCorrupt(err) {
			db.stuck.Store(true)
			_ = db.runner.Fail(err)
		}
		return cmp.Or(dbfile.Translate(err), result)
	})
}

// awaitDisk returns once the snapshot with the given ID is on disk. bbolt shows
// a commit to readers ahead of its last sync.
func (db *DB) awaitDisk(id int) error {
	if w := db.writing.Load(); w != nil && w.id == id {
		<-w.ended
	}
	// The store hears of the application's own commit only if it succeeds, so
	// there is nothing to wait for, and the file is synced here. Waiting for the
	// write lock is no way out, since the caller may be holding it.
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
	if tx == nil || tx.DB() == nil {
		return nil, engine.ErrEnded
	}
	if w := db.writing.Load(); w != nil && w.buckets.tx == tx {
		return &w.data, nil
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
		db.shared.Store(true) // the handle can also be had from a transaction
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
	return &engine.Data{Raw: &buckets{tx: tx, mapped: db.mapped}, Writable: tx.Writable()}, nil
}

// transact implements [engine.Transact].
func (db *DB) transact(ctx context.Context, body func(engine.Step[*bbolt.Tx]) error) (unsure bool, err error) {
	if err := db.awaitLock(ctx); err != nil {
		return false, err
	}
	w := &write{ended: make(chan struct{})}
	end := sync.OnceFunc(func() { close(w.ended) })
	defer end()
	defer db.reserve.Refill()

	var refused error // by a caller or for want of room, so before any commit
	var committing bool
	err = dbfile.Guard(func() error {
		return db.bolt.Update(func(tx *bbolt.Tx) error {
			w.buckets.tx, w.buckets.mapped, w.id = tx, db.mapped, tx.ID()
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
	err := dbfile.Guard(func() error { return fn(w.buckets.tx) })
	return cmp.Or(err, w.buckets.broken)
}

// commitFailed finds out whether the database can go on after err.
func (db *DB) commitFailed(w *write, err error) (unsure bool, _ error) {
	if isCorrupt(err) {
		// bbolt panicked half-way, so what it holds in memory is suspect.
		db.stuck.Store(w.buckets.tx == nil || w.buckets.tx.DB() != nil)
		_ = db.verify() // a file that was cut short is the better reason
		_ = db.runner.Fail(err)
		return true, err
	}
	if w.buckets.tx == nil {
		return false, dbfile.Translate(err)
	}
	visible := true
	_ = db.bolt.View(func(tx *bbolt.Tx) error { // if it fails, assume the worst
		visible = tx.ID() >= w.id
		return nil
	})
	if visible {
		return true, db.runner.Fail(fmt.Errorf("a commit may or may not be on disk: %w", err))
	}
	return false, dbfile.Translate(err)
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
		free <- dbfile.Guard(func() error {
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

// longFreelist is the number of free pages, 32 KiB of list, above which the
// list is no longer written by every commit. After a long outage has drained,
// it would add megabytes to each. It is then written at Close, or rebuilt by
// Open after a crash.
const longFreelist = 4096

// admit makes room for a transaction that is about to commit, or refuses it.
//
// bbolt copies every page that it changes, so even a delete needs free pages,
// and it makes no difference whether they are inside the file or still on the disk.
func (db *DB) admit(w *write) error {
	use := w.data.Use
	low := db.reserve.LendFor(use)
	stats := db.bolt.Stats()
	pages := stats.FreePageN + stats.PendingPageN
	db.pendingBefore.Store(int64(stats.PendingPageN) * int64(db.pageSize))
	if db.file != nil {
		// Without a list on disk, a failed commit has to read the whole file.
		db.bolt.NoFreelistSync = pages > longFreelist && !low && !db.runner.Closed()
	}
	if !low || use.Drains() || !db.counted {
		return nil
	}
	// What draining took from the reserve is now free pages, and is kept for draining.
	if spare := db.reserve.Spare(use); spare < 0 && spare+int64(pages)*int64(db.pageSize) < use.Bytes+use.Bytes/2 {
		return engine.ErrDiskFull
	}
	return nil
}

// saveFreelist spares the next Open from reading the whole file, which is all
// that a failure costs.
func (db *DB) saveFreelist() {
	if db.bolt.NoFreelistSync && db.runner.Failed() == nil {
		_, _ = db.transact(context.Background(), func(engine.Step[*bbolt.Tx]) error { return nil })
	}
}
