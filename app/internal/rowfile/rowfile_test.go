package rowfile

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// options reads "format encoding separator", in which - leaves one out.
func options(t testing.TB, flags string) Options {
	t.Helper()
	values := append(strings.Fields(flags), "-", "-", "-")
	for i, v := range values {
		if v == "-" {
			values[i] = ""
		}
	}
	o, err := ParseOptions(values[0], values[1], values[2])
	if err != nil {
		t.Fatal(err)
	}
	return o
}

// collect returns each row as "line:text", and the error likewise.
func collect(rows Rows) (got []string, failure string) {
	for row, err := range rows {
		if err != nil {
			return got, fmt.Sprintf("%d:%v", row.Number, err)
		}
		got = append(got, fmt.Sprintf("%d:%s", row.Number, row.Text))
	}
	return got, ""
}

const indented = "[\n  {\n    \"a\": 1\n  },\n  {\n    \"a\": [2.0, \"<é>\"]\n  },\n  3\n]\n"

var readable = []struct {
	flags, text string
	want        []string
}{
	{"", "{\"a\":1}\n\n{\"a\":\"}\\\"\"}", []string{`1:{"a":1}`, `3:{"a":"}\""}`}},
	{"", "{\"a\":1}\n{\"a\":NaN}\nERROR timeout\n", []string{`1:{"a":1}`, `2:{"a":NaN}`, "3:ERROR timeout"}},
	{"", "[1,2]\n[3,4]", []string{"1:[1,2]", "2:[3,4]"}},
	{"", "[INFO\n[12:00] 5\" pipe\n{name\nsaid, \"hi\n", []string{"1:[INFO", `2:[12:00] 5" pipe`, "3:{name", `4:said, "hi`}},
	{"", "I {\"a\":\"x,\"}\n\x1b[32mok\n", []string{`1:I {"a":"x,"}`, "2:\x1b[32mok"}},
	{"", "a,b\n1,\"2,3\"\n4,5", []string{"1:a,b", `2:1,"2,3"`, "3:4,5"}},
	{"", "a,b\n1,2\n3\n", []string{"1:a,b", "2:1,2", "3:3"}},
	{"", "BMW\n\ufffd", []string{"1:BMW", "2:\ufffd"}},
	{"", "°C\n\xff\n", []string{"1:°C", "2:\xff"}},
	{"", "caf\xe9\n21 \xb0C", []string{"1:caf\xe9", "2:21 \xb0C"}},
	{"lines", "[\n{\"a\":\n", []string{"1:[", `2:{"a":`}},
	{"- raw", "\xff\x00a\r\n", []string{"1:\xff\x00a"}},
	{"- latin-1", "21 \xb0C\r", []string{"1:21 °C"}},

	{"json", indented, []string{`2:{"a":1}`, `5:{"a":[2.0,"<é>"]}`, "8:3"}},
	{"json", `[{"a":1},[2],12345678901234567890]`, []string{`1:{"a":1}`, "1:[2]", "1:12345678901234567890"}},
	{"json", "\ufeff{\r\n \"a\": 1\r\n}\r\n{\r\n \"a\": 2\r\n}{}", []string{`1:{"a":1}`, `4:{"a":2}`, "6:{}"}},
	{"json", "[] [1]\n[2]", []string{"1:1", "2:2"}},
	{"json utf-16be", "\x00[\x001\x00]", []string{"1:1"}},

	{"csv", "b,a\r\n1,\"x\r\n\r\n\"\"y\"\"\"\r\n007,<é>", []string{`2:{"b":"1","a":"x\n\n\"y\""}`, `5:{"b":"007","a":"<é>"}`}},
	{"csv", "\n;;\na ;\"b,c\";\r\n1,5;2;\n;;\na;\"b,c\"\n3;\n", []string{`4:{"a":"1,5","b,c":"2"}`, `7:{"a":"3","b,c":""}`}},
	{"csv", "sep=;\na,b;c\n1;2\n", []string{`3:{"a,b":"1","c":"2"}`}},
	{"csv", "a, b\n1, \"2, 3\"\n", []string{`2:{"a":"1","b":"2, 3"}`}},
	{"csv", ",a\n0, 1\n", []string{`2:{"":"0","a":" 1"}`}},
	{"csv - tab", "a,b\tc\n\t2\n", []string{`2:{"a,b":"","c":"2"}`}},
	{"csv", "", nil},
}

