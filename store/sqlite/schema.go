package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
)

var schema = fmt.Sprintf(`
CREATE TABLE IF NOT EXISTS edgepost_meta(name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS edgepost_keys(key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS edgepost_log(id INTEGER PRIMARY KEY, record BLOB);
INSERT OR IGNORE INTO edgepost_meta VALUES ('format', %d), ('opened', 0);
`, layout.Format)

var ownTables = []string{"edgepost_meta", "edgepost_keys", "edgepost_log"}

// rowID places all logs in one table. Log 0, the default lane, comes last,
// where SQLite appends without rebalancing.
func rowID(log uint16, seq uint64) int64 { return int64(seq) - int64(log)<<48 }

func splitRowID(id int64) (log uint16, seq uint64) {
	return uint16(-(id >> 48)), uint64(id) & engine.MaxSeq
}

// readFormat accepts a store that this build can read, and a database that
// has yet to be made one.
func readFormat(ctx context.Context, tx *sql.Tx) (isStore bool, err error) {
	var meta, others int
	err = tx.QueryRowContext(ctx, `SELECT
		count(*) FILTER (WHERE name = 'edgepost_meta'),
		count(*) FILTER (WHERE name IN ('edgepost_keys', 'edgepost_log'))
		FROM sqlite_schema`).Scan(&meta, &others)
	if err != nil || meta+others == 0 {
		return false, malformed(err)
	}
	var format int64
	if meta > 0 {
		err := tx.QueryRowContext(ctx, `SELECT CAST(value AS INTEGER) FROM edgepost_meta WHERE name = 'format' AND value NOT NULL`).Scan(&format)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return false, malformed(err)
		}
	}
	if err := engine.CheckFormat(format); err != nil {
		return false, err
	}
	_, err = tx.ExecContext(ctx, `SELECT k.key, k.value, l.id, l.record FROM edgepost_keys k, edgepost_log l LIMIT 0`)
	return true, malformed(err)
}

// build makes a new store of the empty file at path. Fill, if set, adds to it.
func build(path string, fill func(*sql.DB) error) error {
	pool, err := connect(path, "_pragma=synchronous(OFF)&_pragma=journal_mode(MEMORY)")
	if err != nil {
		return err
	}
	pool.SetMaxOpenConns(1)
	script := schema + `PRAGMA journal_mode = WAL`
	if fill != nil {
		script = schema // Open puts it in WAL mode, after checkWAL
		err = fill(pool)
	}
	if err == nil {
		_, err = pool.Exec(script)
	}
	return translate(errors.Join(err, pool.Close()))
}

const selectOpened = `SELECT CAST(coalesce(value, 0) AS INTEGER) FROM edgepost_meta WHERE name = 'opened'`

// latestOpening is the highest value of "opened" in any store of this process.
var latestOpening atomic.Int64

// markOpened makes the first commit, which does three things. It syncs the WAL,
// for the last process may have died between a commit and its sync. It raises
// the counter in the [header], by setting user_version to itself. And it raises
// "opened" above its value in any file that this one may have replaced.
func (db *DB) markOpened(tx *sql.Tx) error {
	var version int32
	if err := tx.QueryRow(`PRAGMA user_version`).Scan(&version); err != nil {
		return malformed(err)
	}
	if _, err := tx.Exec(fmt.Sprintf(`%s PRAGMA user_version = %d`, schema, version)); err != nil {
		return malformed(err)
	}
	if err := tx.QueryRow(selectOpened).Scan(&db.opened); err != nil {
		return malformed(err)
	}
	for {
		latest := latestOpening.Load()
		if next := max(latest, db.opened) + 1; latestOpening.CompareAndSwap(latest, next) {
			db.opened = next
			break
		}
	}
	_, err := tx.Exec(`UPDATE edgepost_meta SET value = ? WHERE name = 'opened'`, db.opened)
	return malformed(err)
}
