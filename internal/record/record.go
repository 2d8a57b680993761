// Package record encodes the values that edgepost stores: a run of varints
// and length-prefixed strings, whose order its owner fixes. Checksums are the
// engine's job.
//
// A later release may add fields at the end of a record, and read them after
// asking [Reader.More].
package record

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/store"
)

// Writer is a record under construction. Its zero value is empty.
type Writer []byte

// Uint appends an unsigned number.
func (w *Writer) Uint(v uint64) { *w = binary.AppendUvarint(*w, v) }

// Int appends a signed number.
func (w *Writer) Int(v int64) { *w = binary.AppendVarint(*w, v) }

// Fixed appends the low bytes of v, so many of them, the lowest first.
func (w *Writer) Fixed(v uint64, size int) {
	*w = binary.LittleEndian.AppendUint64(*w, v)[:len(*w)+size]
}

// Bool appends a flag.
func (w *Writer) Bool(v bool) {
	if v {
		w.Uint(1)
	} else {
		w.Uint(0)
	}
}

// Bytes appends b with its length.
func (w *Writer) Bytes(b []byte) {
	w.Uint(uint64(len(b)))
	*w = append(*w, b...)
}

// Text appends s with its length.
func (w *Writer) Text(s string) {
	w.Uint(uint64(len(s)))
	*w = append(*w, s...)
}

// Map appends m in the order of its keys.
func (w *Writer) Map(m map[string]string) {
	w.Uint(uint64(len(m)))
	if len(m) == 0 {
		return
	}
	keys := make([]string, 0, 8) // So few stay on the stack.
	for k := range m {
		keys = append(keys, k)
	}
	slices.Sort(keys)
	for _, k := range keys {
		w.Text(k)
		w.Text(m[k])
	}
}

// Reader takes a record apart. After a fault it returns zero values, so that
// a caller reads every field and then asks Err once.
type Reader struct {
	rest []byte
	bad  bool
}

// Read starts reading b.
func Read(b []byte) *Reader { return &Reader{rest: b} }

// Err wraps [store.ErrCorrupt] if a field was cut short or malformed.
func (r *Reader) Err() error {
	if r.bad {
		return fmt.Errorf("%w: a record ends in the middle of a field", store.ErrCorrupt)
	}
	return nil
}

// More reports whether any bytes are left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

func (r *Reader) fail() { r.rest, r.bad = nil, true }

// Uint reads an unsigned number.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Int reads a signed number.
func (r *Reader) Int() int64 {
	u := r.Uint()
	return int64(u>>1) ^ -int64(u&1)
}

// Fixed reads a number of so many bytes.
func (r *Reader) Fixed(size int) uint64 {
	if len(r.rest) < size {
		r.fail()
		return 0
	}
	var b [8]byte
	r.rest = r.rest[copy(b[:size], r.rest):]
	return binary.LittleEndian.Uint64(b[:])
}

// Bool reads a flag.
func (r *Reader) Bool() bool { return r.Uint() != 0 }

// Count reads the length of a list whose items take a byte or more each, so
// that a damaged length cannot exhaust memory.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

// Bytes reads a byte string. The result shares the record's memory.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// Text reads a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Map reads a map, which is nil if it is empty.
func (r *Reader) Map() map[string]string {
	n := r.Count()
	if n == 0 {
		return nil
	}
	m := make(map[string]string, min(n, 16))
	for range n {
		k := r.Text()
		m[k] = r.Text()
	}
	return m
}
