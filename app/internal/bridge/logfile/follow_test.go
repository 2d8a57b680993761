package logfile

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

func TestAMalformedSettingIsRefusedWithItsKey(t *testing.T) {
	t.Parallel()
	for key, cases := range map[string][]Options{
		"from":        {{Subject: "a"}, {Pattern: "a/[b", Subject: "a"}, {Pattern: "a/**/b", Subject: "a"}},
		"subject":     {{Pattern: "a"}, {Pattern: "a", Subject: "a.{key}"}, {Pattern: "a", Subject: "a.*"}},
		"format":      {{Pattern: "a", Subject: "a", Format: "json"}},
		"encoding":    {{Pattern: "a", Subject: "a", Encoding: "ebcdic"}, {Pattern: "a", Subject: "a", Format: "csv", Encoding: "raw"}},
		"separator":   {{Pattern: "a", Subject: "a", Separator: ";"}, {Pattern: "a", Subject: "a", Format: "csv", Separator: ";;"}},
		"header-line": {{Pattern: "a", Subject: "a", HeaderLine: 2}, {Pattern: "a", Subject: "a", Format: "csv", HeaderLine: -1}},
	} {
		for _, o := range cases {
			_, err := New(o)
			if setting, ok := errors.AsType[*bridge.SettingError](err); !ok || setting.Key != key {
				t.Errorf("%+v gave %v, want an error for %s", o, err, key)
			}
		}
	}
}

func TestARowThatIsStillBeingWrittenWaitsAndIsNamed(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Format: "csv"}, func(r *rig) {
		r.add("app.log", "a,b\r\n1,2\r\n3,")
		r.start()
		r.expectStall()
		for _, more := range []string{"\"x\r\n", "y\"", "\r"} {
			r.add("app.log", more)
			r.settle()
			r.expect(`{"a":"1","b":"2"}`)
			r.expectStall("app.log: line 3 has no line end")
		}
		r.add("app.log", "\n")
		r.look()
		r.expect(`{"a":"1","b":"2"} {"a":"3","b":"x\ny"}`)
		r.expectStall()
	})
}

func TestALoggerMayWriteOverTheNULsThatItHasReserved(t *testing.T) {
	t.Parallel()
	inRig(t, Options{}, func(r *rig) {
		r.add("app.log", "a\nb")
		r.truncate("app.log", 3*chunkSize)
		r.start()
		r.settle()
		f, err := os.OpenFile(r.path("app.log"), os.O_WRONLY, 0)
		r.must(err)
		_, err = f.WriteAt([]byte("b\nc\n"), 3)
		r.must(errors.Join(err, f.Close(), os.Chtimes(r.path("app.log"), time.Now(), time.Now())))
		r.settle()
		r.expect("a bb c")
		r.expectStall()
	})
}

func TestAFileWithNoHeaderTakesThatOfTheFileBefore(t *testing.T) {
	t.Parallel()
	for _, encode := range []func(string) string{strings.Clone, utf16} {
		inRig(t, Options{Format: "csv"}, func(r *rig) {
			r.add("app.log", encode("\ufeffa;b\n1;x\n"))
			r.start()
			r.stop()
			r.copyTruncate("app.log", "app.log.3")
			r.add("app.log.2", encode("on;y\n"))
			r.add("app.log.1", encode("b,c\n2,z\n"))
			r.add("app.log", encode("3,w\n"))
			r.start()
			r.expect(`{"a":"1","b":"x"} {"a":"on","b":"y"} {"b":"2","c":"z"} {"b":"3","c":"w"}`)
		})
	}
}

func TestStartNewSkipsOnlyWhatIsThereAtTheFirstStart(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*.csv", Format: "csv", StartNew: true}, func(r *rig) {
		r.add("a.csv", "n,v\n1,x\n2,")
		r.start()
		r.stop()
		r.add("a.csv", "y\n3\n")
		r.add("b.csv", "n,v\n4,z\n")
		r.start()
		r.expect(`{"n":"2","v":"y"} {"n":"4","v":"z"}`, "a.csv:4: the row has 1 of")
	})
}

func TestTheKeyThatTheStatusNamesSettlesAFile(t *testing.T) {
	t.Parallel()
	for _, startNew := range []bool{false, true} {
		inRig(t, Options{Format: "csv", StartNew: startNew}, func(r *rig) {
			r.add("app.log", "Station,North\nn,v\n1,x\n")
			r.start()
			r.expectStall("line 1 or line 2", "header-line")
			r.add("app.log", "2,y\n")
			r.opts.HeaderLine = 2
			r.start()
			r.expectRows(map[bool][]string{false: {`{"n":"1","v":"x"}`, `{"n":"2","v":"y"}`}, true: {`{"n":"2","v":"y"}`}}[startNew])
			r.expectStall()
		})
	}
}

func TestAFileThatCannotBeReadStallsOnlyItself(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*"}, func(r *rig) {
		r.start()
		r.expectStall("*: no file matches")
		r.must(os.Mkdir(r.path("a"), 0o700))
		r.add("b", "PK\x03\x04\n")
		r.must(os.Symlink(os.DevNull, r.path("c")))
		r.must(os.Symlink("d", r.path("d")))
		r.add("e", "x\n")
		r.must(os.Symlink("e", r.path("current")))
		r.look()
		r.expect("x")
		r.expectStall("a: it is a folder", "b: it is compressed, or is not text", "c: it is a pipe or a device", "d: too many levels")
		for _, name := range []string{"a", "b", "c", "d"} {
			r.remove(name)
		}
		r.look()
		r.expectStall()
	})
}

func TestALargeFileLetsTheOthersHaveATurn(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*"}, func(r *rig) {
		const rowSize = 64 << 10
		r.add("a", strings.Repeat(strings.Repeat("x", rowSize-1)+"\n", turnSize/rowSize+16))
		r.add("b", "small\n")
		r.start()
		if at := slices.Index(r.rows, "small"); at < 0 || at == len(r.rows)-1 || len(r.rows) != turnSize/rowSize+17 {
			t.Fatalf("the small file's row is number %d of %d", at+1, len(r.rows))
		}
	})
}

func TestNothingIsWrittenForFilesThatStayTheSame(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "*.csv", Format: "csv"}, func(r *rig) {
		for name, text := range map[string]string{"a.csv": "n,v\n1,2\n3", "a.csv.1": "old\n", "b.csv": "", "c.csv": "n,v\n", "d.csv": "Title\n", "e.csv": "1,2\n"} {
			r.add(name, text)
		}
		r.start()
		before := r.commits
		r.settle()
		r.start()
		r.settle()
		if r.commits != before {
			t.Fatalf("an idle source made %d commits", r.commits-before)
		}
	})
}
