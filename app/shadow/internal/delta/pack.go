package delta

import (
	"bytes"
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

// encoders give their memory back while no large set is on its way. Their options are constant,
// and so cannot fail.
var encoders = sync.Pool{New: func() any {
	e, _ := zstd.NewWriter(nil, zstd.WithAllLitEntropyCompression(true),
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(MaxPacked), zstd.WithLowerEncoderMem(true))
	return e
}}

// compress appends a frame for each column, so that each has its own code table. They unpack
// as one. EncodeAll would give the encoder a channel, and a pooled one with a channel crashes
// a program's tests that use [testing/synctest].
func compress(packed []byte, columns ...[]byte) []byte {
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	out := bytes.NewBuffer(packed)
	for _, column := range columns {
		e.ResetContentSize(out, int64(len(column)))
		_, _ = e.Write(column) // A buffer takes all.
		_ = e.Close()
	}
	return out.Bytes()
}

// decompress makes its own decoder, which is cheap, and always has a channel.
func decompress(frames []byte) ([]byte, error) {
	d, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxUnpacked))
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return d.DecodeAll(frames, nil)
}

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
	return compress([]byte{compressed}, first, values)
}

// Unpack is the inverse of [Pack]. It refuses entries that no user could have stored.
func Unpack(packed []byte) (entries []Entry, err error) {
	if len(packed) == 0 || packed[0] > compressed {
		return nil, errMalformed
	}
	body := packed[1:]
	if packed[0] == compressed {
		if body, err = decompress(body); err != nil {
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
