// Package salvage checks an SQLite store, and copies what is readable in a
// damaged one to a new file. The check asks SQLite. The copy cannot, since SQLite
// stops at the first damage and will not open a truncated file at all: an image
// (pages.go) reads pages and rows, a walker (walk.go) follows the trees, and a
// copier (copier.go) inserts what the walker finds.
package salvage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/internal/damage"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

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
	if _, err := pool.Exec(`BEGIN EXCLUSIVE; ROLLBACK`); dbfile.PrimaryCode(err) == sqlite3.SQLITE_BUSY {
		return errInUse
	}
	return nil
}
