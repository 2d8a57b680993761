package logfile

import (
	"bytes"

	"github.com/edgepost/edgepost/app/internal/textfile"
)

// A cursor is a place between two rows of a file.
type cursor struct {
	Offset int64
	// Lines counts the line ends before Offset.
	Lines int64
	// AfterCR is set if an LF at Offset belongs to the line before.
	AfterCR bool `json:",omitzero"`
	// Within is set if Offset is inside a line, and says how its first part ended.
	Within ending `json:",omitzero"`
}

// An ending says why a line stops where it does. The values are stored.
type ending uint8

const (
	atLineEnd ending = iota
	// atLimit is for a line that goes on beyond the longest row.
	atLimit
	// atFileEnd is for the last line of a file that is complete.
	atFileEnd
	// atPadding is for a line that breaks off at the NULs that a power cut leaves.
	atPadding
)

// A window is a run of a file's bytes, with what is known of those behind it.
type window struct {
	offset int64
	data   []byte
	// final is set if nothing will ever follow, and quiet if nothing has for a while.
	final, quiet bool
	// textFollows is set if something other than NULs follows the NULs at its end.
	textFollows bool
}

func (w *window) from(c cursor) []byte { return w.data[c.Offset-w.offset:] }

// A line has a file's own bytes, without the last character of its line end.
type line struct {
	raw    []byte
	ending ending
}

// A splitter finds the lines in bytes that are not decoded yet, so that each has its
// offset in the file. It agrees with [textfile.Encoding.Lines].
type splitter struct {
	encoding textfile.Encoding
	loneCR   bool
	// limit is the most bytes in a line, and unit the bytes in each of the characters below.
	limit, unit int
	lf, cr, nul []byte
}

// padding is the fewest NULs that count as the mark of a power cut. One alone is a bad byte.
const padding = 2

func newSplitter(encoding textfile.Encoding, loneCR bool, limit int) splitter {
	char := func(c byte) []byte {
		switch encoding {
		case textfile.UTF16LE:
			return []byte{c, 0}
		case textfile.UTF16BE:
			return []byte{0, c}
		}
		return []byte{c}
	}
	unit := len(char(0))
	return splitter{
		encoding: encoding, loneCR: loneCR, limit: max(limit-limit%unit, unit), unit: unit,
		lf: char('\n'), cr: char('\r'), nul: bytes.Repeat(char(0), padding),
	}
}

// next returns the line at c, and the cursor behind it. If that line is not whole yet,
// it returns false, and a cursor that has passed only what is no text.
func (s *splitter) next(w *window, c cursor) (line, cursor, bool) {
	c = s.skipPadding(w, c)
	if c.AfterCR && bytes.HasPrefix(w.from(c), s.lf) {
		c.Offset, c.AfterCR = c.Offset+int64(s.unit), false
		c = s.skipPadding(w, c)
	}
	data := w.from(c)
	near := data[:min(len(data), s.limit+len(s.nul))]
	end := s.indexEnd(near)
	if end >= 0 {
		near = near[:end]
	}
	cut := func(size int, how ending) (line, cursor, bool) {
		after := cursor{Offset: c.Offset + int64(size), Lines: c.Lines}
		if how != atPadding {
			after.Within = how
		}
		return line{raw: data[:size:size], ending: how}, after, true
	}
	switch pad := s.indexPadding(near); {
	case pad >= 0 && pad <= s.limit:
		// A logger that sets its file's size in advance writes over the NULs later.
		if pad > 0 && (w.final || w.textFollows || s.nulsAt(data[pad:])+s.unit <= len(data)-pad) {
			return cut(pad, atPadding)
		}
	case end >= 0 && end <= s.limit:
		after := cursor{Offset: c.Offset + int64(end+s.unit), Lines: c.Lines + 1, AfterCR: bytes.HasPrefix(data[end:], s.cr)}
		return line{raw: data[:end:end], ending: atLineEnd}, after, true
	case len(data) >= s.limit+len(s.nul), w.final && len(data) > s.limit:
		return cut(s.limit, atLimit)
	case w.final && len(data) > s.nulsAt(data):
		return cut(len(data), atFileEnd)
	}
	return line{}, c, false
}

// skipPadding passes the NULs at c, unless they may yet be written over.
func (s *splitter) skipPadding(w *window, c cursor) cursor {
	data := w.from(c)
	if n := s.nulsAt(data); n > 0 && (n+s.unit <= len(data) || w.textFollows) {
		return cursor{Offset: c.Offset + int64(n), Lines: c.Lines}
	}
	return c
}

// nulsAt returns how many bytes of whole NUL characters data starts with.
func (s *splitter) nulsAt(data []byte) int {
	if s.encoding == textfile.Raw {
		return 0
	}
	n := len(data) - len(bytes.TrimLeft(data, "\x00"))
	return n - n%s.unit
}

func (s *splitter) indexPadding(data []byte) int {
	if s.encoding == textfile.Raw {
		return -1
	}
	return s.index(data, s.nul)
}

func (s *splitter) indexEnd(data []byte) int {
	if !s.loneCR {
		return s.index(data, s.lf)
	}
	for i := 0; i+s.unit <= len(data); i += s.unit {
		if char := data[i : i+s.unit]; bytes.Equal(char, s.cr) || bytes.Equal(char, s.lf) {
			return i
		}
	}
	return -1
}

// index finds chars only where a character starts.
func (s *splitter) index(data, chars []byte) int {
	for from := 0; ; {
		i := bytes.Index(data[from:], chars)
		if i < 0 {
			return -1
		}
		if from += i; from%s.unit == 0 {
			return from
		}
		from++
	}
}

// endsWithLoneCR reports whether the first line of data does, once that can be told.
func endsWithLoneCR(encoding textfile.Encoding, data []byte) (loneCR, known bool) {
	s := newSplitter(encoding, true, len(data))
	end := s.indexEnd(data)
	if end < 0 {
		return false, false
	}
	rest := data[end:]
	for bytes.HasPrefix(rest, s.cr) {
		rest = rest[s.unit:]
	}
	known = len(rest) >= s.unit && s.nulsAt(rest) == 0
	return known && !bytes.HasPrefix(rest, s.lf), known
}
