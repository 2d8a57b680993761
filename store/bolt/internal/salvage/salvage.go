// Package salvage checks a bbolt store, and copies it to a new file to compact it
// or to save what is readable. It reads the pages itself, since bbolt trusts them:
// a wrong length or a cycle can make bbolt exhaust memory or the stack, or panic
// in a goroutine of its own, and none of that can be recovered from.
//
// A snapshot (pages.go) reads pages, a walker (walk.go) follows the trees, a
// source (check.go) tests the checksums, and a copier fills a new file.
package salvage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"runtime"
	"slices"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
	"github.com/edgepost/edgepost/store/internal/damage"
)

// Copy creates a store at dst from the one at src, and adds the losses to found.
func Copy(ctx context.Context, src, dst string, found *damage.Findings) error {
	return inspect(ctx, src, found, func(s *source) error { return copyIntact(s, dst) })
}

func copyIntact(s *source, dst string) error {
	return copyTo(dst, s.info, func(c *copier) error {
		err := s.read(func(in bucketPath, e element, intact bool) error {
			if !intact {
				return nil
			}
			err := c.add(in, e)
			if errors.Is(err, errMisfit) {
				s.walker.found.Fault(in.String(), "key %.80q is damaged", e.key)
				return nil
			}
			return err
		})
		if err != nil || s.walker.found.Severe == nil {
			return err
		}
		return rescueStrays(s, c)
	})
}

// rescueStrays copies the leaves that were cut off. The checksum of a value of
// edgepost's tells where it belongs.
func rescueStrays(s *source, c *copier) error {
	var log uint16
	var ours, all int
	err := s.walker.strays(func(id uint64, elements []element) error {
		for _, e := range elements {
			in := bucketPath{"lost_and_found", fmt.Sprint("page ", id)}
			if _, isKey := engine.OpenKey(e.key, e.value); isKey {
				in = bucketPath{dbfile.KeysBucket}
				s.walker.found.Report.Keys++
				ours++
			} else if seq, err := dbfile.ParseSeq(e.key); err == nil {
				var isRecord bool
				log, isRecord = engine.FindLog(log, seq, e.value)
				if isRecord {
					in = bucketPath{string(dbfile.LogName(log))}
					s.walker.found.Report.Records++
					ours++
				}
			}
			all++
			if err := c.add(in, e); err != nil && !errors.Is(err, errMisfit) {
				return err
			}
		}
		return nil
	})
	if all > 0 {
		s.walker.found.Note("file", "from pages that were cut off, %d records and keys were put back, and %d other values are in bucket lost_and_found", ours, all-ours)
	}
	return err
}

// Repair salvages the store at path in place, if it needs that.
func Repair(path string, log *slog.Logger) error {
	var found damage.Findings
	ctx := context.Background()
	if err := Check(ctx, path, &found); err != nil {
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
			err := copyIntact(s, dst)
			if runtime.GOOS == "windows" {
				s.release() // Windows cannot rename an open file
			}
			return found.Report, err
		})
	})
}

// Compact replaces the store at path with a copy, unless it has severe damage.
func Compact(ctx context.Context, path string) (sizes store.Compaction, err error) {
	var found damage.Findings
	err = inspect(ctx, path, &found, func(s *source) error {
		path := s.file.Name()
		release, err := engine.Claim(path)
		if err != nil {
			return err
		}
		defer release()
		engine.Inherit(path+engine.LockSuffix, s.info)
		if dbfile.Replaced(path, s.file) {
			return dbfile.ErrLocked
		}
		next := path + "-compacted"
		engine.RemoveLeftovers(next)
		_ = os.Remove(next)
		err = copyTo(next, s.info, func(c *copier) error {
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
		sizes = store.Compaction{Before: s.info.Size(), After: after.Size()}
		if runtime.GOOS == "windows" {
			s.release() // Windows cannot replace an open file, so a node that opens it now is safe
		}
		return engine.Replace(next, path)
	})
	return sizes, err
}

// copyStep bounds the memory that a copy holds between commits.
const copyStep = 4 << 20

var errMisfit = engine.Damaged("a key clashes with a bucket, or is too long")

// A copier fills a new file.
type copier struct {
	to      *bbolt.DB
	tx      *bbolt.Tx
	path    bucketPath // of bucket
	bucket  *bbolt.Bucket
	pending int // bytes since the last commit
}

// copyTo creates a store at dst with what fill adds, and the mode and owner of info.
func copyTo(dst string, info fs.FileInfo, fill func(*copier) error) error {
	return engine.Create(dst, func(tmp string) error {
		err := dbfile.Build(tmp, func(to *bbolt.DB) error {
			c := &copier{to: to}
			err := fill(c)
			if err == nil {
				return c.commit()
			}
			if c.tx != nil {
				_ = c.tx.Rollback()
			}
			return err
		})
		engine.Inherit(tmp, info)
		return dbfile.Translate(err)
	})
}

// add copies a value, or makes a bucket.
func (c *copier) add(in bucketPath, e element) error {
	if e.bucket {
		in = append(slices.Clip(in), string(e.key))
	}
	err := c.enter(in)
	switch {
	case err != nil:
	case !e.bucket:
		err = c.bucket.Put(e.key, e.value)
	case len(e.value) >= headerSize:
		err = c.bucket.SetSequence(native.Uint64(e.value[8:]))
	}
	if errors.Is(err, berrors.ErrIncompatibleValue) || errors.Is(err, berrors.ErrKeyTooLarge) {
		return errMisfit
	}
	c.pending += len(e.key) + len(e.value) + 64
	if err == nil && c.pending > copyStep {
		return c.commit()
	}
	return err
}

func (c *copier) enter(path bucketPath) (err error) {
	if c.bucket != nil && slices.Equal(path, c.path) {
		return nil
	}
	if c.tx == nil {
		if c.tx, err = c.to.Begin(true); err != nil {
			return err
		}
	}
	c.path = path
	create := c.tx.CreateBucketIfNotExists
	for _, name := range path {
		if c.bucket, err = create([]byte(name)); err != nil {
			return err
		}
		c.bucket.FillPercent = 1
		create = c.bucket.CreateBucketIfNotExists
	}
	return nil
}

func (c *copier) commit() error {
	tx := c.tx
	*c = copier{to: c.to}
	if tx == nil {
		return nil
	}
	return tx.Commit()
}
