package rabbittest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// The test runs itself again, as the process that dies. That one boots no node, which would take seconds.
func TestAProcessThatEndsWithoutCloseLeavesNoFiles(t *testing.T) {
	if os.Getenv("RABBITTEST_DIE") != "" {
		s := &Server{}
		check(t, s.create(nil))
		check(t, s.startSweeper())
		fmt.Print(s.dir)
		os.Exit(1)
	}
	parent := t.TempDir()
	cmd := exec.Command(os.Args[0], "-test.run="+t.Name())
	cmd.Env = append(os.Environ(), "RABBITTEST_DIE=1", "TMPDIR="+parent)
	dir, _ := cmd.Output()
	if !strings.HasPrefix(string(dir), parent) {
		t.Fatalf("the process said %q", dir)
	}
	wait.Until(t, "the directory is gone", func() bool {
		_, err := os.Stat(string(dir))
		return os.IsNotExist(err)
	})
}
