package rowfile

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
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
	columns []string
}

// separatorHint is the line with which a file tells Excel its separator.
var separatorHint = regexp.MustCompile(`^sep=([,;\t|])$`)

func (t *table) readHeader(separator rune) (err error) {
	for t.feed.line.Blank() {
		if err := t.feed.advance(); err != nil {
			return err
		}
	}
	if hint := separatorHint.FindSubmatch(t.feed.line.Text); hint != nil {
		t.feed.rest = append(t.feed.rest[:len(t.feed.rest)-len(hint[0])-1], '\n')
		if separator == 0 {
			separator, _ = utf8.DecodeRune(hint[1])
		}
	}
	if separator == 0 {
		if separator, err = separatorOf(t.feed.line.Text); err != nil {
			return err
		}
	}
	t.reader = csv.NewReader(t.feed)
	t.reader.Comma, t.reader.FieldsPerRecord = separator, -1
	t.reader.TrimLeadingSpace = spaced(t.feed.line.Text, separator)
	names, err := t.readFields()
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, name := range names[:filled(names)] {
		if name = strings.TrimSpace(name); seen[name] {
			return fmt.Errorf("two columns are named %.40q: %s", name, headerFirst)
		}
		seen[name], t.columns = true, append(t.columns, name)
	}
	if first := t.columns[0]; first != "" && first[0] >= '0' && first[0] <= '9' {
		return fmt.Errorf("%.40q looks like a value: %s", first, headerFirst)
	}
	return nil
}

// separatorOf returns the one usual separator that header has outside quotes.
func separatorOf(header []byte) (rune, error) {
	var found []rune
	quoted := false
	for _, c := range string(header) {
		quoted = quoted != (c == '"')
		if !quoted && strings.ContainsRune(separators, c) && !slices.Contains(found, c) {
			found = append(found, c)
		}
	}
	switch len(found) {
	case 0:
		return 0, fmt.Errorf("it has no comma, semicolon, tab or bar: %s; for one column or another separator, give --separator", headerFirst)
	case 1:
		return found[0], nil
	}
	return 0, fmt.Errorf("either %q or %q may separate its columns: choose one with --separator", found[0], found[1])
}

// spaced reports whether header has a space after each separator, as in "a, b".
// The spaces in the rows are then no part of their values.
func spaced(header []byte, separator rune) bool {
	n := bytes.Count(header, []byte(string(separator)))
	return n > 0 && !unicode.IsSpace(separator) && n == bytes.Count(header, []byte(string(separator)+" "))
}

// filled returns how many fields are left without the blank ones at the end.
func filled(fields []string) int {
	n := len(fields)
	for n > 0 && strings.TrimSpace(fields[n-1]) == "" {
		n--
	}
	return n
}

// readFields skips the empty rows that spreadsheets leave.
func (t *table) readFields() ([]string, error) {
	for {
		t.feed.taken = 0
		if fields, err := t.reader.Read(); err != nil || filled(fields) > 0 {
			return fields, err
		}
	}
}

func (t *table) readRow() (Row, error) {
	fields, err := t.readFields()
	// Files that were joined have the header again.
	for err == nil && slices.EqualFunc(fields[:filled(fields)], t.columns, func(f, name string) bool { return strings.TrimSpace(f) == name }) {
		fields, err = t.readFields()
	}
	switch {
	case err != nil:
		return Row{}, err
	case len(fields) < len(t.columns):
		return Row{}, fmt.Errorf("the row has %d of the header's %d fields, so it may be cut off", len(fields), len(t.columns))
	case filled(fields) > len(t.columns):
		return Row{}, fmt.Errorf("the row has %d fields, and the header %d: %s, and a field that holds the separator needs quotes", len(fields), len(t.columns), headerFirst)
	}
	number, _ := t.reader.FieldPos(0)
	return Row{Number: number, Text: object(t.columns, fields), Unended: t.feed.line.Unended}, nil
}

// object keeps the order of the columns, which a map would not.
func object(names, values []string) []byte {
	text := bytes.NewBufferString("{")
	encoder := json.NewEncoder(text)
	encoder.SetEscapeHTML(false)
	put := func(s string, end byte) {
		_ = encoder.Encode(s) // a string always encodes
		text.Bytes()[text.Len()-1] = end
	}
	for i, name := range names {
		put(name, ':')
		put(values[i], ',')
	}
	return append(text.Bytes()[:text.Len()-1], '}')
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
