package cli

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/edgepost/edgepost/internal/testkit/testdb"
)

// TestScripts runs the sessions in testdata as a user would type them.
func TestScripts(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the scripts stop nodes with a signal")
	}
	testdb.Each(t, func(t *testing.T, engine string) {
		self, err := os.Executable()
		bin := t.TempDir()
		if err == nil {
			err = os.Symlink(self, filepath.Join(bin, "edgepost"))
		}
		if err != nil {
			t.Fatal(err)
		}
		testscript.Run(t, testscript.Params{
			Dir: "testdata",
			Setup: func(env *testscript.Env) error {
				env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
				env.Setenv(asBinary, "1")
				env.Setenv("GORACE", "atexit_sleep_ms=0")
				env.Setenv("EDGEPOST_ENGINE", engine)
				// No script takes a default port, or calls whatever has one.
				env.Setenv("EDGEPOST_LISTEN", "127.0.0.1:0")
				return nil
			},
			Cmds: map[string]func(*testscript.TestScript, bool, []string){"until": until},
		})
	})
}

// until WORDS COMMAND... repeats a command until it succeeds and prints WORDS.
func until(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		err := ts.Exec(args[1], args[2:]...)
		if err == nil && strings.Contains(ts.ReadFile("stdout"), args[0]) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("it never printed %q: %v", args[0], err)
		}
	}
}
