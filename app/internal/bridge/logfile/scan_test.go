package logfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	wide "unicode/utf16"

	"github.com/edgepost/edgepost/app/internal/rowfile"
	"github.com/edgepost/edgepost/app/internal/textfile"
)

func utf16(text string) string {
	var data []byte
	for _, unit := range wide.Encode([]rune(text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

var asCSV = Options{Format: "csv"}

const ab = `{"a":"1","b":"2"} {"a":"3","b":"4"}`

// samples are files with their rows, and the start of each dead letter.
var samples = []struct {
	opts       Options
	text, rows string
	dead       []string
}{
	{Options{}, "\ufeffa\r\n\r\n \nb\r\r\n\xff\n\x1a", "a b \xff", nil},
	{Options{}, "a\rb\r\nc\r", "a b c", nil},
	{Options{}, utf16("\ufeffa\r\n\u0a0a\u0100\r\n"), "a \u0a0a\u0100", nil},
	{Options{Encoding: "utf-16be"}, "\x00a\x00\n\x00b\x00\n", "a b", nil},
	{Options{Encoding: "latin-1"}, "21\xb0C\n", "21°C", nil},
	{Options{Encoding: "raw"}, "\x00a\x00\x00b\n", "\x00a\x00\x00b", nil},
	{Options{}, "first\nhal\x00\x00\x00b\n\x00c\nd\x00e\nf\n", "first b c f", []string{"app.log:2: the row breaks off at NUL bytes, as after a power cut: hal", "app.log:4: the text has NUL"}},
	{Options{MaxRow: 4}, "1234\n12345678901234\nb\n", "1234 b", []string{"app.log:2: the row is longer than 4 bytes"}},

	{asCSV, "\ufeffa;b;\r\n1;2;\r\n;;\r\n\r\na;b;\r\n3;4\r\n", ab, nil},
	{asCSV, "a\tb\r1\t2\r3\t4\r", ab, nil},
	{asCSV, "a, b\n1, 2\n3, \"4\"\n", ab, nil},
	{asCSV, utf16("\ufeffsep=;\na;b,c\n1,5;2\n"), `{"a":"1,5","b,c":"2"}`, nil},
	{asCSV, "Pump 4\nReport;;\n\na;b\n1;2\nPump 4\na;b\n3;4\n", ab, nil},
	{asCSV, "b,\"a\nx\"\n1,\"<é>\r\n\r\n\"\"\"\n", `{"b":"1","a\nx":"<é>\n\n\""}`, nil},
	{asCSV, "a,b\nx,y\nz,w\n", `{"a":"x","b":"y"} {"a":"z","b":"w"}`, nil},
	{Options{Format: "csv", HeaderLine: 3}, "Logger,\"X\nSerial,7\n1,2\n3,4\n", `{"1":"3","2":"4"}`, nil},
	{Options{Format: "csv", HeaderLine: 1, Separator: ";"}, "a\n1,5\n", `{"a":"1,5"}`, nil},
	{asCSV, "a,b\n0\n1,2\n5,6,7\n8,9\" pipe\n3,caf\xe9\n3,4\n", ab, []string{
		"app.log:2: the row has 1 of", "app.log:4: the row has 3 fields", "app.log:5: the row is not CSV", "app.log:6: the text is not UTF-8",
	}},
	{asCSV, "a,b\n0,\"x\n1,2\n3,4\n", ab, []string{`app.log:2: the row has a quote that is not closed: 0,"x`}},
	{asCSV, "a,b\n0,\"x\n1,2\n3,\"4\"\n", ab, []string{"app.log:2: the row is not CSV"}},
	{asCSV, "a,b\n1,2\n0,\"x\n3,4\n1,2\n3,4\n5,6\"\n", ab + " " + ab, []string{"app.log:3: the row has a quote", "app.log:7: the row is not CSV"}},
}

func TestAFileIsReadAsItWasMeantHoweverItArrives(t *testing.T) {
	t.Parallel()
	for i, c := range samples {
		for _, step := range []int{len(c.text), 1} {
			t.Run(fmt.Sprint(i, ",by", step), func(t *testing.T) {
				inRig(t, c.opts, func(r *rig) {
					for piece := range slices.Chunk([]byte(c.text), step) {
						r.add("app.log", string(piece))
						r.start()
					}
					r.settle()
					r.expect(c.rows, c.dead...)
					r.expectStall()
				})
			})
		}
	}
}

func TestARowGivesTheMessageThatPublishGives(t *testing.T) {
	t.Parallel()
	compared := 0
	for _, c := range samples {
		o, err := rowfile.ParseOptions(c.opts.Format, c.opts.Encoding, c.opts.Separator)
		if err != nil {
			t.Fatal(err)
		}
		source, err := rowfile.Open(t.Context(), strings.NewReader(c.text), o)
		if err != nil {
			t.Fatal(err)
		}
		var rows []string
		refused := false
		for row, err := range source.Rows() {
			rows, refused = append(rows, string(row.Text)), err != nil
		}
		if refused || c.dead != nil {
			continue
		}
		compared++
		if got := strings.Join(rows, " "); got != c.rows {
			t.Errorf("publish makes %q of %q, and a source %q", got, c.text, c.rows)
		}
	}
	if compared < len(samples)/2 {
		t.Errorf("only %d samples were compared", compared)
	}
}

func TestAFileInDoubtSendsNothingAndNamesItsLineAndAKey(t *testing.T) {
	t.Parallel()
	for text, want := range map[string][]string{
		"Pump 4\n":                            {"line 1", "separator", "header-line"},
		"a b\n1 2\n":                          {"line 1", "separator"},
		"a,b;c\n1,2;3\n":                      {"line 1", "separator"},
		"1,2\n3,4\n":                          {"line 1", "looks like a value", "header-line"},
		"a,a\n1,2\n":                          {"line 1", "two columns", "header-line"},
		"Pump 4, north\na,b\n":                {"line 1 or line 2", "header-line"},
		"Pump 4, north\na;b;c\n1,5;2;3\n":     {"line 1 or line 2", "header-line"},
		"Logger,X\nSerial,7\na,b,c\n1,2,3\n":  {"line 1 or line 3", "header-line"},
		"Logger,X\nSerial,7\n\na,b\n1,2\n":    {"line 1 or line 4", "header-line"},
		"a,\xb0C\n1,2\n":                      {"line 1", "not UTF-8", "encoding"},
		utf16("a,b\n1,2\n"):                   {"line 1", "encoding", "utf-16le"},
		"\xff\xfe\x00\x00a\x00\x00\x00\n\x00": {"not text"},
	} {
		t.Run(want[0], func(t *testing.T) {
			inRig(t, asCSV, func(r *rig) {
				r.add("app.log", text)
				r.start()
				r.settle()
				r.expect("")
				r.expectStall(want...)
			})
		})
	}
}

// scanInSteps returns the rows of data, of which the scanner sees step more bytes each time.
func scanInSteps(l *layout, data []byte, step int) (rows []string) {
	var at cursor
	for size := 0; ; size += step {
		w := &window{offset: at.Offset, data: data[at.Offset:min(size, len(data))], final: size >= len(data)+step}
		for s, ok := newScanner(l, 24), true; ok; {
			var r row
			if r, at, ok = s.next(w, at); ok {
				rows = append(rows, fmt.Sprintf("%d %q %v", r.line, r.data, r.fault))
			}
		}
		if w.final {
			return rows
		}
	}
}

// FuzzScanner holds that the rows do not depend on how the bytes arrive.
func FuzzScanner(f *testing.F) {
	for i, c := range samples {
		f.Add([]byte(c.text), uint8(i), uint8(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, kind, step uint8) {
		encodings := []textfile.Encoding{textfile.UTF8, textfile.UTF16LE, textfile.UTF16BE, textfile.Raw}
		l := &layout{Encoding: encodings[kind%4], LoneCR: kind&4 != 0}
		if kind&8 != 0 {
			l.Dialect, l.Columns = rowfile.Dialect{Separator: ',', Spaced: kind&16 != 0}, rowfile.Columns{"a", "b"}
		}
		want := scanInSteps(l, data, len(data)+1)
		if got := scanInSteps(l, data, int(step%7)+1); !slices.Equal(got, want) {
			t.Errorf("at once %q gives %q, and in steps %q", data, want, got)
		}
	})
}

// FuzzLayout holds that a layout, where one is found, can be used.
func FuzzLayout(f *testing.F) {
	for i, c := range samples {
		f.Add([]byte(c.text), uint8(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, kind uint8) {
		settings := format{csv: true, encoding: textfile.UTF8, headerLine: int(kind % 3)}
		var prior *layout
		for range 2 {
			l, err := settings.layoutOf(&window{data: data, final: kind&4 != 0}, 0, prior)
			if err != nil {
				return
			}
			if len(l.Columns) == 0 || l.Dialect.Separator == 0 || l.Body.Offset > int64(len(data)) {
				t.Fatalf("%q has the layout %+v", data, l)
			}
			prior, data = l, data[l.Body.Offset:]
			scanInSteps(l, data, len(data)+1)
		}
	})
}
