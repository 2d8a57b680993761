package textfile

import (
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"
)

func asUTF16(order binary.AppendByteOrder, text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func read(r io.Reader) (lines []string, failedAt int, err error) {
	for line, err := range UTF8.Lines(r, 64) {
		if err != nil {
			return lines, line.Number, err
		}
		lines = append(lines, string(line.Text))
	}
	return lines, 0, nil
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	want := []string{"a", "", " é 🙂\t", "b"}
	join := func(end string) string { return strings.Join(want, end) }
	for name, text := range map[string]string{
		"LF": join("\n") + "\n", "no last newline": join("\n"), "CRLF": join("\r\n") + "\r\n", "CR": join("\r") + "\r",
		"CRCRLF": join("\r\r\n"), "mixed": "a\r\n\n é 🙂\t\r\nb\n", "CR then CRLF": "a\r\r é 🙂\t\r\nb\r\n",
		"DOS end": join("\r\n") + "\r\n\x1a", "mark": "\ufeff" + join("\n"), "joined files": "\ufeffa\n\n é 🙂\t\n\ufeffb",
		"UTF-16LE": asUTF16(binary.LittleEndian, "\ufeff"+join("\r\n")), "UTF-16BE": asUTF16(binary.BigEndian, "\ufeff"+join("\n")),
	} {
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			if got, _, err := read(r); !slices.Equal(got, want) || err != nil {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		}
	}
}

func TestOtherBytesStayAsTheyAre(t *testing.T) {
	t.Parallel()
	want := []string{"\xffcaf\xe9", "a\rb\x00", strings.Repeat("x", 64)}
	if got, _, err := read(strings.NewReader(strings.Join(want, "\r\n"))); !slices.Equal(got, want) || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWhatCannotBeReadIsNamedWithItsLine(t *testing.T) {
	t.Parallel()
	marked := asUTF16(binary.LittleEndian, "\ufeffa\nbc")
	for _, c := range []struct {
		in   io.Reader
		line int
		want string
	}{
		{strings.NewReader("a\n" + strings.Repeat("x", 65) + "\nb"), 2, "longer than 64"},
		{strings.NewReader("a\n" + strings.Repeat("x", 999)), 2, "longer than 64"},
		{strings.NewReader(marked[:len(marked)-1]), 2, "cut off"},
		{strings.NewReader(marked + "\x00\xd8a\x00"), 2, "broken"},
		{io.MultiReader(strings.NewReader("a\nhalf"), iotest.ErrReader(errors.New("bad sector"))), 2, "bad sector"},
	} {
		got, line, err := read(c.in)
		if err == nil || !strings.Contains(err.Error(), c.want) || line != c.line || len(got) != c.line-1 {
			t.Errorf("got %q, then line %d: %v; want line %d: %s", got, line, err, c.line, c.want)
		}
	}
}

func TestAWholeFileMustBeText(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		asUTF16(binary.LittleEndian, "a\nb"): "line 1: the text has NUL bytes",
		"\xff\xfe\x00\x00a\x00\x00\x00":      "line 1: the text has NUL bytes",
		"\x1f\x8b\x08":                       "line 1: the text is not UTF-8",
		"a\ncaf\xe9":                         "line 2: the text is not UTF-8",
		"a\n\x00\x00":                        "line 2: the text has NUL bytes",
		strings.Repeat("a\n", 33):            "line 33: the file is too large",
	} {
		if _, err := ReadAll(strings.NewReader(text), 64); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestANamedEncodingIsConvertedAndNothingIsReplaced(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, text, want string }{
		{"Latin1", "caf\xe9 \x80", "café €"},
		{"CP1251", "\xe4\xe0", "да"},
		{"cp437", "\xf8C", "°C"},
		{"UTF_16LE", asUTF16(binary.LittleEndian, "\né🙂"), "\né🙂"},
		{"utf-16be", asUTF16(binary.BigEndian, "é🙂"), "é🙂"},
		{"windows-1252", "\ufeffé", "é"},
		{"utf8", "\ufeffa\ufffd", "a\ufffd"},
		{"windows-1252", "a\x81", "a, then " + ErrBroken.Error()},
		{"utf-16be", "\x00a\xdc\x00", "a, then " + ErrBroken.Error()},
	} {
		e, err := ParseEncoding(c.name)
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range []io.Reader{strings.NewReader(c.text), iotest.OneByteReader(strings.NewReader(c.text))} {
			got, err := io.ReadAll(e.Decode(r))
			if err != nil {
				got = append(got, ", then "+err.Error()...)
			}
			if string(got) != c.want {
				t.Errorf("%q in %s is %q, want %q", c.text, c.name, got, c.want)
			}
		}
	}
}

func TestALineComesWithoutWaitingForTheNext(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"1\n", asUTF16(binary.LittleEndian, "\ufeff1\n")} {
		r, w := io.Pipe()
		go io.WriteString(w, text) //nolint:errcheck // the line is what is checked
		next, stop := iter.Pull2(UTF8.Lines(r, 64))
		if line, err, _ := next(); string(line.Text) != "1" || err != nil {
			t.Errorf("got %q, %v", line.Text, err)
		}
		stop()
	}
}

func FuzzLinesDependNeitherOnReadsNorOnEncoding(f *testing.F) {
	for _, text := range []string{"a\nb", "a\r\n\r\nb\r", "a\r\rb\r\nc", "\ufeffé\n", "\xff\xfea\x00", "\r", "\xfe"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > 60 {
			t.Skip()
		}
		want, _, wantErr := read(strings.NewReader(text))
		others := []io.Reader{iotest.OneByteReader(strings.NewReader(text))}
		if utf8.ValidString(text) && !strings.ContainsAny(text, "\ufeff\ufffd") {
			others = append(others, strings.NewReader(asUTF16(binary.BigEndian, "\ufeff"+text)))
		}
		for _, r := range others {
			if got, _, err := read(r); text != "" && (!slices.Equal(got, want) || (err == nil) != (wantErr == nil)) {
				t.Errorf("%q reads as %q (%v), and as %q (%v)", text, want, wantErr, got, err)
			}
		}
	})
}
