package bolt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"strconv"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

const (
	logPrefix = "edgepost_log_"
	seqSize   = 6
)

var (
	metaBucket = []byte("edgepost_meta")
	keysBucket = []byte("edgepost_keys")
	formatKey  = []byte("format")

	errEnded = fmt.Errorf("%w: the transaction is nil or has ended", store.ErrInvalid)
)

// buckets implements [engine.Raw] for one transaction.
type buckets struct {
	tx        *bbolt.Tx
	keys      *bbolt.Bucket
	logs      []openLog
	listeners engine.Listeners
	broken    error // a write that stopped half-way
}

type openLog struct {
	id     uint16
	bucket *bbolt.Bucket
}

func seqKey(seq uint64) []byte { return binary.BigEndian.AppendUint64(nil, seq)[8-seqSize:] }

func parseSeq(key []byte) (uint64, error) {
	if len(key) != seqSize {
		return 0, engine.Damaged(fmt.Sprintf("a log has a key of %d bytes", len(key)))
	}
	return uint64(binary.BigEndian.Uint16(key))<<32 | uint64(binary.BigEndian.Uint32(key[2:])), nil
}

func (b *buckets) read(fn func() error) error {
	if b.tx.DB() == nil {
		return errEnded
	}
	return translate(guard(fn))
}

func (b *buckets) write(fn func() error) error {
	err := b.read(fn)
	if err != nil && isCorrupt(err) {
		b.broken = err
	}
	return err
}

func (b *buckets) withKeys(fn func(*bbolt.Bucket) error) error {
	if b.keys == nil {
		if b.keys = b.tx.Bucket(keysBucket); b.keys == nil {
			return errNoKeys
		}
	}
	return fn(b.keys)
}

func logName(id uint16) []byte { return strconv.AppendUint([]byte(logPrefix), uint64(id), 10) }

// log returns nil for a log that was never written.
func (b *buckets) log(id uint16) *bbolt.Bucket {
	for _, l := range b.logs {
		if l.id == id {
			return l.bucket
		}
	}
	bucket := b.tx.Bucket(logName(id))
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
		return b.withKeys(func(keys *bbolt.Bucket) error { return keys.Put(key, stored) })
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
			stored = touch(bucket.Get(seqKey(seq)))
		}
		return nil
	})
	return stored, stored != nil, err
}

func (b *buckets) PutRecord(log uint16, seq uint64, stored []byte) error {
	return b.write(func() error {
		if b.log(log) == nil {
			if _, err := b.tx.CreateBucket(logName(log)); err != nil {
				return err
			}
		}
		return b.log(log).Put(seqKey(seq), stored)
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
			last, err = parseSeq(key)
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
			key, _ := c.Seek(seqKey(first))
			if key == nil {
				break
			}
			seq, err := parseSeq(key)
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
	err := b.scan(bucket, seqKey(first), func(key, stored []byte) bool {
		var seq uint64
		seq, bad = parseSeq(key)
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
