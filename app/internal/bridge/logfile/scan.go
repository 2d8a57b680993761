package logfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/app/internal/rowfile"
	"github.com/edgepost/edgepost/app/internal/textfile"
)

const (
	// maxFaulty is the most bytes of a bad row that its dead letter keeps.
	maxFaulty = 64 << 10
	// rowsInQuotes is how many good rows behind an open quote show that it is a stray one.
	rowsInQuotes = 3
	// dosEnd is what old loggers put at the end of a file.
	dosEnd = "\x1a"
)

var (
	errPadded    = errors.New("the row breaks off at NUL bytes, as after a power cut")
	errLate      = errors.New("it is the rest of a row that had been sent as the last of a rotated file")
	errOpenQuote = errors.New("the row has a quote that is not closed")
)

// A row is a message's payload or, with a fault, the bytes that could not become one.
type row struct {
	// line is the number of the one on which it starts.
	line  int64
	data  []byte
	fault error
}

// A scanner cuts the body of a file into rows. All that it remembers is in the cursor,
// so the rows do not depend on how the file's bytes arrive, or on restarts.
type scanner struct {
	layout *layout
	lines  splitter
	fields *fieldParser
}

func newScanner(l *layout, maxRow int) *scanner {
	s := &scanner{layout: l, lines: newSplitter(l.Encoding, l.LoneCR, maxRow)}
	if l.Dialect.Separator != 0 {
		s.fields = newFieldParser(l.Dialect)
	}
	return s
}

// next returns the first row at or behind c, and the cursor behind it. If there is no
// whole row, it returns false, and a cursor that has passed all that is no row.
func (s *scanner) next(w *window, c cursor) (row, cursor, bool) {
	for {
		c = s.lines.skipPadding(w, c)
		l, after, ok := s.lines.next(w, c)
		if !ok {
			return row{}, after, false
		}
		text, err := s.text(l)
		r := row{line: c.Lines + 1, data: text, fault: err}
		switch {
		case c.Within == atLimit, err == nil && blank(text):
			r = row{}
		case c.Within == atFileEnd:
			r.fault = errLate
		case err == nil && s.fields != nil:
			if r.data, after, r.fault = s.object(w, text, after); errors.Is(r.fault, errUnfinished) {
				return row{}, c, false
			}
		}
		if r.fault != nil {
			r.data = l.raw[:min(len(l.raw), maxFaulty)]
		}
		if r.data != nil || r.fault != nil {
			return r, after, true
		}
		c = after
	}
}

func blank(text []byte) bool {
	text = bytes.TrimSpace(text)
	return len(text) == 0 || string(text) == dosEnd
}

// text decodes a line. As with publish, one that is sent as it is need not be UTF-8.
func (s *scanner) text(l line) ([]byte, error) {
	if l.ending == atLimit {
		return nil, fmt.Errorf("the row is longer than %d bytes, and only its start is kept", s.lines.limit)
	}
	text, err := s.layout.Encoding.DecodeLine(l.raw)
	if err == nil {
		err = s.layout.Encoding.Check(text)
	}
	switch {
	case l.ending == atPadding && (err != nil || !blank(text)):
		return nil, errPadded
	case err == nil, errors.Is(err, textfile.ErrNotUTF8) && s.fields == nil:
		return text, nil
	case errors.Is(err, textfile.ErrNUL):
		return nil, err
	}
	return nil, fmt.Errorf(`%w: if the file has another encoding, name it, as in encoding = "windows-1252"`, err)
}

// object returns the JSON of the CSV row that starts with first, or nil for one to skip.
// A fault takes only the first line, since the others may be good rows.
func (s *scanner) object(w *window, first []byte, afterFirst cursor) ([]byte, cursor, error) {
	if slices.Contains(s.layout.Titles, string(first)) {
		return nil, afterFirst, nil
	}
	fields, after, err := s.record(w, first, afterFirst)
	if err == nil && s.layout.Columns.Skips(fields) {
		return nil, after, nil
	}
	if err == nil {
		err = s.layout.Columns.Check(fields)
	}
	if err != nil {
		return nil, afterFirst, err
	}
	return s.layout.Columns.Object(fields), after, nil
}

// errUnfinished means that more bytes must come before anything can be said.
var errUnfinished = errors.New("unfinished")

// record returns the fields of a row, with as many more lines as its quotes take.
func (s *scanner) record(w *window, first []byte, c cursor) ([]string, cursor, error) {
	text, start, goodRows := slices.Clip(first), c.Offset, 0
	for quoted := s.layout.Dialect.EndsInQuotes(first, false); quoted; {
		l, after, ok := s.lines.next(w, c)
		if !ok && !w.final && (!w.quiet || goodRows == 0) {
			return nil, c, errUnfinished
		}
		if !ok || after.Offset-start+int64(len(first)) > int64(s.lines.limit) || s.padded(w, c, after) {
			return nil, c, errOpenQuote
		}
		more, err := s.text(l)
		if err != nil {
			return nil, c, errOpenQuote
		}
		quoted = s.layout.Dialect.EndsInQuotes(more, true)
		if quoted && s.isRowLike(more, first) {
			goodRows++
		}
		if goodRows == rowsInQuotes {
			return nil, c, errOpenQuote
		}
		text, c = append(append(text, '\n'), more...), after
	}
	fields, err := s.fields.parse(text)
	return fields, c, err
}

// padded reports whether a power cut lies between two cursors. No row reaches across one.
func (s *scanner) padded(w *window, from, to cursor) bool {
	return s.lines.indexPadding(w.from(from)[:to.Offset-from.Offset]) >= 0
}

// isRowLike reports whether a line inside quotes would be a good row, of the same kind as first.
func (s *scanner) isRowLike(text, first []byte) bool {
	if len(s.layout.Columns) < 2 || isValue(string(text)) != isValue(string(first)) {
		return false
	}
	fields, err := s.fields.parse(text)
	return err == nil && s.layout.Columns.Check(fields) == nil
}

// A fieldParser reads one row at a time, with the same buffers.
type fieldParser struct {
	text     *bytes.Reader
	buffered *bufio.Reader
	csv      *csv.Reader
}

func newFieldParser(d rowfile.Dialect) *fieldParser {
	p := &fieldParser{text: bytes.NewReader(nil)}
	p.buffered = bufio.NewReader(p.text)
	p.csv = d.Reader(p.buffered)
	return p
}

func (p *fieldParser) parse(text []byte) ([]string, error) {
	p.text.Reset(text)
	p.buffered.Reset(p.text)
	fields, err := p.csv.Read()
	if parse, ok := errors.AsType[*csv.ParseError](err); ok {
		err = fmt.Errorf("the row is not CSV: %w", parse.Err)
	}
	return fields, err
}
