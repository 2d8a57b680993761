package sqlite

import (
	"context"
	"os"

	"github.com/edgepost/edgepost/internal/engine"
)

// room looks after one write transaction on a disk that may be nearly full.
type room struct {
	db     *DB
	w      *write
	low    bool  // the transaction must be weighed
	tight  bool  // the WAL must be emptied after it
	before int64 // the pages in the database when it began
}

// borrow comes first, since a large transaction writes before it commits.
func (r *room) borrow() error {
	if r.low, r.tight = r.db.reserve.Lend(); !r.low {
		return nil
	}
	return r.w.tx.QueryRow(`PRAGMA page_count`).Scan(&r.before)
}

// admit refuses a transaction whose new pages the disk has no room for. SQLite
// would commit it to the WAL and then never get it out again, so that the WAL
// could not be reused and not even a delete would fit.
func (r *room) admit() error {
	if !r.low {
		return nil
	}
	var pages, pageSize int64
	if err := r.w.tx.QueryRow(`PRAGMA page_count`).Scan(&pages); err != nil {
		return err
	}
	if err := r.w.tx.QueryRow(`PRAGMA page_size`).Scan(&pageSize); err != nil {
		return err
	}
	info, err := os.Stat(r.db.path)
	if err != nil {
		return err
	}
	// The file has yet to grow by all that is new in the WAL, and the WAL by
	// this transaction.
	owed := pages*pageSize - info.Size()
	need := owed + (pages-r.before)*pageSize
	spare := r.db.reserve.Spare(r.w.data.Use)
	// Another program may fill the disk at any moment, and the reserve must
	// then cover what is owed.
	r.tight = r.tight || 2*need > spare || owed > r.db.reserve.Size()/2
	if pages > r.before && need > spare {
		return engine.ErrDiskFull
	}
	return nil
}

// tidy comes last, when the transaction has ended.
func (r *room) tidy() {
	if r.tight && r.db.verify() == nil {
		// If a reader is in the way, the next transaction tries again.
		_, _ = r.w.conn.ExecContext(context.Background(), `PRAGMA wal_checkpoint(TRUNCATE)`)
	}
	r.db.reserve.Refill()
}
