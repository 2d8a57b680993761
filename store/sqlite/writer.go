package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	msqlite "modernc.org/sqlite"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// walLimit is the size to which the WAL is cut back after a burst. It is above
// the size at which SQLite checkpoints, so steady writing never regrows it.
const walLimit = 6 << 20

// A writer is the one connection on which the store writes. Its statements go
// straight to the driver, since database/sql starts a goroutine for each query
// in a transaction. Only the holder of the write token may use it.
type writer struct {
	conn     *sql.Conn
	prepared [statements]prepared
	current  atomic.Pointer[write] // the open transaction, if any

	// An interrupt, a full disk or an I/O error can make SQLite roll back
	// behind *sql.Tx, whose later statements would then commit one by one. The
	// hooks note such a rollback, and refuse every commit but the store's own.
	mayCommit  atomic.Bool
	rolledBack atomic.Bool
}

type prepared interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func (w *writer) connect(pool *sql.DB) (err error) {
	if w.conn != nil {
		return nil
	}
	ctx := context.Background()
	if w.conn, err = pool.Conn(ctx); err != nil {
		return err
	}
	// The store waits for the lock itself, so that it can heed a context.
	_, err = w.conn.ExecContext(ctx, fmt.Sprintf(`PRAGMA busy_timeout = 0; PRAGMA journal_size_limit = %d`, walLimit))
	if err == nil {
		err = w.conn.Raw(w.hook)
	}
	if err != nil {
		w.disconnect()
	}
	return err
}

func (w *writer) hook(conn any) error {
	hooks, ok := conn.(msqlite.HookRegisterer)
	if !ok {
		return fmt.Errorf("a connection of type %T has no commit hook", conn)
	}
	hooks.RegisterRollbackHook(func() { w.rolledBack.Store(true) })
	hooks.RegisterCommitHook(func() int32 {
		if w.mayCommit.Load() {
			return 0
		}
		return 1
	})
	return nil
}

// disconnect closes the connection for good: with its hooks, it must not go
// back to the pool.
func (w *writer) disconnect() {
	if w.conn == nil {
		return
	}
	_ = w.conn.Raw(func(any) error {
		for _, stmt := range w.prepared {
			if stmt != nil {
				_ = stmt.Close()
			}
		}
		return driver.ErrBadConn
	})
	w.conn, w.prepared = nil, [statements]prepared{}
}

// A write is a transaction on the writer. It implements executor.
type write struct {
	writer    *writer
	tx        *sql.Tx
	data      engine.Data
	listeners engine.Listeners
	failure   error // the first of edgepost's own writes
	args      [2]driver.NamedValue
	row       row // like args, reused by each statement
}

func (w *write) Notify(ch chan<- struct{}) { w.listeners.Add(ch) }

func (w *write) run(s statement, args []driver.Value, fn func(prepared, []driver.NamedValue) error) error {
	if w.writer.current.Load() != w {
		return engine.ErrEnded
	}
	if w.writer.rolledBack.Load() {
		return cmp.Or(w.failure, errRolledBack)
	}
	return dbfile.Malformed(w.writer.conn.Raw(func(conn any) error {
		if w.writer.prepared[s] == nil {
			stmt, err := conn.(driver.Conn).Prepare(queries[s])
			if err != nil {
				return err
			}
			w.writer.prepared[s] = stmt.(prepared)
		}
		for i, arg := range args {
			w.args[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
		}
		return fn(w.writer.prepared[s], w.args[:len(args)])
	}))
}

func (w *write) exec(s statement, args ...driver.Value) error {
	err := w.run(s, args, func(stmt prepared, args []driver.NamedValue) error {
		_, err := stmt.ExecContext(context.Background(), args)
		return err
	})
	w.failure = cmp.Or(w.failure, err)
	return err
}

func (w *write) query(s statement, more func(row) bool, args ...driver.Value) error {
	return w.run(s, args, func(stmt prepared, args []driver.NamedValue) error {
		rows, err := stmt.QueryContext(context.Background(), args)
		if err != nil {
			return err
		}
		defer rows.Close()
		dest := w.row[:len(rows.Columns())]
		for {
			if err := rows.Next(dest); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil || !more(w.row) {
				return err
			}
		}
	})
}

var errRolledBack = errors.New("the transaction was rolled back before its function returned: a statement in it was interrupted or failed, or ended it")

// step implements [engine.Step].
func (w *write) step(fn func(*sql.Tx) error) error {
	if err := fn(w.tx); err != nil {
		return dbfile.Translate(err)
	}
	if w.writer.rolledBack.Load() {
		return cmp.Or(w.failure, errRolledBack)
	}
	return w.failure
}

// A spaceCheck follows one write transaction on a disk that may be nearly full.
type spaceCheck struct {
	reserve *engine.Reserve
	path    string
	tx      *sql.Tx
	low     bool  // the transaction's growth must be checked
	tight   bool  // the WAL must be emptied after it
	before  int64 // the pages in the database when it began
}

// borrow frees the reserve at the start, since a large transaction writes before
// it commits.
func (s *spaceCheck) borrow() error {
	s.low, s.tight = s.reserve.Lend()
	if !s.low {
		return nil
	}
	return s.tx.QueryRow(`PRAGMA page_count`).Scan(&s.before)
}

// admit refuses a transaction whose new pages the disk has no room for. SQLite
// would commit it to the WAL and then never get it out again, so that the WAL
// could not be reused and not even a delete would fit.
func (s *spaceCheck) admit(use engine.Use) error {
	if !s.low {
		return nil
	}
	var pages, pageSize int64
	if err := s.tx.QueryRow(`PRAGMA page_count`).Scan(&pages); err != nil {
		return err
	}
	if err := s.tx.QueryRow(`PRAGMA page_size`).Scan(&pageSize); err != nil {
		return err
	}
	info, err := os.Stat(s.path)
	if err != nil {
		return err
	}
	// The file has yet to grow by all that is new in the WAL, and the WAL by
	// this transaction.
	owed := pages*pageSize - info.Size()
	need := owed + (pages-s.before)*pageSize
	spare := s.reserve.Spare(use)
	// Another program may fill the disk at any moment, and the reserve must
	// then cover what is owed.
	s.tight = s.tight || 2*need > spare || owed > s.reserve.Size()/2
	if pages > s.before && need > spare {
		return engine.ErrDiskFull
	}
	return nil
}
