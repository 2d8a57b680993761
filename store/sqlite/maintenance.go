package sqlite

import (
	"cmp"
	"context"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/internal/damage"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
	"github.com/edgepost/edgepost/store/sqlite/internal/salvage"
)

// Check reads the whole store at path, and tests its structure and every
// checksum. If it finds damage, it returns the report together with
// [store.ErrCorrupt].
func Check(ctx context.Context, path string) (store.Report, error) {
	var found damage.Findings
	return found.Verdict(path, salvage.Check(ctx, path, &found))
}

// Check is [Check] for a store that is in use.
func (db *DB) Check(ctx context.Context) (store.Report, error) {
	var found damage.Findings
	// A new connection reads the disk, where one of the pool would trust its cache.
	err := db.runner.Read(ctx, db.verify, func() error { return salvage.Check(ctx, db.path, &found) })
	return found.Verdict(db.path, err)
}

// Compact gives the free space in the store at path back to the disk. No node
// may be running on it. The disk needs room for a copy of what is in use, and
// so does the folder for temporary files. A crash leaves the store intact.
func Compact(ctx context.Context, path string) (store.Compaction, error) {
	sizes, err := compact(ctx, path)
	if err != nil {
		return store.Compaction{}, engine.OpError("compact", path, dbfile.Translate(err))
	}
	return sizes, nil
}

func compact(ctx context.Context, path string) (sizes store.Compaction, err error) {
	if path, err = engine.Resolve(path); err != nil {
		return sizes, err
	}
	var found damage.Findings
	if err := salvage.Check(ctx, path, &found); err != nil || found.Severe != nil {
		return sizes, cmp.Or(err, found.Severe)
	}
	release, err := engine.Claim(path)
	if err != nil {
		return sizes, err
	}
	defer release()
	pool, err := dbfile.Connect(path, safeParams)
	if err != nil {
		return sizes, err
	}
	sizes.Before = sizeWithWAL(path)
	_, err = pool.ExecContext(ctx, `VACUUM; PRAGMA wal_checkpoint(TRUNCATE)`)
	err = cmp.Or(err, pool.Close())
	sizes.After = sizeWithWAL(path)
	return sizes, err
}

func sizeWithWAL(path string) int64 { return dbfile.Size(path) + dbfile.Size(path+dbfile.WALSuffix) }

// Salvage copies all that is readable in the store at src, the application's
// tables too, to a new store at dst, and reports what it had to leave out.
// It does not change src, which no program may have open.
//
// The application's rows have no checksums, so damage to a value goes unseen.
// Those whose table cannot be told are put in the table lost_and_found.
func Salvage(ctx context.Context, src, dst string) (store.Report, error) {
	var found damage.Findings
	err := salvage.Copy(ctx, src, dst, &found)
	return found.Report, engine.OpError("salvage", src, err)
}
