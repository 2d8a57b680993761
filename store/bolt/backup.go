package bolt

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
	"github.com/edgepost/edgepost/store/bolt/internal/salvage"
)

// Backup copies a snapshot of the whole database to a new file, while the
// store stays in use. The file appears complete and on disk, or not at all.
// If path exists, Backup fails with [store.ErrConflict]. A node that starts on
// the copy knows that it was restored, and from which date.
func (db *DB) Backup(ctx context.Context, path string) error {
	mark := backup.Mark{Taken: time.Now()}
	err := engine.Create(path, func(tmp string) error {
		if err := db.copyTo(ctx, tmp); err != nil {
			return err
		}
		return markCopy(tmp, mark)
	})
	return engine.OpError("back up to", path, err)
}

func (db *DB) copyTo(ctx context.Context, tmp string) error {
	file, err := os.OpenFile(tmp, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	err = db.View(ctx, func(tx *bbolt.Tx) error {
		_, err := tx.WriteTo(interruptible{ctx, file})
		return cmp.Or(ctx.Err(), err)
	})
	return cmp.Or(err, file.Close())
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

// markCopy needs no sync, since the file has no name yet.
func markCopy(tmp string, mark backup.Mark) error {
	handle, _, err := dbfile.Open(tmp, false, true)
	if err != nil {
		return err
	}
	err = dbfile.Guard(func() error { return handle.Update(putMark(mark)) })
	return dbfile.Translate(errors.Join(err, handle.Close()))
}

// putMark keeps an earlier mark, since a copy of a backup is as old as the backup.
func putMark(mark backup.Mark) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		keys := tx.Bucket([]byte(dbfile.KeysBucket))
		if keys == nil {
			return errNoKeys
		}
		if keys.Get(backup.Key) != nil {
			return nil
		}
		return keys.Put(backup.Key, engine.SealKey(backup.Key, mark.Encode()))
	}
}

// markIfCopied marks a backup that an earlier release made. Such a store opens
// even if that fails, as it does on a full disk.
func (db *DB) markIfCopied() {
	if db.file == nil {
		return
	}
	info, err := db.file.Stat()
	if err != nil || !salvage.IsFreshCopy(db.file, int64(db.pageSize)) {
		return
	}
	if err := db.Update(context.Background(), putMark(backup.Mark{Taken: info.ModTime(), Guessed: true})); err != nil {
		db.log.Warn("the store is a backup, and could not be marked as one", "path", db.path, "error", err)
	}
}
