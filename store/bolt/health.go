package bolt

import (
	"io"
	"sync"
	"sync/atomic"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
)

// Health tells what is wrong with the store at this moment. It is cheap, and
// waits for no transaction.
func (db *DB) Health() store.Health { return db.runner.Health(db.verify, &db.reserve, db.retained) }

// retained returns the size of the pages that readers keep from being reused.
// The pages that one commit frees are pending until the next, reader or not.
func (db *DB) retained() int64 {
	stats := db.bolt.Stats()
	pending := int64(stats.PendingPageN) * int64(db.pageSize)
	if stats.OpenTxN > 0 && min(pending, db.pendingBefore.Load()) >= engine.MuchRetained {
		return pending
	}
	return 0
}

// verify fails the store for good if its path has stopped naming it.
func (db *DB) verify() error {
	if err := db.identity.check(); err != nil {
		return db.runner.Fail(err)
	}
	return db.runner.Failed()
}

// verifyOrder fails the store for good if the write transaction tx starts from
// before the last commit. A later start proves nothing, since the application
// can have the handle from any transaction. It costs no system call.
func (db *DB) verifyOrder(tx *bbolt.Tx) error {
	last := tx.ID() - 1
	if last < db.identity.lastCommit() {
		return db.runner.Fail(db.identity.noteOverwritten())
	}
	db.identity.noteCommit(last)
	return nil
}

// rescue runs at Close, and saves a store whose file has lost its name.
func (db *DB) rescue() {
	if db.identity.pin.Holds() || db.identity.overwritten.Load() || db.stuck.Load() {
		return
	}
	engine.Rescue(db.path, db.log, func(dst string) error {
		return engine.CreateWith(dst, func(file io.Writer) error {
			return dbfile.Guard(func() error {
				return db.bolt.View(func(tx *bbolt.Tx) error {
					_, err := tx.WriteTo(file)
					return err
				})
			})
		})
	})
}

// identity tells whether the file at the store's path is still the store. A
// file that is copied over it keeps the pin, but bbolt never shrinks its file
// and never goes back to an earlier transaction.
type identity struct {
	path        string
	pin         engine.Pin
	overwritten atomic.Bool

	mu        sync.Mutex
	size      int64 // the largest seen
	committed int   // the highest ID that is known to have been committed
}

// check returns why the path no longer names the store, or nil.
func (id *identity) check() error {
	id.mu.Lock()
	defer id.mu.Unlock()
	size, err := id.pin.Check()
	if size >= 0 && size < id.size {
		return id.noteOverwritten()
	}
	id.size = max(id.size, size)
	return err
}

func (id *identity) noteOverwritten() error {
	id.overwritten.Store(true)
	return engine.Overwritten(id.path)
}

func (id *identity) lastCommit() int {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.committed
}

func (id *identity) noteCommit(txID int) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.committed = max(id.committed, txID)
}
