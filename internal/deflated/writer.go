package deflated

import (
	"bytes"
	"encoding/binary"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress"
	"github.com/klauspost/compress/flate"
)

// writer turns text into frames.
type writer struct {
	to     io.Writer
	window window
	err    error
}

// buffers holds a frame or its text, only while that is on its way.
var buffers = sync.Pool{New: func() any { return new([maxHeader + MaxText]byte) }}

func (w *writer) write(p []byte) (written int, err error) {
	for written < len(p) && w.err == nil {
		text := p[written:min(written+MaxText, len(p))]
		if w.err = w.writeFrame(text); w.err == nil {
			written += len(text)
		}
	}
	return written, w.err
}

func (w *writer) writeFrame(text []byte) error {
	buffer := buffers.Get().(*[maxHeader + MaxText]byte)
	defer buffers.Put(buffer)
	frame, ok := appendDeflated(buffer[:0], text, &w.window)
	if !ok {
		frame = append(binary.AppendUvarint(frame, uint64(len(text))<<1|storedBit), text...)
	}
	w.window.advance(text, !ok)
	_, err := w.to.Write(frame)
	return err
}

// deflater takes about a megabyte, so none is held while a write waits.
type deflater struct {
	flate      *flate.Writer
	dictionary []byte
	out        bytes.Buffer
}

func deflaters(level int) *sync.Pool {
	return &sync.Pool{New: func() any {
		w, _ := flate.NewWriter(nil, level) // fails only for a level that does not exist
		return &deflater{flate: w}
	}}
}

// turns bounds the deflaters in use. A goroutine can be put aside while it holds
// one, so a pool alone would grow with the number of busy connections.
var turns = make(chan struct{}, runtime.GOMAXPROCS(0))

// Short text is worth a thorough search. Long text comes from a backlog, where
// speed counts too.
var thorough, fast = deflaters(8), deflaters(6)

const longText = 2 << 10

// appendDeflated appends a deflated frame, unless that would save nothing.
func appendDeflated(frame, text []byte, w *window) (_ []byte, ok bool) {
	pool := thorough
	if len(text) >= longText {
		if looksRandom(text) {
			return frame, false
		}
		pool = fast
	}
	turns <- struct{}{}
	defer func() { <-turns }()
	d := pool.Get().(*deflater)
	defer pool.Put(d)
	d.out.Reset()
	d.dictionary = w.appendTo(d.dictionary[:0])
	d.flate.ResetDict(&d.out, d.dictionary)
	_, _ = d.flate.Write(text) // a bytes.Buffer does not fail
	_ = d.flate.Flush()
	body, flushed := bytes.CutSuffix(d.out.Bytes(), []byte(flushTail))
	if !flushed || len(body) >= len(text) {
		return frame, false
	}
	return append(binary.AppendUvarint(frame, uint64(len(body))<<1), body...), true
}

// looksRandom spots text that is compressed already, such as a pack, by its
// more than 7.85 bits of entropy in a byte.
func looksRandom(text []byte) bool { return compress.ShannonEntropyBits(text)*100 > 785*len(text) }
