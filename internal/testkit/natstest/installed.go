package natstest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// StartInstalled runs the system's nats-server, which is often years old.
func StartInstalled(t testing.TB) (url string) {
	t.Helper()
	program, dir := testprog.Path(t, "nats-server"), t.TempDir()
	cmd := exec.CommandContext(t.Context(), program, "-a", "127.0.0.1", "-p", "-1", "-js", "-sd", dir, "--ports_file_dir", dir)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // reports the kill
	var ports struct{ Nats []string }
	wait.Until(t, "the server listens", func() bool {
		text, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("nats-server_%d.ports", cmd.Process.Pid)))
		return err == nil && json.Unmarshal(text, &ports) == nil
	})
	return ports.Nats[0]
}
