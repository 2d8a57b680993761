package logfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"github.com/edgepost/edgepost/app/internal/rowfile"
	"github.com/edgepost/edgepost/app/internal/textfile"
)

// A layout is what the start of a file says about the rest. It is stored, since the
// file that follows a rotation may have neither a header nor a byte-order mark.
// It does not change once it is made.
type layout struct {
	// Settings are those with which it was found. With others, it is looked for again.
	Settings string
	Encoding textfile.Encoding
	LoneCR   bool `json:",omitzero"`
	// Body is where the rows start.
	Body cursor

	Dialect    rowfile.Dialect `json:",omitzero"`
	Columns    rowfile.Columns `json:",omitempty"`
	HeaderLine int64           `json:",omitzero"`
	// Titles are the lines above the header, which a logger writes again when it restarts.
	Titles []string `json:",omitempty"`
}

// undecided is the error for a file that has to grow before its layout shows. Its text
// is for the status, and is empty if no row can be waiting.
type undecided string

func (u undecided) Error() string { return string(u) }

const (
	// probeSize is how much of a file's start is searched for its layout.
	probeSize = 256 << 10
	// shortestHole is the fewest NULs at the start of raw bytes that are not data.
	shortestHole = 64
)

// notText matches the start of gzip, zip, bzip2, xz, zstd, lz4, PDF, PNG, JPEG, old Excel
// and UTF-32 files, as hexadecimal.
var notText = regexp.MustCompile(`^(1f8b08|504b0304|425a683.314159|fd377a585a|28b52ffd|04224d18|255044462d|89504e47|ffd8ff|d0cf11e0|fffe0000)`)

func (f format) String() string {
	return fmt.Sprint(f.csv, f.separator, f.headerLine, " ", f.encoding)
}

// layoutOf reads the start of a file. The text starts at the offset start, which is the
// window's own or the next. prior is the layout of the file that this one follows, or nil.
func (f format) layoutOf(w *window, start int64, prior *layout) (*layout, error) {
	if prior != nil && prior.Settings != f.String() {
		prior = nil
	}
	text := w.from(cursor{Offset: start})
	if notText.MatchString(fmt.Sprintf("%.8x", text)) {
		return nil, errors.New("it is compressed, or is not text: unpack it, save it as CSV, or narrow the pattern in from")
	}
	l := &layout{Settings: f.String(), Body: cursor{Offset: start}}
	var err error
	if l.Encoding, err = f.encodingOf(text, prior); err != nil {
		return nil, err
	}
	if l.Encoding.Wide() || l.Encoding == textfile.Raw && start < shortestHole {
		l.Body.Offset = w.offset
	}
	var known bool
	l.LoneCR, known = endsWithLoneCR(l.Encoding, w.from(l.Body))
	switch {
	case !known && !w.final && len(w.data) < probeSize:
		return nil, undecided(unendedLine(1))
	case !f.csv:
		return l, nil
	}
	return l, f.findHeader(l, w, prior)
}

func unendedLine(number int64) string {
	return fmt.Sprintf("line %d has no line end, or has an open quote: it waits until it is finished, or the file is rotated", number)
}

func (f format) encodingOf(text []byte, prior *layout) (textfile.Encoding, error) {
	if marked, ok := textfile.Marked(text); ok && (marked.Wide() || f.encoding != textfile.Raw) {
		return marked, nil
	}
	// Each Latin letter of UTF-16 has a NUL that stands alone.
	sample := bytes.TrimRight(text[:min(len(text), 64)], "\x00")
	nuls := bytes.Count(sample, []byte{0}) - 2*bytes.Count(sample, []byte{0, 0})
	switch {
	case f.encoding.Wide(), f.encoding == textfile.Raw, nuls == 0:
	case prior != nil && prior.Encoding.Wide():
		return prior.Encoding, nil
	case nuls > 1 && nuls*4 > len(sample):
		return "", errors.New(`line 1 has NUL bytes, as UTF-16 with no byte-order mark does: set encoding = "utf-16le" or "utf-16be"`)
	}
	return f.encoding, nil
}
