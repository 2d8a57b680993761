package bolt

import (
	"context"
	"os"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/salvage"
	"github.com/edgepost/edgepost/store/internal/damage"
)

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
