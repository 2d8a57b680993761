package sqlite

import (
	"context"
	"database/sql/driver"
	"sync/atomic"
	"time"

	msqlite "modernc.org/sqlite"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// trimPause is the time between two attempts to cut back a large WAL.
const trimPause = time.Second

// Health tells what is wrong with the store at this moment. It is cheap, and
// waits for no transaction.
func (db *DB) Health() store.Health { return db.runner.Health(db.verify, &db.reserve, db.wal.retained) }

// verify fails the store for good if the files at its path are not its own.
func (db *DB) verify() error {
	size, err := db.identity.check()
	if err != nil {
		return db.runner.Fail(err)
	}
	db.wal.size.Store(size)
	if size >= engine.MuchRetained && db.wal.trimming.CompareAndSwap(false, true) && db.runner.Enter(context.Background()) == nil {
		go db.trimWAL()
	}
	return db.runner.Failed()
}

// walState follows a WAL that has grown large.
type walState struct {
	size     atomic.Int64
	trimming atomic.Bool
	held     atomic.Bool // another connection was in the way of the last trim
}

// retained returns the size of a large WAL that a reader keeps from being emptied.
func (w *walState) retained() int64 {
	if size := w.size.Load(); w.held.Load() && size >= engine.MuchRetained {
		return size
	}
	return 0
}

// trimWAL empties the WAL as soon as no reader needs it. SQLite does so only in
// the course of later commits, and an idle node makes none.
func (db *DB) trimWAL() {
	defer db.runner.Leave()
	defer db.wal.trimming.Store(false)
	for again := true; again; db.wal.held.Store(again) {
		select {
		case <-time.After(trimPause):
		case <-db.runner.Closing():
			return
		}
		again = false
		// After an error, the next commit starts this anew.
		_ = db.runner.Exclusive(context.Background(), func() error {
			if db.verify() != nil || db.writer.conn == nil || db.wal.size.Load() < engine.MuchRetained {
				return nil
			}
			defer db.identity.noteCheckpoint()
			var frames, copied int
			return db.writer.conn.QueryRowContext(context.Background(), `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&again, &frames, &copied)
		})
	}
}

// A connector makes the connections of a pool that [Open] owns. A connection
// made after a backup took the store's name would pair the backup with the
// store's WAL.
type connector struct {
	driver.Connector
	verify func() error
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	if err := c.verify(); err != nil {
		return nil, err
	}
	conn, err := c.Connector.Connect(ctx)
	if hooks, ok := conn.(msqlite.HookRegisterer); ok {
		// This covers the application's own commits. The writer has its own hook.
		hooks.RegisterCommitHook(func() int32 {
			if c.verify() != nil {
				return 1
			}
			return 0
		})
	}
	return conn, err
}

// rescue runs at Close. It saves a store that has lost one of its files, and
// keeps the connections from writing to a file that is not theirs as they close.
func (db *DB) rescue() {
	if db.verify() == nil || db.writer.conn == nil {
		return
	}
	overwritten, unnamed := db.identity.loss()
	saved := unnamed && !overwritten && engine.Rescue(db.path, db.log, func(dst string) error {
		return engine.Create(dst, func(tmp string) error { return vacuumInto(context.Background(), db.writer.conn, tmp) })
	})
	if overwritten || saved {
		db.identity.emptyWAL(saved, db.log)
	}
}

// vacuumInto copies the database into the empty file tmp.
func vacuumInto(ctx context.Context, from querier, tmp string) error {
	tmp, err := engine.Resolve(tmp)
	if err == nil {
		_, err = from.ExecContext(ctx, `VACUUM INTO ?`, dbfile.URI(tmp))
	}
	return dbfile.Translate(err)
}
