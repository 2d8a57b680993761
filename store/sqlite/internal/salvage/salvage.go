// Package salvage checks an SQLite store, and copies what is readable in a
// damaged one to a new file. The check asks SQLite. The copy cannot, since SQLite
// stops at the first damage and will not open a truncated file at all: an image
// (pages.go) reads pages and rows, a walker (walk.go) follows the trees, and a
// copier (copier.go) inserts what the walker finds.
package salvage

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"

	sqlite3 "modernc.org/sqlite/lib"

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
		err = dbfile.Malformed(err)
		if errors.Is(err, store.ErrCorrupt) {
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
		note("keys", dbfile.Each(ctx, tx, `SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM edgepost_keys`,
			func() { found.Key(key, stored) }, &key, &stored)),
		note("logs", dbfile.Each(ctx, tx, `SELECT id, CAST(record AS BLOB) FROM edgepost_log`, func() {
			log, seq := dbfile.SplitRowID(id)
			found.Record(log, seq, stored)
		}, &id, &stored)))
}

func checkStructure(ctx context.Context, tx *sql.Tx, found *damage.Findings) error {
	var result string
	note := func() {
		for line := range strings.Lines(result) {
			line = strings.TrimSpace(line)
			if line != "ok" && !strings.HasPrefix(line, "***") {
				found.Fault("file", "%s", line)
			}
		}
	}
	err := dbfile.Each(ctx, tx, `PRAGMA integrity_check`, note, &result)
	if !dbfile.LacksExtension(err) {
		return err
	}
	// The schema needs something that only the application has. That is no
	// damage, but leaves only our own tables that can be checked.
	for _, table := range dbfile.OwnTables {
		if err := dbfile.Each(ctx, tx, `PRAGMA integrity_check(`+table+`)`, note, &result); err != nil {
			return err
		}
	}
	return nil
}

// Copy creates a store at dst from the one at src, and adds the losses to found.
func Copy(ctx context.Context, src, dst string, found *damage.Findings) error {
	src, err := engine.Resolve(src)
	if err != nil {
		return err
	}
	if _, err := os.Stat(src + engine.LockSuffix); err == nil { // or no node has ever run on it
		release, err := engine.Claim(src)
		if errors.Is(err, store.ErrLocked) {
			return err
		}
		if err == nil { // a failing card may have become read-only
			defer release()
		}
	}
	if err := dbfile.CheckWAL(src); err != nil {
		return err
	}
	return withFile(src, func(file *os.File) error { return rebuild(ctx, file, dst, found) })
}

var errInUse = fmt.Errorf("%w: the file is in use; stop every program that has it open", store.ErrLocked)

// withFile calls fn with the file at path, unless it is of another kind or this
// process has it open.
func withFile(path string, fn func(*os.File) error) error {
	d, shared, err := dbfile.OpenDescriptor(path)
	if err != nil {
		return err
	}
	defer d.Release()
	if shared {
		return errInUse
	}
	if err := damage.CheckKind("sqlite", d.File, dbfile.MinPageSize); err != nil {
		return err
	}
	return fn(d.File)
}

func rebuild(ctx context.Context, file *os.File, dst string, found *damage.Findings) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	var wal io.ReaderAt
	if f, err := os.Open(file.Name() + dbfile.WALSuffix); err == nil {
		defer f.Close()
		wal = f
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	m := readImage(file, info.Size(), wal)
	c := copier{walker: walker{image: m, ctx: ctx, reached: damage.NewPageSet(uint64(m.pages))}, found: found}
	return engine.Create(dst, func(tmp string) error {
		tmp, err := engine.Resolve(tmp)
		if err != nil {
			return err
		}
		defer engine.Inherit(tmp, info)
		return dbfile.Build(tmp, c.copyAll)
	})
}

// Repair salvages the store at path in place, if it needs that.
func Repair(path string, log *slog.Logger) error {
	ctx := context.Background()
	var found damage.Findings
	err := Check(ctx, path, &found)
	if errors.Is(err, store.ErrFull) {
		return nil // opening makes room; the next Open can check
	}
	if err != nil || found.Severe == nil {
		return err
	}
	release, err := engine.Claim(path)
	if err != nil {
		return err
	}
	defer release()
	if err := withFile(path, func(*os.File) error { return nil }); err != nil {
		return err
	}
	if err := checkAlone(path); err != nil {
		return fmt.Errorf("%w, and it cannot be salvaged now: %w", found.Severe, err)
	}
	return damage.Repair(path, log, func(dst string) (store.Report, error) {
		var lost damage.Findings
		err := withFile(path, func(file *os.File) error { return rebuild(ctx, file, dst, &lost) })
		// What made the check fail, such as an index, may have cost no row.
		lost.Report.Damage = append(lost.Report.Damage, found.Report.Damage[0])
		return lost.Report, err
	})
}

// checkAlone fails if another program has the database open. That program
// would go on writing to the damaged file after it was set aside.
func checkAlone(path string) error {
	if damage.CheckSize(path, dbfile.MinPageSize) != nil {
		return nil // SQLite would take it for new, and delete its WAL
	}
	pool, err := dbfile.Connect(path, "_pragma=locking_mode(EXCLUSIVE)")
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(`BEGIN EXCLUSIVE; ROLLBACK`); dbfile.Is(err, sqlite3.SQLITE_BUSY) {
		return errInUse
	}
	return nil
}
