package bolt

import (
	"cmp"
	"context"
	"io"
	"os"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/salvage"
	"github.com/edgepost/edgepost/store/internal/damage"
)

// Backup copies a snapshot of the whole database to a new file, while the
// store stays in use. The file appears complete and on disk, or not at all.
// If path exists, Backup fails with [store.ErrConflict].
func (db *DB) Backup(ctx context.Context, path string) error {
	err := engine.CreateWith(path, func(file io.Writer) error {
		return db.View(ctx, func(tx *bbolt.Tx) error {
			_, err := tx.WriteTo(interruptible{ctx, file})
			return cmp.Or(ctx.Err(), err)
		})
	})
	return engine.OpError("back up to", path, err)
}

// interruptible is a writer that fails once ctx has ended.
type interruptible struct {
	ctx context.Context
	to  io.Writer
}

func (w interruptible) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}

// Check reads the whole store at path, which no node may have open, and tests
// its structure and every checksum. If it finds damage, it returns the report
// together with [store.ErrCorrupt].
func Check(ctx context.Context, path string) (store.Report, error) {
	var found damage.Findings
	return found.Verdict(path, salvage.Check(ctx, path, &found))
}

// Check is [Check] for a store that is in use.
func (db *DB) Check(ctx context.Context) (store.Report, error) {
	var found damage.Findings
	err := db.View(ctx, func(tx *bbolt.Tx) error {
		file := db.file
		if file == nil {
			var err error
			if file, err = os.Open(db.path); err != nil {
				return err
			}
			defer file.Close()
		}
		return salvage.CheckTx(ctx, tx, file, int64(db.pageSize), &found)
	})
	return found.Verdict(db.path, err)
}

// Compact gives the free space in the store at path back to the disk. No node
// may have it open, and the disk needs room for a copy of what is in use. A
// crash leaves the old file or the new one.
func Compact(ctx context.Context, path string) (store.Compaction, error) {
	sizes, err := salvage.Compact(ctx, path)
	if err != nil {
		return store.Compaction{}, engine.OpError("compact", path, err)
	}
	return sizes, nil
}

// Salvage copies all that is readable in the store at src, the application's
// buckets too, to a new store at dst, and reports what it had to leave out.
// It does not change src, which no node may have open.
//
// The application's values have no checksums, so damage to one goes unseen.
// Those whose bucket cannot be told are put under the bucket "lost_and_found".
func Salvage(ctx context.Context, src, dst string) (store.Report, error) {
	var found damage.Findings
	err := salvage.Copy(ctx, src, dst, &found)
	return found.Report, engine.OpError("salvage", src, err)
}
