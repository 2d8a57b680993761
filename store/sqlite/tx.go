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
	if err := db.runner.Enter(ctx); err != nil {
		return err
	}
	defer db.runner.Leave()
	if err := db.verify(); err != nil {
		return err
	}
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return translate(err)
	}
	defer conn.Close()
	tx, err := conn.BeginTx(context.Background(), &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return translate(err)
	}
	defer func() { _ = tx.Rollback() }()
	db.views.Store(tx, &engine.Data{Raw: tables{&guest{db: db, tx: tx}}})
	defer db.views.Delete(tx)
	return translate(fn(tx))
}

// Data implements [store.DB].
func (db *DB) Data(tx *sql.Tx) (store.Data, error) {
	if w := db.writer.current.Load(); w != nil && w.tx == tx {
		return &w.data, nil
	}
	if data, ok := db.views.Load(tx); ok {
		return data.(*engine.Data), nil
	}
	return db.guestData(tx)
}

// transact implements [engine.Transact].
func (db *DB) transact(ctx context.Context, body func(engine.Step[*sql.Tx]) error) (unsure bool, err error) {
	w, err := db.begin(ctx)
	if err != nil {
		return false, cmp.Or(db.runner.Failed(), translate(err))
	}
	room := room{db: db, w: w}
	defer func() {
		w.current.Store(nil)
		_ = w.tx.Rollback() // it has ended already, unless body failed
		room.tidy()
	}()
	if err := db.identity.pinWAL(); err != nil {
		return false, err
	}
	if err := room.borrow(); err != nil {
		return false, translate(err)
	}
	err = body(w.step)
	if err == nil || errors.Is(err, store.ErrCorrupt) {
		err = cmp.Or(db.verify(), err)
	}
	if err != nil {
		return false, err
	}
	if err := room.admit(); err != nil {
		return false, translate(err)
	}
	w.mayCommit.Store(true)
	err = w.tx.Commit()
	w.mayCommit.Store(false)
	db.identity.noteCheckpoint()
	if primaryCode(err) == sqlite3.SQLITE_IOERR {
		// After a failed sync, recovery may still find the commit in the WAL.
		return true, fmt.Errorf("a commit may or may not be on disk: %w", translate(err))
	}
	if err != nil {
		return false, fmt.Errorf("commit: %w", translate(err))
	}
	w.listeners.Signal()
	return false, nil
}

func (db *DB) begin(ctx context.Context) (*write, error) {
	w := &write{writer: &db.writer}
	err := db.whileBusy(ctx, func() (err error) {
		if err := w.connect(db.pool); err != nil {
			return err
		}
		// With ctx, database/sql would roll back as soon as it ended.
		w.tx, err = w.conn.BeginTx(context.Background(), nil)
		if err != nil && primaryCode(err) != sqlite3.SQLITE_BUSY && db.verify() == nil {
			// Whatever is wrong with it, start afresh next time.
			db.identity.unpinWAL()
			w.disconnect()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	w.data = engine.Data{Raw: tables{w}, Writable: true}
	w.rolledBack.Store(false)
	w.current.Store(w)
	return w, nil
}

var errBusy = fmt.Errorf("%w: another program or connection has held the write lock for %v; end its transaction", store.ErrBusy, busyWait)

// whileBusy repeats try for as long as another connection is in its way.
func (db *DB) whileBusy(ctx context.Context, try func() error) error {
	start := time.Now()
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 5*time.Millisecond) {
		err := try()
		if primaryCode(err) != sqlite3.SQLITE_BUSY {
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
