package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// putMark keeps an earlier mark, since a copy of a backup is as old as the backup.
const putMark = `INSERT OR IGNORE INTO edgepost_keys VALUES (?, ?)`

// Backup copies a snapshot of the whole database to a new file, while the
// store stays in use. The file appears complete and on disk, or not at all.
// If path exists, Backup fails with [store.ErrConflict]. A node that starts on
// the copy knows that it was restored, and from which date.
func (db *DB) Backup(ctx context.Context, path string) error {
	mark := backup.Mark{Taken: time.Now()}
	err := db.runner.Read(ctx, db.verify, func() error {
		return engine.Create(path, func(tmp string) error {
			if err := vacuumInto(ctx, db.pool, tmp); err != nil {
				return err
			}
			return markCopy(ctx, tmp, mark)
		})
	})
	return engine.OpError("back up to", path, err)
}

// markCopy needs no journal and no sync, since the file has no name yet.
func markCopy(ctx context.Context, tmp string, mark backup.Mark) error {
	tmp, err := engine.Resolve(tmp)
	if err != nil {
		return err
	}
	pool, err := dbfile.Connect(tmp, "_pragma=synchronous(OFF)&_pragma=journal_mode(MEMORY)")
	if err != nil {
		return err
	}
	_, err = pool.ExecContext(ctx, putMark, backup.Key, engine.SealKey(backup.Key, mark.Encode()))
	return dbfile.Translate(errors.Join(err, pool.Close()))
}

// unmarkedBackup returns the mark that the file needs if an earlier release made it
// as a backup, or else nil. It must be asked before the file is put in WAL mode.
//
// VACUUM INTO writes its copy in one commit. A store that another program has only
// taken out of WAL mode has had more.
func (db *DB) unmarkedBackup() *backup.Mark {
	mode, commits, err := db.identity.main.Header()
	if err != nil || mode == dbfile.WALMode || commits > 1 {
		return nil
	}
	info, err := db.identity.main.File.Stat()
	if err != nil {
		return nil
	}
	return &backup.Mark{Taken: info.ModTime(), Guessed: true}
}

// markIfCopied stores the result of unmarkedBackup. A new or a salvaged file is not
// in WAL mode either, but no store was ever opened on it.
func markIfCopied(tx *sql.Tx, mark *backup.Mark, opened int64) error {
	if mark == nil || opened == 0 {
		return nil
	}
	_, err := tx.Exec(putMark, backup.Key, engine.SealKey(backup.Key, mark.Encode()))
	return dbfile.Malformed(err)
}
