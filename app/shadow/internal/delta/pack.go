package delta

import (
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

const (
	// MaxPacked bounds the sum of [Entry.Size] in a batch, but for its last entry.
	MaxPacked = 512 << 10
	// maxUnpacked leaves room for that entry, and for the lengths.
	maxUnpacked = 2 * MaxPacked
	// compressFrom spares a single change the compressor, which would not shrink it.
	compressFrom = 256
)

// The first byte of packed entries.
const (
	plain      = 0
	compressed = 1
)

var errMalformed = fmt.Errorf("%w batch of values: it is malformed", store.ErrInvalid)

// The pools give their memory back while no large set is on its way. The options are
// constant, and so cannot fail.
var (
	encoders = sync.Pool{New: func() any {
		// By default a column with no repeats, as one of prices may be, would go as it is.
		e, _ := zstd.NewWriter(nil, zstd.WithAllLitEntropyCompression(true),
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(MaxPacked), zstd.WithLowerEncoderMem(true))
		return e
	}}
	decoders = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxUnpacked))
		return d
	}}
)

// Size is about what e takes in a batch before compression.
func (e Entry) Size() int { return len(e.Key) + len(e.Value) + 3 }

// Pack encodes entries in two columns, since keys resemble keys and values resemble
// values. A key leaves out the start that it shares with the one before.
func Pack(entries []Entry) []byte {
	var keys, values record.Writer
	var last string
	for _, e := range entries {
		shared := 0
		for shared < min(len(last), len(e.Key)) && last[shared] == e.Key[shared] {
			shared++
		}
		keys.Uint(uint64(shared))
		keys.Text(e.Key[shared:])
		values.Bytes(e.Value)
		last = e.Key
	}
	if len(keys)+len(values) < compressFrom {
		w := record.Writer{plain}
		w.Bytes(keys)
		return append(w, values...)
	}
	var first record.Writer
	first.Bytes(keys)
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	// A frame for each column gives each its own code table. They unpack as one.
	return e.EncodeAll(values, e.EncodeAll(first, []byte{compressed}))
}

// Unpack is the inverse of [Pack]. It refuses entries that no user could have stored.
func Unpack(packed []byte) (entries []Entry, err error) {
	if len(packed) == 0 || packed[0] > compressed {
		return nil, errMalformed
	}
	body := packed[1:]
	if packed[0] == compressed {
		d := decoders.Get().(*zstd.Decoder)
		defer decoders.Put(d)
		if body, err = d.DecodeAll(body, nil); err != nil {
			return nil, fmt.Errorf("%w: %w", errMalformed, err)
		}
	}
	values := record.Read(body)
	keys := record.Read(values.Bytes())
	var last string
	for size := 0; keys.More(); {
		shared := keys.Uint()
		if shared > uint64(len(last)) || size > MaxPacked {
			return nil, errMalformed
		}
		e := Entry{Key: last[:shared] + keys.Text()}
		if value := values.Bytes(); len(value) > 0 {
			e.Value = value
		}
		if err := e.Check(); err != nil {
			return nil, err
		}
		entries, last, size = append(entries, e), e.Key, size+e.Size()
	}
	if errors.Join(keys.Err(), values.Err()) != nil || values.More() {
		return nil, errMalformed
	}
	return entries, nil
}
