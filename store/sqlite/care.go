package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/internal/damage"
)

// Backup copies a snapshot of the whole database to a new file, while the
// store stays in use. The file appears complete and on disk, or not at all.
// If path exists, Backup fails with [store.ErrConflict].
func (db *DB) Backup(ctx context.Context, path string) error {
	err := db.runner.Enter(ctx)
	if err == nil {
		defer db.runner.Leave()
		if err = db.verify(); err == nil {
			err = vacuumInto(ctx, db.pool, path)
		}
	}
	if err != nil {
		return fmt.Errorf("back up to %s: %w", path, err)
	}
	return nil
}

type execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func vacuumInto(ctx context.Context, from execer, path string) error {
	return engine.Create(path, func(tmp string) error {
		tmp, err := engine.Resolve(tmp)
		if err == nil {
			_, err = from.ExecContext(ctx, `VACUUM INTO ?`, uri(tmp))
		}
		return translate(err)
	})
}

// Check reads the whole store at path, and tests its structure and every
// checksum. If it finds damage, it returns the report together with
// [store.ErrCorrupt].
func Check(ctx context.Context, path string) (store.Report, error) {
	var found damage.Findings
	return found.Verdict(path, checkFile(ctx, path, &found))
}

// Check is [Check] for a store that is in use.
func (db *DB) Check(ctx context.Context) (store.Report, error) {
	var found damage.Findings
	err := db.runner.Enter(ctx)
	if err == nil {
		defer db.runner.Leave()
		// A new connection reads the disk, where one of the pool would trust
		// its cache.
		if err = db.verify(); err == nil {
			err = checkFile(ctx, db.path, &found)
		}
	}
	return found.Verdict(db.path, err)
}

func checkFile(ctx context.Context, path string, found *damage.Findings) error {
	path, err := engine.Resolve(path)
	if err != nil {
		return err
	}
	// Damage that stops the check is a finding like any other.
	note := func(where string, err error) error {
		if err = malformed(err); errors.Is(err, store.ErrCorrupt) {
			what := strings.TrimPrefix(err.Error(), store.ErrCorrupt.Error()+": ")
			what, _, _ = strings.Cut(what, "; ")
			found.Fault(where, "%s", what)
			return nil
		}
		return err
	}
	if err := checkSize(path); err != nil {
		return note("file", err)
	}
	if err := checkWAL(path); err != nil {
		return err
	}
	pool, err := connect(path, "mode=ro&_pragma=busy_timeout(10000)")
	if err != nil {
		return err
	}
	defer pool.Close()
	tx, err := pool.BeginTx(context.Background(), &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return note("file", err)
	}
	defer func() { _ = tx.Rollback() }()
	isStore, err := readFormat(ctx, tx)
	if err != nil {
		return note("file", err)
	}
	if err := note("file", checkStructure(ctx, tx, found)); err != nil || !isStore {
		return err
	}
	var key, stored []byte
	var id int64
	return cmp.Or(
		note("keys", each(ctx, tx, `SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM edgepost_keys`,
			func() { found.Key(key, stored) }, &key, &stored)),
		note("logs", each(ctx, tx, `SELECT id, CAST(record AS BLOB) FROM edgepost_log`, func() {
			log, seq := splitRowID(id)
			found.Record(log, seq, stored)
		}, &id, &stored)))
}

func checkStructure(ctx context.Context, tx *sql.Tx, found *damage.Findings) error {
	var result string
	note := func() {
		for line := range strings.Lines(result) {
			if line = strings.TrimSpace(line); line != "ok" && !strings.HasPrefix(line, "***") {
				found.Fault("file", "%s", line)
			}
		}
	}
	err := each(ctx, tx, `PRAGMA integrity_check`, note, &result)
	if !lacksExtension(err) {
		return err
	}
	// The schema needs something that only the application has. That is no
	// damage, but leaves only our own tables that can be checked.
	for _, table := range ownTables {
		if err := each(ctx, tx, `PRAGMA integrity_check(`+table+`)`, note, &result); err != nil {
			return err
		}
	}
	return nil
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// each scans every row of a query into dest, and calls fn.
func each(ctx context.Context, q querier, query string, fn func(), dest ...any) error {
	rows, err := q.QueryContext(ctx, query)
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

// Compact gives the free space in the store at path back to the disk. No node
// may be running on it. The disk needs room for a copy of what is in use, and
// so does the folder for temporary files. A crash leaves the store intact.
func Compact(ctx context.Context, path string) (store.Compaction, error) {
	sizes, err := compact(ctx, path)
	if err != nil {
		return store.Compaction{}, fmt.Errorf("compact %s: %w", path, translate(err))
	}
	return sizes, nil
}

func compact(ctx context.Context, path string) (sizes store.Compaction, err error) {
	if path, err = engine.Resolve(path); err != nil {
		return sizes, err
	}
	var found damage.Findings
	if err := checkFile(ctx, path, &found); err != nil || found.Severe != nil {
		return sizes, cmp.Or(err, found.Severe)
	}
	release, err := engine.Claim(path)
	if err != nil {
		return sizes, err
	}
	defer release()
	pool, err := connect(path, safeParams)
	if err != nil {
		return sizes, err
	}
	sizes.Before = sizeWithWAL(path)
	_, err = pool.ExecContext(ctx, `VACUUM; PRAGMA wal_checkpoint(TRUNCATE)`)
	err = cmp.Or(err, pool.Close())
	sizes.After = sizeWithWAL(path)
	return sizes, err
}

func sizeWithWAL(path string) int64 { return fileSize(path) + fileSize(path+walSuffix) }

// fileSize is 0 for a file that is missing.
func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
