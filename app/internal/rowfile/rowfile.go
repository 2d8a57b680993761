// Package rowfile cuts a user's file into the payloads of messages, and refuses
// one that would be misread. The errors of a [Source] name the flags of publish.
// [Dialect] and [Columns] hold the rules for CSV, so that a file gives the same
// messages when it is followed. It knows no node.
package rowfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/edgepost/edgepost/app/internal/textfile"
)

// maxRow is more than any node takes. The node holds a row to its own limit.
const maxRow = 64 << 20

// Row is a payload, with the number of the line on which it starts.
type Row = textfile.Line

// Rows are the rows of a file. An error comes last, with its line's number.
type Rows = iter.Seq2[Row, error]

// The formats. With none, a file is read as lines unless it shows signs of
// being something else.
const (
	formatLines = "lines"
	formatJSON  = "json"
	formatCSV   = "csv"
)

// Options say how to read a file.
type Options struct {
	format    string
	encoding  textfile.Encoding
	separator rune
}

// ParseOptions reads the values of the flags, each of which may be empty.
func ParseOptions(format, encoding, separator string) (o Options, err error) {
	o.format = strings.ToLower(format)
	o.encoding, err = textfile.ParseEncoding(cmp.Or(encoding, string(textfile.UTF8)))
	if err != nil {
		return o, fmt.Errorf("--encoding: %w", err)
	}
	byLine := o.format == "" || o.format == formatLines
	switch {
	case !byLine && o.format != formatJSON && o.format != formatCSV:
		return o, fmt.Errorf("--format: %.40q is not lines, json or csv", format)
	case !byLine && o.encoding == textfile.Raw:
		return o, fmt.Errorf("--format %s makes JSON, which cannot hold raw bytes: name the file's --encoding", o.format)
	case separator == "":
		return o, nil
	case o.format != formatCSV:
		return o, errors.New("--separator needs --format csv")
	}
	if o.separator, err = ParseSeparator(separator); err != nil {
		return o, fmt.Errorf("--separator: %w", err)
	}
	return o, nil
}

// ParseSeparator takes one character, or a name for the tab.
func ParseSeparator(text string) (rune, error) {
	if text == `\t` || text == "tab" {
		return '\t', nil
	}
	separator, _ := utf8.DecodeRuneInString(text)
	if string(separator) != text || strings.ContainsAny(text, "\"\r\n\x00\ufffd") {
		return 0, fmt.Errorf("%.40q is not tab, or one character other than a quote", text)
	}
	return separator, nil
}

// HasStrays reports whether row has bytes that are not UTF-8, though it was
// read as text.
func (o Options) HasStrays(row Row) bool { return o.encoding != textfile.Raw && !utf8.Valid(row.Text) }

// rows reads r once. whole tells that r is a file with an end, of which nothing
// is used unless all of it can be read.
func (o Options) rows(r io.Reader, whole bool) Rows {
	return func(yield func(Row, error) bool) {
		start := &startKeeper{reader: r}
		var rows Rows
		switch o.format {
		case formatJSON:
			rows = jsonRows(o.encoding.Decode(start))
		case formatCSV:
			rows = csvRows(o.lines(start), o.separator)
		case formatLines:
			rows = lineRows(o.lines(start), nil)
		default:
			rows = lineRows(o.lines(start), &lineChecker{whole: whole})
		}
		first := true
		for row, err := range rows {
			if first || err != nil {
				err = cmp.Or(start.notText(), withRemedy(err))
			}
			first = false
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
}

// lines yields those of r up to the first that is not text. A payload need not be
// UTF-8, so a line that is sent as it is may have other bytes, except where
// the file breaks off.
func (o Options) lines(r io.Reader) Rows {
	return func(yield func(Row, error) bool) {
		for line, err := range o.encoding.Lines(r, maxRow) {
			if err == nil {
				err = o.encoding.Check(line.Text)
			}
			if errors.Is(err, textfile.ErrNotUTF8) && o.format != formatCSV && !endsInHalfACharacter(line) {
				err = nil
			}
			if !yield(line, err) || err != nil {
				return
			}
		}
	}
}

func endsInHalfACharacter(line Row) bool {
	last, size := utf8.DecodeLastRune(line.Text)
	return line.Unended && last == utf8.RuneError && size == 1
}

func withRemedy(err error) error {
	switch {
	case errors.Is(err, textfile.ErrNUL):
		return fmt.Errorf("%w, so the file is binary, was damaged as by a power cut, or is UTF-16 with no byte-order mark\n"+
			"For UTF-16, give --encoding utf-16le or utf-16be; --encoding raw takes the bytes of each line as they are", err)
	case errors.Is(err, textfile.ErrNotUTF8):
		return fmt.Errorf("%w: name its encoding, as in --encoding windows-1252, or take the bytes of each line as they are with --encoding raw", err)
	case errors.Is(err, textfile.ErrBroken):
		return fmt.Errorf("%w: check that the file is whole, and that any --encoding is right", err)
	case errors.Is(err, textfile.ErrTooLong):
		return fmt.Errorf("%w, which no node takes; if it is a JSON array, --format json publishes its items", err)
	}
	return err
}

const asOneMessage = "to send it as one message, POST it to /v1/publish/SUBJECT"

// binaries holds what to say of the kinds of file that people bring by mistake.
var binaries = map[string]string{
	"application/x-gzip": `compressed with gzip: unpack it, as in "gzip -dc FILE | edgepost publish SUBJECT --file -"`,
	"application/zip":    "a zip archive or a spreadsheet: unpack it, or save it as CSV and give --format csv",
	"application/pdf":    "a PDF document: " + asOneMessage,
	"image/jpeg":         "a JPEG image: " + asOneMessage,
	"image/png":          "a PNG image: " + asOneMessage,
}

// startKeeper keeps the bytes by which a kind of file is known.
type startKeeper struct {
	reader io.Reader
	start  []byte
}

func (s *startKeeper) Read(p []byte) (int, error) {
	const signature = 8
	n, err := s.reader.Read(p)
	s.start = append(s.start, p[:min(n, signature-len(s.start))]...)
	return n, err
}

func (s *startKeeper) notText() error {
	if what, ok := binaries[http.DetectContentType(s.start)]; ok {
		return errors.New("the file is not text, but " + what)
	}
	return nil
}
