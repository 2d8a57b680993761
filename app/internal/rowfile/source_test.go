package rowfile

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// saved returns a file of text that was last written an hour ago.
func saved(t *testing.T, text string) *os.File {
	path := filepath.Join(t.TempDir(), "rows")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	file, err := os.Open(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

// writer opens file for appending, until the test ends.
func writer(t *testing.T, file *os.File) *os.File {
	w, err := os.OpenFile(file.Name(), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	t.Cleanup(func() { w.Close() })
	return w
}

func add(t *testing.T, file *os.File, text string) {
	w := writer(t, file)
	_, err := w.WriteString(text)
	must(t, err)
	must(t, w.Close())
}

func TestALastLineWithNoEndIsWholeUnlessTheFileGrows(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ flags, text, more, want string }{
		{"", "1\n23", "", ""},
		{"", "1\n23", ".5\n", "line 2: it has no line end, and the file is still being written"},
		{"csv", "a,b\n1,23", ".5\n", "line 2: it has no line end"},
		{"", `{"a":1}`, "\n", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			file := saved(t, c.text)
			must(t, os.Chtimes(file.Name(), time.Time{}, time.Now()))
			opened := make(chan error, 1)
			go func() {
				_, err := Open(t.Context(), file, options(t, c.flags))
				opened <- err
			}()
			synctest.Wait()
			add(t, file, c.more)
			if err := <-opened; (err == nil) != (c.want == "") || err != nil && !strings.HasPrefix(err.Error(), c.want) {
				t.Errorf("%q and then %q gave %v, want %q", c.text, c.more, err, c.want)
			}
		})
	}
}

func TestOfALargeFileOnlyWhatWasCheckedIsRead(t *testing.T) {
	t.Parallel()
	const rows = 1500
	row := strings.Repeat("x", 999) + "\n"
	file := saved(t, "taken\n"+strings.Repeat(row, rows-1)+"y"+row)
	_, err := io.CopyN(io.Discard, file, int64(len("taken\n")))
	must(t, err)
	s, err := Open(t.Context(), file, options(t, ""))
	must(t, err)
	add(t, file, "more\n")
	if got, failure := collect(s.Rows()); len(got) != rows || failure != "" || !s.Grown() || s.Longest().Number != rows {
		t.Errorf("it has %d rows (%s), the longest on line %d, and has grown: %v", len(got), failure, s.Longest().Number, s.Grown())
	}
	must(t, os.Truncate(file.Name(), 2500))
	if got, failure := collect(s.Rows()); len(got) != 2 || !strings.Contains(failure, "cut short") {
		t.Errorf("after a cut it has %d rows, and then %q", len(got), failure)
	}
}
