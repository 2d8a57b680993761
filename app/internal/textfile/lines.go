package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
)

const (
	bufferSize    = 256 << 10
	byteOrderMark = "\ufeff"
	// dosEnd is what old loggers and the copy command put at the end of a file.
	dosEnd = "\x1a"
)

// ErrTooLong means that a line is over the limit.
var ErrTooLong = errors.New("it is longer")

// Line is one line of a file.
type Line struct {
	// Number counts from 1.
	Number int
	// Text is the caller's to keep. It has no line ending, and no byte-order
	// mark, which files that were joined have on later lines too.
	Text []byte
	// Unended is set on a last line that has no line ending.
	Unended bool
}

// Blank reports whether the line holds nothing but spaces.
func (l Line) Blank() bool { return len(bytes.TrimSpace(l.Text)) == 0 }

// Lines yields each line as soon as r has given all of it. A line ends at LF,
// CRLF or the end of r, and at CR in a file whose first line ends so. Its bytes
// are those of [Encoding.Decode].
//
// An error comes last, with the number of the line that cannot be read, such
// as one of more than limit bytes.
func (e Encoding) Lines(r io.Reader, limit int) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		lines := &splitter{source: e.Decode(r)}
		scanner := bufio.NewScanner(lines)
		scanner.Buffer(make([]byte, min(bufferSize, limit)), limit+len(byteOrderMark+"\r\r\n"))
		scanner.Split(lines.split)
		tooLong := fmt.Errorf("%w than %d bytes", ErrTooLong, limit)
		number := 1
		for ; scanner.Scan(); number++ {
			text := bytes.TrimPrefix(scanner.Bytes(), []byte(byteOrderMark))
			switch {
			case len(text) > limit:
				yield(Line{Number: number}, tooLong)
				return
			case lines.unended && string(text) == dosEnd:
			case !yield(Line{Number: number, Text: bytes.Clone(text), Unended: lines.unended}, nil):
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(Line{Number: number}, tooLong)
		} else if err != nil {
			yield(Line{Number: number}, err)
		}
	}
}

// A splitter is a scanner's reader and its split function. It learns from the first
// line whether a lone CR ends a line.
type splitter struct {
	source io.Reader
	// failed tells a failed read from the end, which a scanner does not tell its split function.
	failed bool
	// started is set after the first line, and loneCR if that ended at a CR.
	started, loneCR bool
	afterCR         bool
	// searched is how much of the next line is known to hold no ending, which
	// keeps a long line from being searched anew at each read.
	searched int
	unended  bool
}

func (s *splitter) Read(p []byte) (int, error) {
	n, err := s.source.Read(p)
	s.failed = err != nil && !errors.Is(err, io.EOF)
	return n, err
}

func (s *splitter) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if !s.started {
		// Only what follows a run of CRs tells whether they belong to an LF.
		if i := bytes.IndexAny(data[s.searched:], "\r\n"); i >= 0 {
			rest := bytes.TrimLeft(data[s.searched+i:], "\r")
			s.started, s.loneCR = len(rest) > 0, len(rest) > 0 && rest[0] != '\n'
		}
	}
	start, endings := 0, "\n"
	if s.loneCR {
		endings = "\r\n"
	}
	if s.afterCR && bytes.HasPrefix(data, []byte("\n")) {
		start = 1
	}
	from := max(start, s.searched)
	end := bytes.IndexAny(data[from:], endings)
	switch {
	case end >= 0:
		end += from
		s.afterCR, s.searched = data[end] == '\r', 0
		return end + 1, data[start : start+len(bytes.TrimRight(data[start:end], "\r"))], nil
	case atEOF && len(data) > start && !s.failed:
		s.unended, s.searched = data[len(data)-1] != '\r', 0
		return len(data), data[start : start+len(bytes.TrimRight(data[start:], "\r"))], nil
	}
	s.searched = len(bytes.TrimRight(data, "\r"))
	return 0, nil, nil
}

// LineError is a fault at a line of a file.
type LineError struct {
	Number int
	Err    error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Number, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// ReadAll returns a small file's text as UTF-8, with LF after each line. It
// fails with a [*LineError], also past limit bytes.
func ReadAll(r io.Reader, limit int) (text []byte, err error) {
	for line, err := range UTF8.Lines(r, limit) {
		if err == nil {
			err = UTF8.Check(line.Text)
		}
		text = append(append(text, line.Text...), '\n')
		switch {
		case errors.Is(err, ErrTooLong), len(text) > limit:
			err = fmt.Errorf("the file is too large: the limit is %d bytes", limit)
		case errors.Is(err, ErrNUL), errors.Is(err, ErrNotUTF8), errors.Is(err, ErrBroken):
			err = fmt.Errorf("%w: check that it is the right file, and save it as UTF-8", err)
		}
		if err != nil {
			return nil, &LineError{Number: line.Number, Err: err}
		}
	}
	return text, nil
}

// ReadFile is [ReadAll] for the file at path.
func ReadFile(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(file, limit)
}
