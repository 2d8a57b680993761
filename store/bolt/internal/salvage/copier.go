package salvage

import (
	"errors"
	"io/fs"
	"slices"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
)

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
			if err := fill(c); err != nil {
				if c.tx != nil {
					_ = c.tx.Rollback()
				}
				return err
			}
			return c.commit()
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