func TestAFileIsReadAsItWasMeant(t *testing.T) {
	t.Parallel()
	for _, c := range readable {
		for _, whole := range []bool{true, false} {
			if got, failure := collect(options(t, c.flags).rows(strings.NewReader(c.text), whole)); !slices.Equal(got, c.want) || failure != "" {
				t.Errorf("%q with %q gave %q, %s; want %q", c.text, c.flags, got, failure, c.want)
			}
		}
	}
}

// unreadable holds the start of each error, and the remedy that it must name.
var unreadable = []struct{ flags, text, want, remedy string }{
	{"", indented, "1:its JSON does not end", "--format json"},
	{"", "{\n \"a\": 1\n}\n{\n \"a\": 2\n}\n", "1:its JSON does not end", "--format json"},
	{"", "\n[{\"a\":1},{\"a\":2}]\n", "2:it is a JSON array", "--format json"},
	{"", "[{\"a\":1},\n{\"a\":2}]", "1:its JSON does not end", "--format json"},
	{"", "{\"a\":1},\n{\"a\":2}\n", "1:its JSON is followed", "--format json"},
	{"", `{"a":1}{"a":2}`, "1:its JSON is followed", "--format json"},
	{"", "{\"a\":1}\n{\"a\":\"x", "2:its JSON is cut off", "--format lines"},
	{"", "{\"a\":1}\n{\"a\":2,{\"a\":3}\n{\"a\":4}\n", "2:its JSON is cut off", "--format lines"},
	{"", "started\n{\"a\":", "2:its JSON does not end", "--format lines"},
	{"", "a,b\n1,\"x \"\"y\nz\"\n", "2:a quoted field", "--format csv"},
	{"", "a;b;c\n1;2;3\n4;5", "3:it has no line end, and fewer fields", "--format lines"},
	{"", "<?xml version=\"1.0\"?>\n<a>\n</a>\n", "1:it starts an XML", "/v1/publish"},
	{"", "```json\n{}\n```\n", "1:it is the fence", "--format lines"},
	{"", "a\n\x00\x00\x00\x00b\n", "2:the text has NUL bytes", "--encoding raw"},
	{"lines", "a\x00\n\x00", "1:the text has NUL bytes", "--encoding utf-16le"},
	{"", "°C\n21 \xc2", "2:the text is not UTF-8", "--encoding raw"},
	{"", "\xff\xfea\x00\n\x00b", "2:a character is broken", "whole"},
	{"", "\xff\xd8\xff\xe0\x00\x10JFIF\n", "1:the file is not text, but a JPEG", "/v1/publish"},
	{"", "%PDF-1.4\n", "1:the file is not text, but a PDF", "/v1/publish"},
	{"json", "\x1f\x8b\x08\x00\n", "1:the file is not text, but compressed", "gzip -dc"},
	{"csv", "PK\x03\x04\x14\x00", "1:the file is not text, but a zip", "save it as CSV"},

	{"json", indented[:len(indented)-2], "8:the JSON is cut off", "wait"},
	{"json", "[1,", "1:the JSON is cut off", "wait"},
	{"json", "{}\n{\"a\":", "2:the JSON is cut off", "wait"},
	{"json", "[\n1,\n]", "3:it is not JSON", "']'"},
	{"json", "[1 2]", "1:it is not JSON", "comma"},
	{"json", "{}]", "1:it is not JSON", "']'"},
	{"json", "[\n\"caf\xe9\"]", "2:the text is not UTF-8", "--encoding"},
	{"json", "{\x00}\x00", "1:the text has NUL bytes", "--encoding utf-16le"},

	{"csv", "a,b\n1,\"x\n2,y\n", "2:it is not CSV", "cut off"},
	{"csv", "a,b\n1,2\n3", "3:the row has 1 of", "cut off"},
	{"csv", "Report,,\na,b,c\n", "2:the row has 3 fields", "no title"},
	{"csv", "Report\na;b\n", "1:it has no comma", "--separator"},
	{"csv", "a,b;c\n", "1:either", "--separator"},
	{"csv", "a,a\n1,2\n", "1:two columns", "name the columns"},
	{"csv", "2026-01-31,4\n2026-02-01,5\n", `1:"2026-01-31" looks like a value`, "name the columns"},
	{"csv", "a,é\n1,caf\xe9\n", "2:the text is not UTF-8", "--encoding"},
}

