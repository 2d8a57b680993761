package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	msqlite "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// A querier is a pool, a connection or a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// synchronousFull is the lowest setting at which a commit outlasts a power cut.
const synchronousFull = 2

func unsafeSetting(problem string) error {
	return fmt.Errorf("%w: %s; open it with the DSN file:PATH?%s&%s", store.ErrInvalid, problem, safeParams, walParam)
}

// checkSettings checks an application's pool, and returns the path of its file.
func checkSettings(pool *sql.DB) (path string, err error) {
	if pool == nil {
		return "", fmt.Errorf("%w: the handle is nil", store.ErrInvalid)
	}
	if n := pool.Stats().MaxOpenConnections; n == 1 || n == 2 {
		return "", fmt.Errorf("%w: it allows %d connections, and the store needs one to write and one to read beside yours; call SetMaxOpenConns with 3 or more", store.ErrInvalid, n)
	}
	err = eachConn(pool, func(conn *sql.Conn) (err error) {
		path, err = checkConn(context.Background(), conn)
		return err
	})
	if err != nil {
		return "", err
	}
	return engine.Resolve(path)
}

// eachConn calls fn with every idle connection and then a new one, as the DSN
// has it. Settings belong to a connection, and Exec reaches only one.
func eachConn(pool *sql.DB, fn func(*sql.Conn) error) error {
	stats := pool.Stats()
	n := stats.Idle + 1
	if stats.MaxOpenConnections > 0 {
		n = max(min(n, stats.MaxOpenConnections-stats.InUse), 1)
	}
	for range n {
		conn, err := pool.Conn(context.Background())
		if err != nil {
			return err
		}
		defer conn.Close() // held, so that the next is another
		if err := fn(conn); err != nil {
			return err
		}
	}
	return nil
}

