package proof

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	answers "github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// binaryVariable makes the test binary act as edgepost.
const binaryVariable = "EDGEPOST_PROOF_BINARY"

// An installation is the binary on one data folder, used as an operator would.
type installation struct {
	t *testing.T
	// program is empty for this build.
	program, data, addr, logPath string
	client                       *client.Client
	cmd                          *exec.Cmd
}

func newInstallation(t *testing.T, program string) *installation {
	in := &installation{t: t, program: program, data: t.TempDir(), addr: testprog.Address(t), logPath: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(func() {
		in.end(os.Kill)
		if t.Failed() {
			t.Logf("the log in %s:\n%s", in.data, in.log())
		}
	})
	return in
}

func (in *installation) command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	must(in.t, err)
	cmd := exec.Command(cmp.Or(in.program, self), slices.Concat(args, []string{"--data", in.data})...)
	cmd.Dir, cmd.Env = in.data, append(os.Environ(), binaryVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	return cmd
}

// start runs a hub or a node with a new log, and waits until it is ready.
func (in *installation) start(args ...string) {
	in.t.Helper()
	log, err := os.Create(in.logPath)
	must(in.t, err)
	defer log.Close()
	in.cmd = in.command(append(args, "--listen", in.addr)...)
	in.cmd.Stderr = log
	must(in.t, in.cmd.Start())
	wait.Until(in.t, args[0]+" is ready", func() bool { return strings.Contains(in.log(), "msg=ready") })
	in.client, err = client.New(client.Options{Addr: in.addr})
	must(in.t, err)
}

func (in *installation) end(signal os.Signal) {
	if in.cmd == nil {
		return
	}
	if in.client != nil {
		in.client.Close()
	}
	must(in.t, in.cmd.Process.Signal(signal))
	if err := in.cmd.Wait(); err != nil && signal != os.Kill {
		in.t.Errorf("it ended with %v", err)
	}
	in.cmd = nil
}

func (in *installation) log() string {
	text, _ := os.ReadFile(in.logPath) // none before the first start
	return string(text)
}

// do runs a command that must succeed, and returns what it prints.
func (in *installation) do(args ...string) string {
	in.t.Helper()
	var stderr strings.Builder
	cmd := in.command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		in.t.Fatalf("%q: %v: %s", args, err, &stderr)
	}
	return string(out)
}

func (in *installation) decode(into any, args ...string) {
	in.t.Helper()
	must(in.t, json.Unmarshal([]byte(in.do(append(args, "--json")...)), into))
}

func (in *installation) status() answers.Status {
	in.t.Helper()
	s, err := in.client.Status(in.t.Context())
	must(in.t, err)
	return s
}

// handleUntil runs a node's commands until each of last has come, and returns
// the payloads of the others in alphabetical order.
func (in *installation) handleUntil(last ...string) (ran []string) {
	in.t.Helper()
	wait.Until(in.t, "the node has run "+strings.Join(last, " and "), func() bool {
		claimed, err := in.client.Claim(in.t.Context(), "default", inbox.ClaimOptions{Max: 100, Wait: time.Second})
		must(in.t, err)
		for _, m := range claimed {
			_, err := in.client.Tx(in.t.Context(), answers.Tx{Done: []string{m.Lease}})
			must(in.t, err)
			data := string(m.Bytes())
			if i := slices.Index(last, data); i >= 0 {
				last = slices.Delete(slices.Clone(last), i, i+1)
			} else {
				ran = append(ran, data)
			}
		}
		return len(last) == 0
	})
	slices.Sort(ran)
	return ran
}
