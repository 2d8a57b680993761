package salvage

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/internal/damage"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// Check reads the whole store at path, and adds its damage to found. An error
// means that the file could not be judged.
func Check(ctx context.Context, path string, found *damage.Findings) error {
	path, err := engine.Resolve(path)
	if err != nil {
		return err
	}
	// Damage that stops the check is a finding like any other.
	note := func(where string, err error) error {
		if err = dbfile.Malformed(err); errors.Is(err, store.ErrCorrupt) {
			what := strings.TrimPrefix(err.Error(), store.ErrCorrupt.Error()+": ")
			what, _, _ = strings.Cut(what, "; ")
			found.Fault(where, "%s", what)
			return nil
		}
		return err
	}
	if err := damage.CheckSize(path, dbfile.MinPageSize); err != nil {
		return note("file", err)
	}
	if err := dbfile.CheckWAL(path); err != nil {
		return err
	}
	pool, err := dbfile.Connect(path, "mode=ro&_pragma=busy_timeout(10000)")
	if err != nil {
		return err
	}
	defer pool.Close()
	tx, err := pool.BeginTx(context.Background(), &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return note("file", err)
	}
	defer func() { _ = tx.Rollback() }()
	isStore, err := dbfile.ReadFormat(ctx, tx)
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
			log, seq := dbfile.SplitRowID(id)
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
	if !dbfile.LacksExtension(err) {
		return err
	}
	// The schema needs something that only the application has. That is no
	// damage, but leaves only our own tables that can be checked.
	for _, table := range dbfile.OwnTables {
		if err := each(ctx, tx, `PRAGMA integrity_check(`+table+`)`, note, &result); err != nil {
			return err
		}
	}
	return nil
}

// each scans every row of a query into dest, and calls fn.
func each(ctx context.Context, tx *sql.Tx, query string, fn func(), dest ...any) error {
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
