package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	msqlite "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// synchronousFull is the lowest setting at which a commit outlasts a power cut.
const synchronousFull = 2

func unsafeSetting(problem string) error {
	return fmt.Errorf("%w: %s; open it with the DSN file:PATH?%s&%s", store.ErrInvalid, problem, safeParams, walParam)
}

// checkSettings vets an application's pool, and returns the path of its file.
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
	case primaryCode(beginErr) == sqlite3.SQLITE_READONLY:
		return nil
	}
	return beginErr
}
