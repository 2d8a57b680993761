package rowfile

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
)

const headerFirst = "the first row must name the columns, with no title above it"

// csvRows yields each row below the header as a JSON object of strings. With a
// separator of 0, the header shows which it is.
func csvRows(lines Rows, separator rune) Rows {
	return func(yield func(Row, error) bool) {
		next, stop := iter.Pull2(lines)
		defer stop()
		t := table{feed: &csvFeed{next: next}}
		err := t.readHeader(separator)
		for err == nil {
			var row Row
			if row, err = t.readRow(); err == nil && !yield(row, nil) {
				return
			}
		}
		number := t.feed.line.Number
		if parse, ok := errors.AsType[*csv.ParseError](err); ok {
			number, err = parse.StartLine, fmt.Errorf("it is not CSV, or is cut off: %w", parse.Err)
		}
		if !errors.Is(err, io.EOF) {
			yield(Row{Number: number}, err)
		}
	}
}

// A table reads the header of a CSV file, and then its rows.
type table struct {
	feed    *csvFeed
	reader  *csv.Reader
	columns Columns
}

func (t *table) readHeader(separator rune) (err error) {
	for t.feed.line.Blank() {
		if err := t.feed.advance(); err != nil {
			return err
		}
	}
	if hint := SeparatorHint(t.feed.line.Text); hint != 0 {
		t.feed.rest = append(t.feed.rest[:len(t.feed.rest)-len(t.feed.line.Text)-1], '\n')
		separator = cmp.Or(separator, hint)
	}
	dialect, err := DialectOf(t.feed.line.Text, separator)
	if errors.Is(err, ErrNoSeparator) {
		return fmt.Errorf("%w: %s; for one column or another separator, give --separator", err, headerFirst)
	} else if err != nil {
		return fmt.Errorf("%w: choose one with --separator", err)
	}
	t.reader = dialect.Reader(t.feed)
	names, err := t.readFields()
	if err != nil {
		return err
	}
	if t.columns, err = ColumnsOf(names); err == nil {
		err = t.columns.CheckNames()
	}
	if err != nil {
		return fmt.Errorf("%w: %s", err, headerFirst)
	}
	return nil
}

// readFields skips empty rows, and repeats of the header.
func (t *table) readFields() ([]string, error) {
	for {
		t.feed.taken = 0
		if fields, err := t.reader.Read(); err != nil || !t.columns.Skips(fields) {
			return fields, err
		}
	}
}

func (t *table) readRow() (Row, error) {
	fields, err := t.readFields()
	if err != nil {
		return Row{}, err
	}
	err = t.columns.Check(fields)
	if err != nil && len(fields) > len(t.columns) {
		return Row{}, fmt.Errorf("%w: %s, and a field that holds the separator needs quotes", err, headerFirst)
	} else if err != nil {
		return Row{}, err
	}
	number, _ := t.reader.FieldPos(0)
	return Row{Number: number, Text: t.columns.Object(fields), Unended: t.feed.line.Unended}, nil
}

// csvFeed gives a reader one line at a time, each with LF at its end.
type csvFeed struct {
	next func() (Row, error, bool)
	// line is the latest, and rest is what the reader has yet to take.
	line Row
	rest []byte
	// taken counts the bytes of the row that is being read.
	taken int
}

func (f *csvFeed) advance() error {
	line, err, ok := f.next()
	if !ok {
		return io.EOF
	}
	f.line, f.rest = line, append(append(f.rest, line.Text...), '\n')
	f.taken += len(line.Text) + 1
	if err == nil && f.taken > maxRow {
		return errLargeRow
	}
	return err
}

func (f *csvFeed) Read(p []byte) (int, error) {
	if len(f.rest) == 0 {
		if err := f.advance(); err != nil {
			return 0, err
		}
	}
	n := copy(p, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}
