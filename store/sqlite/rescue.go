package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"os"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// rescue runs at Close. It saves a store that has lost one of its files, and
// keeps the connections from writing to a file that is not theirs as they close.
func (db *DB) rescue() {
	id := &db.identity
	if db.verify() == nil || db.writer.conn == nil {
		return
	}
	id.mu.Lock()
	overwritten, lost := id.overwritten, !id.named.Holds() || !id.wal.Holds()
	id.mu.Unlock()
	saved := lost && !overwritten && engine.Rescue(db.path, db.log, func(dst string) error {
		return vacuumInto(context.Background(), db.writer.conn, dst)
	})
	if overwritten || saved {
		id.emptyWAL(saved, db.log)
	}
}

// emptyWAL leaves a checkpoint nothing to copy. Unless the store was saved, a
// copy of the WAL is kept.
func (id *identity) emptyWAL(saved bool, log *slog.Logger) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if !id.overwritten && id.staleWAL == "" {
		return // it is still beside its own database
	}
	_ = os.Remove(id.staleWAL)
	if !saved {
		kept := engine.FreeName(id.path, staleWALKind)
		err := engine.CreateWith(kept, func(file io.Writer) error {
			_, err := io.Copy(file, io.NewSectionReader(id.walFile, 0, math.MaxInt64))
			return err
		})
		log.Error("the store was overwritten; only its WAL is left", "path", id.path, "kept", kept, "error", err)
	}
	_ = id.walFile.Truncate(0)
}

var errForeignWAL = fmt.Errorf("%w: the -wal file beside it belongs to a file that this one has replaced; move it away, as opening the store does", store.ErrConflict)

// checkWAL finds the WAL of a store that was killed before a backup took its
// place, or before it noticed. A file that is not in WAL mode, as Backup and
// Salvage leave theirs, has no WAL of its own.
func checkWAL(path string) error {
	if fileSize(path+walSuffix) == 0 {
		return nil
	}
	main, _, err := openDescriptor(path)
	if err != nil {
		return err
	}
	defer main.release()
	if h, err := readHeader(main.file); err != nil || h.mode != journalMode {
		return err
	}
	return errForeignWAL
}

func setAsideForeignWAL(path string, log *slog.Logger) error {
	if err := checkWAL(path); !errors.Is(err, errForeignWAL) {
		return err
	}
	kept := engine.FreeName(path, staleWALKind)
	log.Warn("the WAL belongs to a file that this one has replaced, and is set aside", "path", path, "kept", kept)
	if err := os.Remove(path + shmSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return engine.Replace(path+walSuffix, kept)
}
