package bolt

import (
	"bytes"
	"cmp"
	"errors"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
)

var errNoKeys = engine.Damaged("bucket edgepost_keys is missing")

func isCorrupt(err error) bool { return errors.Is(err, store.ErrCorrupt) }

// A transaction that puts so many keys loads them in bulk. Pages that are left half empty, as
// by default, would double the memory of its commit and the room that it takes on disk.
const (
	bulkPuts = 20_000
	bulkFill = 0.9
)

// buckets implements [engine.Raw] for one transaction.
type buckets struct {
	tx        *bbolt.Tx
	mapped    *mappedPages
	keys      *bbolt.Bucket
	puts      int // of keys
	logs      []openLog
	listeners engine.Listeners
	broken    error // a write that stopped half-way
}

// An openLog spares a transaction the search for a bucket that it has used.
type openLog struct {
	id     uint16
	bucket *bbolt.Bucket
}

// read runs fn with damage turned into an error.
func (b *buckets) read(fn func() error) error {
	if b.tx.DB() == nil {
		return engine.ErrEnded
	}
	return dbfile.Translate(dbfile.Guard(fn))
}

func (b *buckets) write(fn func() error) error {
	err := b.read(fn)
	if isCorrupt(err) {
		b.broken = err
	}
	return err
}

func (b *buckets) withKeys(fn func(*bbolt.Bucket) error) error {
	if b.keys == nil {
		b.keys = b.tx.Bucket([]byte(dbfile.KeysBucket))
	}
	if b.keys == nil {
		return errNoKeys
	}
	return fn(b.keys)
}

// log returns nil for a log that was never written.
func (b *buckets) log(id uint16) *bbolt.Bucket {
	for _, l := range b.logs {
		if l.id == id {
			return l.bucket
		}
	}
	bucket := b.tx.Bucket(dbfile.LogName(id))
	if bucket != nil {
		bucket.FillPercent = 1 // keys only rise, so no page needs room left
		b.logs = append(b.logs, openLog{id, bucket})
	}
	return bucket
}

func (b *buckets) GetKey(key []byte) (stored []byte, found bool, err error) {
	err = b.read(func() error {
		return b.withKeys(func(keys *bbolt.Bucket) error {
			stored = touch(keys.Get(key))
			return nil
		})
	})
	return stored, stored != nil, err
}

func (b *buckets) PutKey(key, stored []byte) error {
	return b.write(func() error {
		return b.withKeys(func(keys *bbolt.Bucket) error {
			b.puts++
			if b.puts == bulkPuts {
				keys.FillPercent = bulkFill
			}
			return keys.Put(key, stored)
		})
	})
}

func (b *buckets) DeleteKey(key []byte) error {
	return b.write(func() error {
		return b.withKeys(func(keys *bbolt.Bucket) error { return keys.Delete(key) })
	})
}

func (b *buckets) ScanKeys(from, to []byte, yield func(key, stored []byte) bool) error {
	var bucket *bbolt.Bucket
	err := b.read(func() error {
		return b.withKeys(func(keys *bbolt.Bucket) error { bucket = keys; return nil })
	})
	if err != nil {
		return err
	}
	return b.scan(bucket, from, func(key, stored []byte) bool {
		return bytes.Compare(key, to) < 0 && yield(key, stored)
	})
}

// scan calls yield outside the guard, where its panics are its own.
func (b *buckets) scan(bucket *bbolt.Bucket, from []byte, yield func(key, stored []byte) bool) error {
	c := bucket.Cursor()
	var key, stored []byte
	advance := func() error {
		if key == nil {
			key, stored = c.Seek(from)
		} else {
			key, stored = c.Next()
		}
		touch(key)
		touch(stored)
		b.mapped.note(b.tx, stored)
		return nil
	}
	for {
		if err := b.read(advance); err != nil || key == nil || !yield(key, stored) {
			return err
		}
	}
}

// touch reads the last byte of b, so that a damaged length that points beyond
// the file faults now, under the guard.
//
//go:noinline
func touch(b []byte) []byte {
	if len(b) > 0 && bytes.IndexByte(b[len(b)-1:], 0) > 0 {
		return nil
	}
	return b
}

func (b *buckets) GetRecord(log uint16, seq uint64) (stored []byte, found bool, err error) {
	err = b.read(func() error {
		if bucket := b.log(log); bucket != nil {
			stored = touch(bucket.Get(dbfile.SeqKey(seq)))
			b.mapped.note(b.tx, stored)
		}
		return nil
	})
	return stored, stored != nil, err
}

func (b *buckets) PutRecord(log uint16, seq uint64, stored []byte) error {
	return b.write(func() error {
		if b.log(log) == nil {
			if _, err := b.tx.CreateBucket(dbfile.LogName(log)); err != nil {
				return err
			}
		}
		b.mapped.note(b.tx, stored)
		return b.log(log).Put(dbfile.SeqKey(seq), stored)
	})
}

func (b *buckets) LastRecord(log uint16) (last uint64, err error) {
	err = b.read(func() (err error) {
		bucket := b.log(log)
		if bucket == nil {
			return nil
		}
		// Last never returns if this transaction has emptied every page of
		// the bucket, which First copes with.
		c := bucket.Cursor()
		if key, _ := c.First(); key != nil {
			key, _ = c.Last()
			last, err = dbfile.ParseSeq(key)
		}
		return err
	})
	return last, err
}

func (b *buckets) DeleteRecords(log uint16, first, last uint64) error {
	return b.write(func() error {
		bucket := b.log(log)
		if bucket == nil {
			return nil
		}
		// Next can skip a key after Delete, so seek each time.
		c := bucket.Cursor()
		for first <= last {
			key, _ := c.Seek(dbfile.SeqKey(first))
			if key == nil {
				break
			}
			seq, err := dbfile.ParseSeq(key)
			if err != nil || seq > last {
				return err
			}
			if err := c.Delete(); err != nil {
				return err
			}
			first = max(first, seq) + 1
		}
		return nil
	})
}

func (b *buckets) ScanRecords(log uint16, first uint64, yield func(seq uint64, stored []byte) bool) error {
	var bucket *bbolt.Bucket
	if err := b.read(func() error { bucket = b.log(log); return nil }); err != nil || bucket == nil {
		return err
	}
	var bad error
	err := b.scan(bucket, dbfile.SeqKey(first), func(key, stored []byte) bool {
		var seq uint64
		seq, bad = dbfile.ParseSeq(key)
		return bad == nil && yield(seq, stored)
	})
	return cmp.Or(err, bad)
}

func (b *buckets) Notify(ch chan<- struct{}) {
	if b.listeners == nil {
		b.tx.OnCommit(b.listeners.Signal)
	}
	b.listeners.Add(ch)
}