func checkConn(ctx context.Context, conn *sql.Conn) (path string, err error) {
	err = conn.Raw(func(c any) error {
		if _, ok := c.(msqlite.HookRegisterer); !ok {
			return otherLibrary(fmt.Sprintf("its connections are of type %T", c))
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	var journal string
	var synchronous, timeout, readOnly, dirty int
	err = conn.QueryRowContext(ctx, `SELECT file, journal_mode, synchronous, timeout, query_only, read_uncommitted
		FROM pragma_database_list, pragma_journal_mode, pragma_synchronous, pragma_busy_timeout, pragma_query_only, pragma_read_uncommitted
		WHERE name = 'main'`).Scan(&path, &journal, &synchronous, &timeout, &readOnly, &dirty)
	switch {
	case err != nil:
		return "", err
	case path == "":
		return "", unsafeSetting("it is not in a file")
	case readOnly != 0:
		return "", unsafeSetting("it is read-only")
	case !strings.EqualFold(journal, "wal"):
		return "", unsafeSetting("its journal_mode is " + journal + ", not WAL")
	case synchronous < synchronousFull:
		return "", unsafeSetting("its synchronous setting is below FULL, so a power cut could lose commits")
	case dirty != 0:
		return "", unsafeSetting("it has read_uncommitted set, so a message could be sent and then rolled back")
	case timeout == 0:
		return "", unsafeSetting("it has no busy_timeout, so your writes would fail whenever the store writes")
	}
	return path, checkImmediate(ctx, conn)
}

// checkImmediate finds out how conn begins transactions, which the driver does
// not tell: on a read-only connection, only an immediate one fails.
func checkImmediate(ctx context.Context, conn *sql.Conn) error {
	if _, err := conn.ExecContext(ctx, `PRAGMA query_only = 1`); err != nil {
		return err
	}
	tx, beginErr := conn.BeginTx(ctx, nil)
	if beginErr == nil {
		_ = tx.Rollback()
	}
	if _, err := conn.ExecContext(ctx, `PRAGMA query_only = 0`); err != nil {
		return err
	}
	switch {
	case beginErr == nil:
		return unsafeSetting("its transactions are deferred, so one that reads and then writes would fail whenever the store wrote in between")
	case dbfile.Is(beginErr, sqlite3.SQLITE_READONLY):
		return nil
	}
	return beginErr
}

// checkTx makes sure that what tx commits will be in this store, and on disk.
func (db *DB) checkTx(tx *sql.Tx) error {
	if err := checkLibrary(tx); err != nil {
		return err
	}
	var seq, synchronous int
	var name, path string
	if err := tx.QueryRow(`PRAGMA database_list`).Scan(&seq, &name, &path); err != nil {
		return dbfile.Malformed(err)
	}
	// A commit goes to the WAL, and a hard link to the file has one of its own.
	if path != db.path && !sameFile(path+dbfile.WALSuffix, db.path+dbfile.WALSuffix) {
		return fmt.Errorf("%w: the transaction belongs to %q, not to the store %s", store.ErrInvalid, path, db.path)
	}
	if err := tx.QueryRow(`PRAGMA synchronous`).Scan(&synchronous); err != nil {
		return dbfile.Malformed(err)
	}
	if synchronous < synchronousFull && !db.noSync {
		return unsafeSetting("the transaction's connection has a synchronous setting below FULL, so a power cut could lose its commit")
	}
	return db.checkCurrent(tx)
}

// checkLibrary finds out whose transaction tx is. database/sql does not tell,
// but hands on the driver's errors, and a syntax error leaves tx as it was.
func checkLibrary(tx *sql.Tx) error {
	_, err := tx.Exec(`edgepost_expects_a_syntax_error_here`)
	switch {
	case dbfile.Code(err) != 0:
		return nil
	case errors.Is(err, sql.ErrTxDone):
		return engine.ErrEnded
	}
	return otherLibrary(fmt.Sprintf("the transaction is of another driver, whose errors are of type %T", err))
}

func otherLibrary(finding string) error {
	return fmt.Errorf(`%w: %s; two SQLite libraries in one process drop each other's file locks and corrupt the database, `+
		`so close that handle, and use DB.SQL() or the driver "sqlite" of modernc.org/sqlite`, store.ErrInvalid, finding)
}

// checkCurrent refuses a connection that has outlived an earlier store, and is
// still on the file that had the path then.
func (db *DB) checkCurrent(conn querier) error {
	var opened int64
	if err := conn.QueryRowContext(context.Background(), selectOpened).Scan(&opened); err != nil {
		return dbfile.Malformed(err)
	}
	if opened < db.opened {
		return fmt.Errorf("%w: a connection is still on a file that %s has replaced; close its handle, and open a new one", store.ErrInvalid, db.path)
	}
	return nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

const selectOpened = `SELECT CAST(coalesce(value, 0) AS INTEGER) FROM edgepost_meta WHERE name = 'opened'`

// latestOpening is the highest value of "opened" in any store of this process.
var latestOpening atomic.Int64

// recordOpening makes the first commit, which does three things. It syncs the WAL,
// for the last process may have died between a commit and its sync. It raises
// the counter in the file's header, by setting user_version to itself. And it raises
// "opened" above its value in any file that this one may have replaced.
// It also stores the mark of a backup that lacks one.
func (db *DB) recordOpening(tx *sql.Tx, mark *backup.Mark) error {
	var version int32
	if err := tx.QueryRow(`PRAGMA user_version`).Scan(&version); err != nil {
		return dbfile.Malformed(err)
	}
	if _, err := tx.Exec(fmt.Sprintf(`%s PRAGMA user_version = %d`, dbfile.Schema, version)); err != nil {
		return dbfile.Malformed(err)
	}
	if err := tx.QueryRow(selectOpened).Scan(&db.opened); err != nil {
		return dbfile.Malformed(err)
	}
	if err := markIfCopied(tx, mark, db.opened); err != nil {
		return err
	}
	for {
		latest := latestOpening.Load()
		if next := max(latest, db.opened) + 1; latestOpening.CompareAndSwap(latest, next) {
			db.opened = next
			break
		}
	}
	_, err := tx.Exec(`UPDATE edgepost_meta SET value = ? WHERE name = 'opened'`, db.opened)
	return dbfile.Malformed(err)
}
