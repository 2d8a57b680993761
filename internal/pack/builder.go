package pack

import (
	"bytes"
	"errors"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// Overhead is more than a pack of up to [MaxSize] adds to [Builder.Len].
const Overhead = 512

// Builder makes one pack after another. Its zero value is ready.
type Builder struct {
	subjects, ids, headers columnWriter
	lengths                record.Writer
	payloads               []byte
	count, size            int

	names   []string
	frame   bytes.Buffer
	encoder *zstd.Encoder
}

// Count returns how many messages were added.
func (b *Builder) Count() int { return b.count }

// Size returns the sum of their [Size].
func (b *Builder) Size() int { return b.size }

// Len returns their bytes before compression. A message adds at most its [Size].
func (b *Builder) Len() int {
	return len(b.subjects.w) + len(b.ids.w) + len(b.headers.w) + len(b.lengths) + len(b.payloads)
}

// Add copies m into the pack.
func (b *Builder) Add(m transport.Message) {
	b.subjects.put(m.Subject)
	b.names = b.names[:0]
	var hasID uint64
	text := len(m.Subject) + len(m.Data)
	for name, value := range m.Headers {
		text += len(name) + len(value)
		if name == wire.ID {
			hasID = 1
			b.ids.put(value)
		} else {
			b.names = append(b.names, name)
		}
	}
	slices.Sort(b.names)
	b.headers.w.Uint(uint64(len(b.names))<<1 | hasID)
	for _, name := range b.names {
		b.headers.put(name)
		b.headers.put(m.Headers[name])
	}
	b.lengths.Uint(uint64(len(m.Data)))
	b.payloads = append(b.payloads, m.Data...)
	b.count++
	b.size += SizeOf(text, len(m.Headers))
}

// Finish returns the pack, with the count and size of h filled in, and leaves
// the builder empty.
func (b *Builder) Finish(h Head) (_ []byte, err error) {
	defer b.reset()
	if b.encoder == nil {
		b.encoder, err = zstd.NewWriter(nil,
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
		if err != nil {
			return nil, err
		}
	}
	var columns record.Writer
	for _, column := range [][]byte{b.subjects.w, b.ids.w, b.headers.w, b.lengths} {
		columns.Bytes(column)
	}
	var lead record.Writer
	lead.Bytes(columns)
	lead.Uint(uint64(len(b.payloads)))

	b.encoder.Reset(&b.frame)
	_, leadErr := b.encoder.Write(lead)
	// Payloads get a block, and so an entropy code, of their own.
	flushErr := b.encoder.Flush()
	_, err = b.encoder.Write(b.payloads)
	if err := errors.Join(leadErr, flushErr, err, b.encoder.Close()); err != nil {
		return nil, err
	}
	h.Count, h.Size = b.count, b.size
	w := record.Writer(h.encode())
	w.Bytes(b.frame.Bytes())
	return w, nil
}

func (b *Builder) reset() {
	b.subjects.reset()
	b.ids.reset()
	b.headers.reset()
	b.frame.Reset()
	b.lengths, b.payloads, b.count, b.size = b.lengths[:0], b.payloads[:0], 0, 0
}