func TestAFileThatWouldBeMisreadIsRefusedWithItsLineAndARemedy(t *testing.T) {
	t.Parallel()
	for _, c := range unreadable {
		for _, whole := range []bool{true, false} {
			_, failure := collect(options(t, c.flags).rows(strings.NewReader(c.text), whole))
			if !strings.HasPrefix(failure, c.want) || !strings.Contains(failure, c.remedy) {
				t.Errorf("%q with %q gave %q; want %q and %q", c.text, c.flags, failure, c.want, c.remedy)
			}
		}
	}
}

func TestAPipeGoesOnWhereOnlyAWholeFileCanBeInDoubt(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"[1,2]\n":                        "1:it is a JSON array",
		"started\n{\n \"a\": 1\n}\nok\n": "2:its JSON does not end",
		"// exported\n{\"a\":1}\n":       "2:it is JSON, and the line above it is a comment",
	} {
		_, ofFile := collect(options(t, "").rows(strings.NewReader(text), true))
		got, ofPipe := collect(options(t, "").rows(strings.NewReader(text), false))
		if !strings.HasPrefix(ofFile, want) || ofPipe != "" || len(got) != strings.Count(text, "\n") {
			t.Errorf("%q gave %q as a file, and %q, %q as a pipe", text, ofFile, got, ofPipe)
		}
	}
}

func TestARowFromAPipeComesWithoutWaitingForTheNext(t *testing.T) {
	t.Parallel()
	for flags, text := range map[string]string{"": "1\n", "- cp850": "1\n", "json": "[\n{\"a\":1}", "csv": "a,b\n1,2\n"} {
		r, w := io.Pipe()
		go io.WriteString(w, text) //nolint:errcheck // the row is what is checked
		next, stop := iter.Pull2(options(t, flags).rows(r, false))
		if row, err, _ := next(); !strings.Contains(string(row.Text), "1") || err != nil {
			t.Errorf("%q gave %q, %v", text, row.Text, err)
		}
		stop()
	}
}

func TestFlagsThatCannotHoldAreRefused(t *testing.T) {
	t.Parallel()
	for want, flags := range map[string][3]string{
		"not lines, json or csv": {"xml"}, "iconv": {"", "shift-jis"}, "raw bytes": {"csv", "raw"},
		"needs --format csv": {"", "", ";"}, "one character": {"csv", "", ";;"},
	} {
		if _, err := ParseOptions(flags[0], flags[1], flags[2]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", flags, err, want)
		}
	}
}

// FuzzRows holds that the rows do not depend on how the bytes arrive, and that
// those of json and csv are JSON.
func FuzzRows(f *testing.F) {
	for _, c := range readable {
		f.Add(c.text)
	}
	for _, c := range unreadable {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []string{"", "json", "csv"} {
			want, failure := collect(options(t, format).rows(strings.NewReader(text), true))
			got, other := collect(options(t, format).rows(iotest.OneByteReader(strings.NewReader(text)), true))
			if strings.Contains(failure, "is not text") {
				continue // a short read need not show all of a signature
			}
			if !slices.Equal(got, want) || (failure == "") != (other == "") {
				t.Errorf("as %q it gives %q, %s, and byte by byte %q, %s", format, want, failure, got, other)
			}
			for _, row := range want {
				if _, data, _ := strings.Cut(row, ":"); format != "" && !json.Valid([]byte(data)) {
					t.Errorf("as %s it gives %q", format, row)
				}
			}
		}
	})
}
