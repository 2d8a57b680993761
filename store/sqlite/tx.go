package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// busyWait is how long a write waits for a transaction of somebody else's.
const busyWait = time.Minute

// Update implements [store.DB].
func (db *DB) Update(ctx context.Context, fn func(*sql.Tx) error) error {
	return db.runner.Update(ctx, fn)
}

// Batch implements [store.DB].
func (db *DB) Batch(ctx context.Context, fn func(*sql.Tx) error) error {
	return db.runner.Batch(ctx, fn)
}

// View implements [store.DB]. Whatever fn writes with SQL is rolled back.
func (db *DB) View(ctx context.Context, fn func(*sql.Tx) error) error {
	return db.runner.Read(ctx, db.verify, func() error {
		conn, err := db.pool.Conn(ctx)
		if err != nil {
			return dbfile.Translate(err)
		}
		defer conn.Close()
		tx, err := conn.BeginTx(context.Background(), &sql.TxOptions{ReadOnly: true})
		if err != nil {
			return dbfile.Translate(err)
		}
		defer func() { _ = tx.Rollback() }()
		db.views.Store(tx, &newPooledTx(tx, nil).data)
		defer db.views.Delete(tx)
		return dbfile.Translate(fn(tx))
	})
}

// Data implements [store.DB].
func (db *DB) Data(tx *sql.Tx) (store.Data, error) {
	if w := db.writer.current.Load(); w != nil && w.tx == tx {
		return &w.data, nil
	}
	if data, ok := db.views.Load(tx); ok {
		return data.(*engine.Data), nil
	}
	if tx == nil {
		return nil, engine.ErrEnded
	}
	// The application began the transaction.
	if err := db.runner.Enter(context.Background()); err != nil {
		return nil, err
	}
	defer db.runner.Leave()
	if last := db.lastApp.Load(); last != nil && last.tx == tx {
		return &last.data, db.runner.Failed()
	}
	if err := db.verify(); err != nil {
		return nil, err
	}
	if err := db.checkTx(tx); err != nil {
		return nil, err
	}
	app := newPooledTx(tx, &db.commits)
	db.lastApp.Store(app)
	return &app.data, nil
}

// transact implements [engine.Transact].
func (db *DB) transact(ctx context.Context, body func(engine.Step[*sql.Tx]) error) (unsure bool, err error) {
	w, err := db.begin(ctx)
	if err != nil {
		return false, cmp.Or(db.runner.Failed(), dbfile.Translate(err))
	}
	space := spaceCheck{reserve: &db.reserve, path: db.path, tx: w.tx}
	defer func() {
		db.writer.current.Store(nil)
		_ = w.tx.Rollback() // it has ended already, unless body failed
		if space.tight && db.verify() == nil {
			// If a reader is in the way, the next transaction tries again.
			_, _ = db.writer.conn.ExecContext(context.Background(), `PRAGMA wal_checkpoint(TRUNCATE)`)
		}
		db.reserve.Refill()
	}()
	if err := db.identity.pinWAL(); err != nil {
		return false, err
	}
	if err := space.borrow(); err != nil {
		return false, dbfile.Translate(err)
	}
	err = body(w.step)
	if err == nil || errors.Is(err, store.ErrCorrupt) {
		err = cmp.Or(db.verify(), err)
	}
	if err != nil {
		return false, err
	}
	if err := space.admit(w.data.Use); err != nil {
		return false, dbfile.Translate(err)
	}
	db.writer.mayCommit.Store(true)
	err = w.tx.Commit()
	db.writer.mayCommit.Store(false)
	db.identity.noteCheckpoint()
	if dbfile.Is(err, sqlite3.SQLITE_IOERR) {
		// After a failed sync, recovery may still find the commit in the WAL.
		return true, fmt.Errorf("a commit may or may not be on disk: %w", dbfile.Translate(err))
	}
	if err != nil {
		return false, fmt.Errorf("commit: %w", dbfile.Translate(err))
	}
	w.listeners.Signal()
	return false, nil
}

func (db *DB) begin(ctx context.Context) (*write, error) {
	w := &write{writer: &db.writer}
	err := db.whileBusy(ctx, func() (err error) {
		if err := db.writer.connect(db.pool); err != nil {
			return err
		}
		// With ctx, database/sql would roll back as soon as it ended.
		w.tx, err = db.writer.conn.BeginTx(context.Background(), nil)
		if err != nil && !dbfile.Is(err, sqlite3.SQLITE_BUSY) && db.verify() == nil {
			// Whatever is wrong with it, start afresh next time.
			db.identity.unpinWAL()
			db.writer.disconnect()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	w.data = engine.Data{Raw: tables{w}, Writable: true}
	db.writer.rolledBack.Store(false)
	db.writer.current.Store(w)
	return w, nil
}

var errBusy = fmt.Errorf("%w: another program or connection has held the write lock for %v; end its transaction", store.ErrBusy, busyWait)

// whileBusy repeats try for as long as another connection is in its way.
func (db *DB) whileBusy(ctx context.Context, try func() error) error {
	start := time.Now()
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 5*time.Millisecond) {
		err := try()
		if !dbfile.Is(err, sqlite3.SQLITE_BUSY) {
			return err
		}
		if time.Since(start) > busyWait {
			return fmt.Errorf("%w: %w", errBusy, err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		case <-db.runner.Closing():
			return engine.ErrClosed
		}
	}
}
