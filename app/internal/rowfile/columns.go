package rowfile

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ErrNoSeparator is for a header that shows none of the usual separators.
var ErrNoSeparator = errors.New("it has no comma, semicolon, tab or bar")

var separatorHint = regexp.MustCompile(`^sep=([,;\t|])$`)

// SeparatorHint returns the separator if line is the one with which a file names it
// for Excel, and otherwise 0.
func SeparatorHint(line []byte) rune {
	if hint := separatorHint.FindSubmatch(line); hint != nil {
		return rune(hint[1][0])
	}
	return 0
}

// Dialect says how a CSV file separates its fields.
type Dialect struct {
	Separator rune
	// Spaced is set if the header has a space after each separator, as in "a, b".
	// The spaces in the rows are then no part of their values.
	Spaced bool
}

// DialectOf reads the first line of a header. With a separator of 0, it takes the
// one usual separator that the line has outside quotes.
func DialectOf(header []byte, separator rune) (d Dialect, err error) {
	if separator == 0 {
		if separator, err = separatorOf(header); err != nil {
			return d, err
		}
	}
	n := bytes.Count(header, []byte(string(separator)))
	spaced := n > 0 && !unicode.IsSpace(separator) && n == bytes.Count(header, []byte(string(separator)+" "))
	return Dialect{Separator: separator, Spaced: spaced}, nil
}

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
		return 0, ErrNoSeparator
	case 1:
		return found[0], nil
	}
	return 0, fmt.Errorf("either %q or %q may separate its columns", found[0], found[1])
}

// Reader returns a reader that takes rows with any number of fields.
func (d Dialect) Reader(r io.Reader) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = d.Separator, -1, d.Spaced
	return reader
}

// EndsInQuotes reports whether the [Dialect.Reader] would need another line after this
// one. quoted says that the line starts inside a quoted field.
func (d Dialect) EndsInQuotes(line []byte, quoted bool) bool {
	separator := utf8.AppendRune(make([]byte, 0, utf8.UTFMax), d.Separator)
	for {
		before, after, found := bytes.Cut(line, []byte(`"`))
		if !found {
			return quoted
		}
		if d.Spaced {
			before = bytes.TrimRightFunc(before, unicode.IsSpace)
		}
		switch {
		case !quoted && (len(before) == 0 || bytes.HasSuffix(before, separator)):
			quoted, line = true, after
		case quoted && bytes.HasPrefix(after, []byte(`"`)):
			line = after[1:]
		case quoted && bytes.HasPrefix(after, separator):
			quoted, line = false, after
		default: // The row ends here, or has a stray quote.
			return false
		}
	}
}

// Columns are the names in a header.
type Columns []string

// ColumnsOf leaves out the spaces around each name, and blank names at the end.
func ColumnsOf(header []string) (Columns, error) {
	var columns Columns
	seen := map[string]bool{}
	for _, name := range header[:Filled(header)] {
		if name = strings.TrimSpace(name); seen[name] {
			return nil, fmt.Errorf("two columns are named %.40q", name)
		}
		seen[name], columns = true, append(columns, name)
	}
	return columns, nil
}

// Filled returns how many fields are left without the blank ones at the end.
func Filled(fields []string) int {
	n := len(fields)
	for n > 0 && strings.TrimSpace(fields[n-1]) == "" {
		n--
	}
	return n
}

// CheckNames refuses what seems to be the first row of a file that has no header.
func (c Columns) CheckNames() error {
	if first := c[0]; first != "" && first[0] >= '0' && first[0] <= '9' {
		return fmt.Errorf("%.40q looks like a value", first)
	}
	return nil
}

// Skips reports whether a row is empty, as spreadsheets leave them, or is the header
// again, as in files that were joined.
func (c Columns) Skips(fields []string) bool {
	fields = fields[:Filled(fields)]
	return len(fields) == 0 || slices.EqualFunc(fields, c, func(f, name string) bool { return strings.TrimSpace(f) == name })
}

// Check says why a row does not have a field for each column.
func (c Columns) Check(fields []string) error {
	switch {
	case len(fields) < len(c):
		return fmt.Errorf("the row has %d of the header's %d fields, so it may be cut off", len(fields), len(c))
	case Filled(fields) > len(c):
		return fmt.Errorf("the row has %d fields, and the header %d", len(fields), len(c))
	}
	return nil
}

// Object returns a checked row as JSON. It keeps the order of the columns, which a map would not.
func (c Columns) Object(fields []string) []byte {
	size := len("{")
	for i, name := range c {
		size += len(name) + len(fields[i]) + len(`"":"",`)
	}
	text := append(make([]byte, 0, size), '{')
	for i, name := range c {
		text = append(appendString(text, name), ':')
		text = append(appendString(text, fields[i]), ',')
	}
	return append(text[:len(text)-1], '}')
}

// appendString spares most strings the encoder, which takes longer than all else in a row.
func appendString(text []byte, s string) []byte {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return append(append(append(text, '"'), s...), '"')
	}
	buffer := bytes.NewBuffer(text)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string always encodes
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}
