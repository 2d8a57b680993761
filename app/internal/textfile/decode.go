// Package textfile reads text files as their authors meant them, whichever
// system saved them. It knows nothing of what the text says.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// What is wrong with bytes that should be text.
var (
	ErrNotUTF8 = errors.New("the text is not UTF-8")
	ErrNUL     = errors.New("the text has NUL bytes")
	ErrBroken  = errors.New("a character is broken, cut off or not of the text's encoding")
)

// Encoding is the encoding of a file that has no byte-order mark.
type Encoding string

const (
	// UTF8 is the default.
	UTF8 Encoding = "utf-8"
	// Raw takes any bytes for text.
	Raw Encoding = "raw"
	// UTF16LE has units of two bytes, the low one first.
	UTF16LE Encoding = "utf-16le"
	// UTF16BE has the high one first.
	UTF16BE Encoding = "utf-16be"
)

// The indexes of x/text would link over 600 kB of East Asian tables. As on the
// web, Latin-1 means Windows-1252, which has letters for its unused codes.
var encodings = map[Encoding]encoding.Encoding{
	UTF8: encoding.Nop, Raw: encoding.Nop,

	UTF16LE: unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	UTF16BE: unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),

	"windows-1250": charmap.Windows1250, "windows-1251": charmap.Windows1251, "windows-1252": charmap.Windows1252,
	"latin-1": charmap.Windows1252, "iso-8859-1": charmap.Windows1252, "iso-8859-2": charmap.ISO8859_2, "iso-8859-15": charmap.ISO8859_15,
	"cp437": charmap.CodePage437, "cp850": charmap.CodePage850, "macintosh": charmap.Macintosh,
}

// ParseEncoding takes a name in any case, with or without its dashes.
func ParseEncoding(name string) (Encoding, error) {
	plain := strings.NewReplacer("-", "", "_", "", "cp125", "windows125").Replace
	var known []string
	for _, e := range slices.Sorted(maps.Keys(encodings)) {
		if plain(string(e)) == plain(strings.ToLower(name)) {
			return e, nil
		}
		known = append(known, string(e))
	}
	return "", fmt.Errorf("%.40q is not one of %s; iconv converts any other to UTF-8", name, strings.Join(known, ", "))
}

// Decode returns the text of r as UTF-8. A byte-order mark beats e. What is
// said to be UTF-8 already passes as it is: see [Encoding.Check].
func (e Encoding) Decode(r io.Reader) io.Reader {
	decoder := unicode.BOMOverride(encodings[e].NewDecoder())
	return transform.NewReader(r, &exact{decoder: decoder, wide: e.Wide()})
}

// Wide reports whether a line feed takes two bytes.
func (e Encoding) Wide() bool { return e == UTF16LE || e == UTF16BE }

// Marked returns the encoding that a byte-order mark at a file's start names, if there is one.
func Marked(start []byte) (Encoding, bool) {
	for e, mark := range map[Encoding]string{UTF8: byteOrderMark, UTF16LE: "\xff\xfe", UTF16BE: "\xfe\xff"} {
		if bytes.HasPrefix(start, []byte(mark)) {
			return e, true
		}
	}
	return "", false
}

// DecodeLine returns the [Line.Text] of a line's bytes, which come without their LF.
// The result may share their memory.
func (e Encoding) DecodeLine(line []byte) ([]byte, error) {
	if e != UTF8 && e != Raw {
		var err error
		if line, err = encodings[e].NewDecoder().Bytes(line); err != nil || bytes.Contains(line, []byte("\ufffd")) {
			return nil, ErrBroken
		}
	}
	return bytes.TrimPrefix(bytes.TrimRight(line, "\r"), []byte(byteOrderMark)), nil
}

// Check says why a piece of what Decode gave is not text.
func (e Encoding) Check(text []byte) error {
	switch {
	case e == Raw:
		return nil
	case bytes.IndexByte(text, 0) >= 0:
		return ErrNUL
	case !utf8.Valid(text):
		return ErrNotUTF8
	}
	return nil
}

// exact is a decoder that fails at bytes which it cannot read, instead of writing
// U+FFFD for them. It also fails at a real U+FFFD in converted text, which looks the same.
type exact struct {
	decoder transform.Transformer
	// wide is set if a line feed takes more than one byte.
	wide  bool
	begun bool
}

func (x *exact) Reset() {
	x.decoder.Reset()
	x.begun = false
}

func (x *exact) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	// The decoder wants three bytes to start with, and would keep a shorter
	// first line from a pipe until the next one came.
	shortLine := !x.begun && !x.wide && len(src) < len(byteOrderMark) && bytes.HasSuffix(src, []byte("\n"))
	nDst, nSrc, err = x.decoder.Transform(dst, src, atEOF || shortLine)
	x.begun = x.begun || nSrc > 0
	converted := !bytes.HasSuffix(src[:nSrc], dst[:nDst])
	if i := bytes.Index(dst[:nDst], []byte("\ufffd")); converted && i >= 0 {
		return i, nSrc, ErrBroken
	}
	return nDst, nSrc, err
}
