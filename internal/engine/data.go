package engine

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/store"
)

// The limits of [store.Data].
const (
	MaxKey = 8 << 10
	MaxLog = 1<<15 - 1
	MaxSeq = 1<<48 - 1
)

// Raw is one transaction's access to stored bytes, checksums included. Its
// arguments are within the limits. It may keep a value, but not a key.
type Raw interface {
	GetKey(key []byte) (stored []byte, found bool, err error)
	PutKey(key, stored []byte) error
	DeleteKey(key []byte) error
	ScanKeys(from, to []byte, yield func(key, stored []byte) bool) error

	GetRecord(log uint16, seq uint64) (stored []byte, found bool, err error)
	PutRecord(log uint16, seq uint64, stored []byte) error
	LastRecord(log uint16) (uint64, error)
	DeleteRecords(log uint16, first, last uint64) error
	ScanRecords(log uint16, first uint64, yield func(seq uint64, stored []byte) bool) error

	Notify(ch chan<- struct{})
}

// Data makes a [store.Data] of a [Raw].
type Data struct {
	Raw      Raw
	Writable bool
	// Use sums up the writes so far.
	Use Use

	scans int // how many are under way
}

// Keys implements [store.Data].
func (d *Data) Keys() store.Keys { return keys{d} }

// Log implements [store.Data].
func (d *Data) Log(id uint16) store.Log { return log{d, id} }

// Notify implements [store.Data].
func (d *Data) Notify(ch chan<- struct{}) {
	if d.Writable {
		d.Raw.Notify(ch)
	} else {
		wake.Up(ch)
	}
}

// StoreFailed reports whether err is the engine's own report of a failing disk
// or database. It may be called after the transaction has ended.
func (d *Data) StoreFailed(err error) bool {
	raw, ok := d.Raw.(intx.Classifier)
	return ok && raw.StoreFailed(err)
}

func (d *Data) mayWrite() error {
	switch {
	case !d.Writable:
		return fmt.Errorf("%w: the transaction is read-only; write in Update or Batch", store.ErrInvalid)
	case d.scans > 0:
		return fmt.Errorf("%w: a write during a scan; finish the scan first", store.ErrInvalid)
	}
	return nil
}

// keys implements [store.Keys].
type keys struct{ data *Data }

func checkKey(key []byte) error {
	switch {
	case len(key) == 0:
		return fmt.Errorf("%w: the key is empty", store.ErrInvalid)
	case len(key) > MaxKey:
		return fmt.Errorf("%w: a key of %d bytes; the limit is %d", store.ErrTooLarge, len(key), MaxKey)
	}
	return nil
}

func (k keys) Get(key []byte) ([]byte, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	stored, found, err := k.data.Raw.GetKey(key)
	if err != nil || !found {
		return nil, cmp.Or(err, store.ErrNotFound)
	}
	value, ok := OpenKey(key, stored)
	if !ok {
		return nil, fmt.Errorf("%w: key %q fails its checksum", store.ErrCorrupt, key)
	}
	return value, nil
}

func (k keys) Put(key, value []byte) error {
	if err := cmp.Or(k.data.mayWrite(), checkKey(key)); err != nil {
		return err
	}
	k.data.Use.putKey(key, value)
	return k.data.Raw.PutKey(key, SealKey(key, value))
}

func (k keys) Delete(key []byte) error {
	if err := cmp.Or(k.data.mayWrite(), checkKey(key)); err != nil {
		return err
	}
	k.data.Use.keys = true
	return k.data.Raw.DeleteKey(key)
}

func (k keys) Scan(from, to []byte) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		k.data.scans++
		defer func() { k.data.scans-- }()
		err := k.data.Raw.ScanKeys(from, to, func(key, stored []byte) bool {
			value, ok := OpenKey(key, stored)
			return yield(store.Entry{Key: key, Value: value, Damaged: !ok}, nil)
		})
		if err != nil {
			yield(store.Entry{}, err)
		}
	}
}

// log implements [store.Log].
type log struct {
	data *Data
	id   uint16
}

func (l log) check() error {
	if l.id > MaxLog {
		return fmt.Errorf("%w: log %d; the highest is %d", store.ErrInvalid, l.id, MaxLog)
	}
	return nil
}

func (l log) Get(seq uint64) ([]byte, error) {
	if err := l.check(); err != nil || seq == 0 || seq > MaxSeq {
		return nil, cmp.Or(err, store.ErrNotFound)
	}
	stored, found, err := l.data.Raw.GetRecord(l.id, seq)
	if err != nil || !found {
		return nil, cmp.Or(err, store.ErrNotFound)
	}
	record, ok := OpenRecord(l.id, seq, stored)
	if !ok {
		return nil, fmt.Errorf("%w: record %d of log %d fails its checksum", store.ErrCorrupt, seq, l.id)
	}
	return record, nil
}

func (l log) Put(seq uint64, record []byte) error {
	if err := cmp.Or(l.data.mayWrite(), l.check()); err != nil {
		return err
	}
	if seq == 0 || seq > MaxSeq {
		return fmt.Errorf("%w: sequence number %d is not from 1 to 2^48-1", store.ErrInvalid, seq)
	}
	l.data.Use.putRecord(record)
	return l.data.Raw.PutRecord(l.id, seq, seal(recordSum(l.id, seq), record))
}

func (l log) Last() (uint64, error) {
	if err := l.check(); err != nil {
		return 0, err
	}
	return l.data.Raw.LastRecord(l.id)
}

func (l log) Delete(first, last uint64) error {
	first, last = max(first, 1), min(last, MaxSeq)
	if err := cmp.Or(l.data.mayWrite(), l.check()); err != nil || first > last {
		return err
	}
	l.data.Use.drains = true
	return l.data.Raw.DeleteRecords(l.id, first, last)
}

func (l log) Scan(first uint64) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		l.data.scans++
		defer func() { l.data.scans-- }()
		err := l.check()
		if err == nil && first <= MaxSeq {
			err = l.data.Raw.ScanRecords(l.id, max(first, 1), func(seq uint64, stored []byte) bool {
				record, ok := OpenRecord(l.id, seq, stored)
				return yield(store.Entry{Seq: seq, Value: record, Damaged: !ok}, nil)
			})
		}
		if err != nil {
			yield(store.Entry{}, err)
		}
	}
}

// Listeners is a set of channels that wait for a commit.
type Listeners []chan<- struct{}

// Add puts ch in the set.
func (l *Listeners) Add(ch chan<- struct{}) {
	if !slices.Contains(*l, ch) {
		*l = append(*l, ch)
	}
}

// Signal sends on each channel that has room.
func (l *Listeners) Signal() {
	for _, ch := range *l {
		wake.Up(ch)
	}
}
