package bolt

import (
	"context"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
)

// longFreelist is the number of free pages, 32 KiB of list, above which the
// list is no longer written by every commit. After a long outage has drained,
// it would add megabytes to each. It is then written at Close, or rebuilt by
// Open after a crash.
const longFreelist = 4096

// admit makes room for a transaction that is about to commit, or refuses it.
//
// bbolt copies every page that it changes, so even a delete needs free pages,
// and it is all one whether they are inside the file or still on the disk.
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
	// What draining took from the reserve is now free pages. Leave those to it.
	if spare := db.reserve.Spare(use); spare < 0 && spare+int64(pages)*int64(db.pageSize) < use.Bytes+use.Bytes/2 {
		return engine.ErrDiskFull
	}
	return nil
}

// saveFreelist spares the next Open from reading the whole file, which is all
// that a failure costs.
func (db *DB) saveFreelist() {
	if db.bolt.NoFreelistSync {
		_, _ = db.transact(context.Background(), func(engine.Step[*bbolt.Tx]) error { return nil })
	}
}
