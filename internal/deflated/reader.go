package deflated

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
)

// reader turns frames into text.
type reader struct {
	from   io.Reader
	window window
	header [maxHeader]byte
	buffer *[maxHeader + MaxText]byte // from buffers, while there is unread text
	unread []byte
	err    error
}

func (r *reader) read(p []byte) (int, error) {
	if len(r.unread) == 0 && len(p) > 0 && r.err == nil {
		r.unread, r.err = r.readFrame()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	if len(r.unread) == 0 && r.buffer != nil {
		buffers.Put(r.buffer)
		r.buffer, r.unread = nil, nil
	}
	return n, r.err
}

// readFrame returns the text of the next frame, which is never empty.
func (r *reader) readFrame() ([]byte, error) {
	header, err := r.readHeader()
	if err != nil {
		return nil, err
	}
	size, stored := header>>1, header&storedBit != 0
	if size == 0 || size > MaxText {
		return nil, fmt.Errorf("%w: a frame has %d bytes, and may have 1 to %d", ErrDamaged, size, MaxText)
	}
	r.buffer = buffers.Get().(*[maxHeader + MaxText]byte)
	text := r.buffer[:size]
	if _, err := io.ReadFull(r.from, text); err != nil {
		return nil, withinFrame(err)
	}
	if !stored {
		if text, err = inflate(r.buffer[:MaxText+1], text, &r.window); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	r.window.advance(text, stored)
	return text, nil
}

// readHeader goes byte by byte, which is cheap since TLS has a buffer.
func (r *reader) readHeader() (uint64, error) {
	for i := range maxHeader {
		if _, err := io.ReadFull(r.from, r.header[i:i+1]); err != nil && i == 0 {
			return 0, err
		} else if err != nil {
			return 0, withinFrame(err)
		}
		if header, n := binary.Uvarint(r.header[:i+1]); n > 0 {
			return header, nil
		}
	}
	return 0, fmt.Errorf("%w: a frame's header has more than %d bytes", ErrDamaged, maxHeader)
}

// withinFrame keeps a stream that was cut from looking complete.
func withinFrame(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// inflater is held only while a frame that has arrived whole is inflated.
type inflater struct {
	flate      io.Reader
	dictionary []byte
	in         bytes.Buffer
}

var inflaters = sync.Pool{New: func() any { return &inflater{flate: flate.NewReader(bytes.NewReader(nil))} }}

// finalBlock is an empty block that ends a deflate stream.
const finalBlock = "\x01\x00\x00\xff\xff"

// inflate returns body's text in the start of into, and refuses text that would
// fill it. The two may overlap.
func inflate(into, body []byte, w *window) ([]byte, error) {
	f := inflaters.Get().(*inflater)
	defer inflaters.Put(f)
	f.in.Reset()
	f.in.Write(body)
	f.in.WriteString(flushTail + finalBlock)
	f.dictionary = w.appendTo(f.dictionary[:0])
	err := f.flate.(flate.Resetter).Reset(&f.in, f.dictionary)
	size := 0
	for size < len(into) && err == nil {
		var n int
		n, err = f.flate.Read(into[size:])
		size += n
	}
	switch {
	case size == len(into):
		return nil, fmt.Errorf("a frame inflates to more than %d bytes", len(into)-1)
	case !errors.Is(err, io.EOF):
		return nil, fmt.Errorf("a frame does not inflate: %w", err)
	case f.in.Len() > 0:
		return nil, errors.New("a frame goes on after its last block")
	case size == 0:
		return nil, errors.New("a frame inflates to nothing")
	}
	return into[:size], nil
}
