package bolt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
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
	if err != nil {
		return fmt.Errorf("back up to %s: %w", path, err)
	}
	return nil
}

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

// Compact gives the free space in the store at path back to the disk. No node
// may have it open, and the disk needs room for a copy of what is in use. A
// crash leaves the old file or the new one.
func Compact(ctx context.Context, path string) (store.Compaction, error) {
	sizes, err := compact(ctx, path)
	if err != nil {
		return store.Compaction{}, fmt.Errorf("compact %s: %w", path, err)
	}
	return sizes, nil
}

func compact(ctx context.Context, path string) (sizes store.Compaction, err error) {
	var found damage.Findings
	err = inspect(ctx, path, &found, func(s *source) error {
		path := s.file.Name()
		before, err := s.file.Stat()
		if err != nil {
			return err
		}
		release, err := engine.Claim(path)
		if err != nil {
			return err
		}
		defer release()
		engine.Inherit(path+engine.LockSuffix, before)
		if replaced(path, s.file) {
			return errLocked
		}
		next := path + "-compacted"
		engine.RemoveLeftovers(next)
		_ = os.Remove(next)
		err = s.copyTo(next, func(c *copier) error {
			err := s.read(func(in bucketPath, e element, _ bool) error { return cmp.Or(found.Severe, c.add(in, e)) })
			return cmp.Or(err, found.Severe)
		})
		if err != nil {
			return err
		}
		after, err := os.Stat(next)
		if err != nil {
			return err
		}
		sizes = store.Compaction{Before: before.Size(), After: after.Size()}
		if runtime.GOOS == "windows" {
			s.release() // it cannot replace an open file, so neither one that a node opens now
		}
		return engine.Replace(next, path)
	})
	return sizes, err
}

// Salvage copies all that is readable in the store at src, the application's
// buckets too, to a new store at dst, and reports what it had to leave out.
// It does not change src, which no node may have open.
//
// The application's values have no checksums, so damage to one goes unseen.
// Those whose bucket cannot be told are put under the bucket "lost_and_found".
func Salvage(ctx context.Context, src, dst string) (store.Report, error) {
	var found damage.Findings
	if err := inspect(ctx, src, &found, func(s *source) error { return s.salvage(dst) }); err != nil {
		return found.Report, fmt.Errorf("salvage %s: %w", src, err)
	}
	return found.Report, nil
}

func (s *source) salvage(dst string) error {
	return s.copyTo(dst, func(c *copier) error {
		err := s.read(func(in bucketPath, e element, intact bool) error {
			if !intact {
				return nil
			}
			err := c.add(in, e)
			if errors.Is(err, errMisfit) {
				s.found.Fault(in.String(), "key %.80q is damaged", e.key)
				return nil
			}
			return err
		})
		if err != nil || s.found.Severe == nil {
			return err
		}
		return s.rescueStrays(c)
	})
}

// rescueStrays copies the leaves that were cut off. The checksum of a value of
// edgepost's tells where it belongs.
func (s *source) rescueStrays(c *copier) error {
	var log uint16
	var ours, others int
	err := s.strays(func(id uint64, elements []element) error {
		for _, e := range elements {
			in := bucketPath{"lost_and_found", fmt.Sprint("page ", id)}
			if _, isKey := engine.OpenKey(e.key, e.value); isKey {
				in = bucketPath{string(keysBucket)}
				s.found.Report.Keys++
			} else if seq, err := parseSeq(e.key); err == nil {
				var isRecord bool
				if log, isRecord = engine.FindLog(log, seq, e.value); isRecord {
					in = bucketPath{string(logName(log))}
					s.found.Report.Records++
				}
			}
			if len(in) == 1 {
				ours++
			} else {
				others++
			}
			if err := c.add(in, e); err != nil && !errors.Is(err, errMisfit) {
				return err
			}
		}
		return nil
	})
	if ours+others > 0 {
		s.found.Note("file", "from pages that were cut off, %d records and keys were put back, and %d other values are in bucket lost_and_found", ours, others)
	}
	return err
}

// repair salvages the store at path in place, if it needs that.
func repair(path string, log *slog.Logger) error {
	var found damage.Findings
	ctx := context.Background()
	if err := inspect(ctx, path, &found, (*source).check); err != nil {
		return err
	}
	if found.Severe == nil {
		warn(log, path, found.Report)
		return nil
	}
	release, err := engine.Claim(path)
	if err != nil {
		return err
	}
	defer release()
	found = damage.Findings{}
	return inspect(ctx, path, &found, func(s *source) error {
		return damage.Repair(path, log, func(dst string) (store.Report, error) {
			err := s.salvage(dst)
			if runtime.GOOS == "windows" {
				s.release() // it cannot rename an open file
			}
			return found.Report, err
		})
	})
}
