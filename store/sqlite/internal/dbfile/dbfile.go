// Package dbfile holds what the store and its salvage must both know about an
// SQLite file: how to connect to it, edgepost's tables in it, its header, and
// the meaning of SQLite's errors. It knows nothing of an open store.
package dbfile

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	msqlite "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// These end the names of the WAL and of its index.
const (
	WALSuffix = "-wal"
	SHMSuffix = "-shm"
)

// MinPageSize is the size below which SQLite takes a file for a new one.
const MinPageSize = 512

// Connect returns a pool for the file at the absolute path, which must exist.
func Connect(path, params string) (*sql.DB, error) {
	if !strings.Contains(params, "mode=") {
		params += "&mode=rw"
	}
	return sql.Open("sqlite", URI(path)+"?"+params)
}

// URI names the file at the absolute path in a DSN.
func URI(path string) string {
	path = "/" + strings.TrimPrefix(filepath.ToSlash(path), "/") // Windows starts with a drive
	return (&url.URL{Scheme: "file", Path: path}).String()
}

// Schema makes a store of a database, and leaves a store as it is.
var Schema = fmt.Sprintf(`
CREATE TABLE IF NOT EXISTS edgepost_meta(name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS edgepost_keys(key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS edgepost_log(id INTEGER PRIMARY KEY, record BLOB);
INSERT OR IGNORE INTO edgepost_meta VALUES ('format', %d), ('opened', 0);
`, layout.Format)

// OwnTables lists the tables of [Schema].
var OwnTables = []string{"edgepost_meta", "edgepost_keys", "edgepost_log"}

// RowID puts all logs in one table. Log 0, the default lane, comes last,
// where SQLite appends without rebalancing.
func RowID(log uint16, seq uint64) int64 { return int64(seq) - int64(log)<<48 }

// SplitRowID undoes [RowID].
func SplitRowID(id int64) (log uint16, seq uint64) {
	return uint16(-(id >> 48)), uint64(id) & engine.MaxSeq
}

// ReadFormat accepts a store that this build can read, and a database that
// has yet to be made one.
func ReadFormat(ctx context.Context, tx *sql.Tx) (isStore bool, err error) {
	var meta, others int
	err = tx.QueryRowContext(ctx, `SELECT
		count(*) FILTER (WHERE name = 'edgepost_meta'),
		count(*) FILTER (WHERE name IN ('edgepost_keys', 'edgepost_log'))
		FROM sqlite_schema`).Scan(&meta, &others)
	if err != nil || meta+others == 0 {
		return false, Malformed(err)
	}
	var format int64
	if meta > 0 {
		err := tx.QueryRowContext(ctx, `SELECT CAST(value AS INTEGER) FROM edgepost_meta WHERE name = 'format' AND value NOT NULL`).Scan(&format)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return false, Malformed(err)
		}
	}
	if err := engine.CheckFormat(format); err != nil {
		return false, err
	}
	_, err = tx.ExecContext(ctx, `SELECT k.key, k.value, l.id, l.record FROM edgepost_keys k, edgepost_log l LIMIT 0`)
	return true, Malformed(err)
}

// Build makes a new store of the empty file at path. Fill, if set, adds to it.
func Build(path string, fill func(*sql.DB) error) error {
	pool, err := Connect(path, "_pragma=synchronous(OFF)&_pragma=journal_mode(MEMORY)")
	if err != nil {
		return err
	}
	pool.SetMaxOpenConns(1)
	script := Schema + `PRAGMA journal_mode = WAL`
	if fill != nil {
		script = Schema // Open puts it in WAL mode, after CheckWAL
		err = fill(pool)
	}
	if err == nil {
		_, err = pool.Exec(script)
	}
	return Translate(errors.Join(err, pool.Close()))
}

// Code returns SQLite's extended result code, or 0 if err is not SQLite's.
func Code(err error) int {
	if e, ok := errors.AsType[*msqlite.Error](err); ok {
		return e.Code()
	}
	return 0
}

// Is reports whether err is SQLite's, with one of the primary result codes.
func Is(err error, codes ...int) bool { return slices.Contains(codes, Code(err)&0xff) }

// Translate gives SQLite's errors their meaning in package store. It returns
// any other error as it is.
func Translate(err error) error {
	switch {
	case err == nil, errors.Is(err, store.ErrFull), errors.Is(err, store.ErrCorrupt):
		return err
	case Is(err, sqlite3.SQLITE_FULL), Code(err) == sqlite3.SQLITE_IOERR_SHMSIZE:
		return fmt.Errorf("%w (%w)", engine.ErrDiskFull, err)
	case Is(err, sqlite3.SQLITE_NOTADB):
		return fmt.Errorf("%w: %w; check the path and the engine, or salvage the file", store.ErrCorrupt, err)
	case Is(err, sqlite3.SQLITE_CORRUPT):
		return engine.Damaged(err)
	}
	return err
}

// Malformed is [Translate] for a statement of ours, which SQLite can find fault
// with only if the file is not as we wrote it.
func Malformed(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sql.ErrTxDone):
		return engine.ErrEnded
	case Is(err, sqlite3.SQLITE_ERROR):
		return engine.Damaged(err)
	case Is(err, sqlite3.SQLITE_TOOBIG):
		return fmt.Errorf("%w: %w", store.ErrTooLarge, err)
	}
	return Translate(err)
}

// LacksExtension reports whether err is about a function, collation or module
// that the application registers and this process has not. SQLite has no code
// of their own for these.
func LacksExtension(err error) bool {
	return Is(err, sqlite3.SQLITE_ERROR) &&
		(strings.Contains(err.Error(), "no such ") || strings.Contains(err.Error(), "unknown function"))
}

// IsDuplicate reports whether err comes from a UNIQUE or PRIMARY KEY constraint.
func IsDuplicate(err error) bool {
	code := Code(err)
	return code == sqlite3.SQLITE_CONSTRAINT_UNIQUE || code == sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY ||
		code == sqlite3.SQLITE_CONSTRAINT_ROWID
}

// Each scans every row of a query into dest, and calls fn.
func Each(ctx context.Context, tx *sql.Tx, query string, fn func(), dest ...any) error {
	rows, err := tx.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		fn()
	}
	return rows.Err()
}
