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
	"strings"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
)

const (
	// WALSuffix and SHMSuffix end the names of the WAL and of its index.
	WALSuffix, SHMSuffix = "-wal", "-shm"

	// MinPageSize is the size below which SQLite takes a file for a new one.
	MinPageSize = 512
)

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
