package rowfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/edgepost/edgepost/app/internal/textfile"
)

var errLargeRow = fmt.Errorf("the row is longer than %d bytes, which no node takes: look for a quote that is not closed", maxRow)

// jsonRows yields each value in text less its white space, and for an array at
// the top, each of its items.
func jsonRows(text io.Reader) Rows {
	return func(yield func(Row, error) bool) {
		feed := &jsonFeed{text: bufio.NewReader(text)}
		r := jsonReader{feed: feed, decoder: json.NewDecoder(feed)}
		for {
			row, err := r.next()
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				row, err = Row{Number: max(feed.line, 1)}, feed.explain(err)
			}
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
}

type jsonReader struct {
	feed    *jsonFeed
	decoder *json.Decoder
	inArray bool
}

func (r *jsonReader) next() (Row, error) {
	r.feed.taken = 0
	err := r.skipBrackets()
	var value json.RawMessage
	if err == nil {
		err = r.decoder.Decode(&value)
	}
	if errors.Is(err, io.EOF) && r.inArray {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return Row{}, err
	}
	row := Row{Number: r.feed.line - bytes.Count(value, []byte("\n"))}
	if err := textfile.UTF8.Check(value); err != nil {
		return row, err
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, value)
	row.Text = compact.Bytes()
	return row, err
}

// skipBrackets moves into and out of arrays at the top, up to the next value.
func (r *jsonReader) skipBrackets() error {
	for {
		more := r.decoder.More()
		if more && (r.inArray || !r.atArray()) {
			return nil
		}
		if _, err := r.decoder.Token(); err != nil {
			return err
		}
		r.inArray = more
	}
}

// atArray must follow More, which has skipped the white space.
func (r *jsonReader) atArray() bool {
	var next [1]byte
	_, _ = r.decoder.Buffered().Read(next[:]) // with none, it is no array
	return next[0] == '['
}

// jsonFeed gives a decoder no more than a line at a time, so that the decoder is
// always on the line that was given last.
type jsonFeed struct {
	text *bufio.Reader
	line int
	// midLine is set while some of that line is yet to come.
	midLine bool
	// taken counts the bytes of the row that is being read.
	taken int
	// nul is set once a NUL has been given, and err once a read has failed.
	nul bool
	err error
}

func (f *jsonFeed) Read(p []byte) (int, error) {
	if f.err == nil && f.taken > maxRow {
		f.err = errLargeRow
	}
	if f.err == nil {
		_, f.err = f.text.Peek(1)
	}
	if f.err != nil {
		return 0, f.err
	}
	piece, _ := f.text.Peek(min(len(p), f.text.Buffered())) // it is there
	if end := bytes.IndexByte(piece, '\n'); end >= 0 {
		piece = piece[:end+1]
	}
	if !f.midLine {
		f.line++
	}
	f.midLine = !bytes.HasSuffix(piece, []byte("\n"))
	f.taken += len(piece)
	f.nul = f.nul || bytes.IndexByte(piece, 0) >= 0
	return f.text.Read(p[:len(piece)])
}

func (f *jsonFeed) explain(err error) error {
	_, syntax := errors.AsType[*json.SyntaxError](err)
	switch {
	case syntax && f.nul:
		return textfile.ErrNUL
	case syntax:
		return fmt.Errorf("it is not JSON: %w", err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON is cut off: wait until the file is written, or mend it")
	}
	return err
}
