package sqlite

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
)

// Salvage copies all that is readable in the store at src, the application's
// tables too, to a new store at dst, and reports what it had to leave out.
// It does not change src, which no program may have open.
//
// The application's rows have no checksums, so damage to a value goes unseen.
// Those whose table cannot be told are put in the table lost_and_found.
func Salvage(ctx context.Context, src, dst string) (store.Report, error) {
	report, err := claimAndSalvage(ctx, src, dst)
	if err != nil {
		return report, fmt.Errorf("salvage %s: %w", src, err)
	}
	return report, nil
}

func claimAndSalvage(ctx context.Context, src, dst string) (store.Report, error) {
	src, err := engine.Resolve(src)
	if err != nil {
		return store.Report{}, err
	}
	if _, err := os.Stat(src + engine.LockSuffix); err == nil { // or no node has ever run on it
		release, err := engine.Claim(src)
		if errors.Is(err, store.ErrLocked) {
			return store.Report{}, err
		}
		if err == nil { // a failing card may have become read-only
			defer release()
		}
	}
	if err := checkWAL(src); err != nil {
		return store.Report{}, err
	}
	var report store.Report
	err = withFile(src, func(file *os.File) (err error) {
		report, err = salvage(ctx, file, dst)
		return err
	})
	return report, err
}

var errInUse = fmt.Errorf("%w: the file is in use; stop every program that has it open", store.ErrLocked)

// withFile calls fn with the file at path, unless it is of another kind.
func withFile(path string, fn func(*os.File) error) error {
	d, shared, err := openDescriptor(path)
	if err != nil {
		return err
	}
	defer d.release()
	if shared {
		return errInUse
	}
	if err := damage.CheckKind(engineName, d.file, minPageSize); err != nil {
		return err
	}
	return fn(d.file)
}

func salvage(ctx context.Context, file *os.File, dst string) (store.Report, error) {
	var found damage.Findings
	info, err := file.Stat()
	if err != nil {
		return found.Report, err
	}
	var wal io.ReaderAt
	if f, err := os.Open(file.Name() + walSuffix); err == nil {
		defer f.Close()
		wal = f
	} else if !errors.Is(err, fs.ErrNotExist) {
		return found.Report, err
	}
	m := readImage(file, info.Size(), wal)
	c := copier{walker: walker{image: m, ctx: ctx, reached: damage.NewPageSet(uint64(m.pages))}, found: &found}
	err = engine.Create(dst, func(tmp string) error {
		tmp, err := engine.Resolve(tmp)
		if err != nil {
			return err
		}
		defer engine.Inherit(tmp, info)
		return build(tmp, c.copyAll)
	})
	return found.Report, err
}

// repair salvages the store at path in place, if it needs that.
func repair(path string, log *slog.Logger) error {
	ctx := context.Background()
	var found damage.Findings
	err := checkFile(ctx, path, &found)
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
	return damage.Repair(path, log, func(dst string) (report store.Report, err error) {
		err = withFile(path, func(file *os.File) error {
			report, err = salvage(ctx, file, dst)
			return err
		})
		// What made the check fail, such as an index, may have cost no row.
		report.Damage = append(report.Damage, found.Report.Damage[0])
		return report, err
	})
}

// checkAlone fails if another program has the database open. That program
// would go on writing to the damaged file after it was set aside.
func checkAlone(path string) error {
	if checkSize(path) != nil {
		return nil // SQLite would take it for new, and delete its WAL
	}
	pool, err := connect(path, "_pragma=locking_mode(EXCLUSIVE)")
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(`BEGIN EXCLUSIVE; ROLLBACK`); primaryCode(err) == sqlite3.SQLITE_BUSY {
		return errInUse
	}
	return nil
}
