package delta

import (
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wire"
)

const (
	// format starts a frame. No JSON does, so a hub tells a frame from a node's report.
	format = 1
	// maxFrame has room for a batch with the largest value.
	maxFrame = 2 * MaxValue
	// maxCursor has room for a key and a few numbers.
	maxCursor = 2 * MaxKey
)

// Frame is one signal, in either direction. It may ask and answer at once.
type Frame struct {
	// Ask, unless it is zero, is a number that the other end is to answer.
	Ask uint64
	// Hello means that the sender does not know how far the other end's replica has got.
	Hello bool
	// Batch, if there is one, is for the other end's replica.
	Batch *Batch
	// Trouble says why the sender has values that it does not send.
	Trouble string

	// Answer, unless it is zero, is the Ask of a frame that the sender has dealt with.
	Answer uint64
	// Position and Quota are those of the sender's replica, in a hello and in an answer.
	Position Position
	Quota    int64
	// Refusal says why the sender did not take the latest batch.
	Refusal string
}

// IsFrame reports whether a signal is meant as a frame.
func IsFrame(signal []byte) bool { return len(signal) > 0 && signal[0] == format }

// Encode returns f as a signal.
func (f Frame) Encode() []byte {
	w := record.Writer{format}
	w.Uint(f.Ask)
	w.Bool(f.Hello)
	w.Text(wire.OneLine(f.Trouble))
	w.Uint(f.Answer)
	f.Position.Write(&w)
	w.Int(f.Quota)
	w.Text(wire.OneLine(f.Refusal))
	w.Bool(f.Batch != nil)
	if b := f.Batch; b != nil {
		b.From.Write(&w)
		b.To.Write(&w)
		w.Bool(b.Whole)
		w.Bytes(b.Entries)
	}
	return w
}

// DecodeFrame is the inverse of [Frame.Encode]. It ignores what follows the fields
// that it knows, so that a later release can add some.
func DecodeFrame(signal []byte) (_ Frame, ok bool) {
	if !IsFrame(signal) || len(signal) > maxFrame {
		return Frame{}, false
	}
	r := record.Read(signal[1:])
	f := Frame{
		Ask: r.Uint(), Hello: r.Bool(), Trouble: wire.OneLine(r.Text()),
		Answer: r.Uint(), Position: ReadPosition(r), Quota: r.Int(), Refusal: wire.OneLine(r.Text()),
	}
	cursor := len(f.Position.Cursor)
	if r.Bool() {
		f.Batch = &Batch{From: ReadPosition(r), To: ReadPosition(r), Whole: r.Bool(), Entries: r.Bytes()}
		cursor = max(cursor, len(f.Batch.To.Cursor))
	}
	return f, r.Err() == nil && cursor <= maxCursor
}
