package examples_test

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// A localNode is `edgepost run` with one of the examples' settings files, and no hub.
type localNode struct {
	node   *node
	config string
}

// startLocal copies the settings into dir, with the test's own broker in place of the usual one.
func startLocal(t *testing.T, dir, settings, usual, own string) *localNode {
	buildEdgepost(t)
	n := &localNode{node: &node{t: t, address: testprog.Address(t)}, config: filepath.Join(dir, filepath.Base(settings))}
	n.configure(settings, usual, own)
	n.start()
	return n
}

// configure writes the node's settings: those of a file, with one replacement.
func (n *localNode) configure(from, old, replacement string) {
	t, text := n.node.t, string(must(os.ReadFile(from)))
	t.Helper()
	if strings.Count(text, old) != 1 {
		t.Fatalf("%s does not have %q once", from, old)
	}
	if err := os.WriteFile(n.config, []byte(strings.Replace(text, old, replacement, 1)), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (n *localNode) start() {
	data := filepath.Join(filepath.Dir(n.config), "edgepost-data")
	n.node.kill = start(n.node.t, filepath.Join(bin, "edgepost"), "run", "--config", n.config, "--data", data, "--listen", n.node.address)
	until(n.node.t, "the node answers", func() bool { return n.node.status().Node != "" })
}

// crash kills the node as kill -9 does, and starts it again.
func (n *localNode) crash() {
	n.node.kill()
	n.start()
}

// command runs one of edgepost's commands on the node.
func (n *localNode) command(args ...string) string {
	n.node.t.Helper()
	return run(n.node.t, "", filepath.Join(bin, "edgepost"), append(args, "--addr", n.node.address)...)
}

// counts are a route's. Its messages are held until they are done or dead.
type counts struct{ done, duplicates, held, dead uint64 }

func (n *localNode) awaitCounts(route string, want counts) {
	t := n.node.t
	t.Helper()
	var got counts
	defer func() {
		if got != want {
			t.Logf("it has %+v, and not %+v", got, want)
		}
	}()
	until(t, "the route "+route+" has its counts", func() bool {
		s := n.node.status().Inbox[route]
		got = counts{s.Done, s.Duplicates, s.Pending + s.Processing, s.Dead}
		return got == want
	})
}

// repeats counts the messages that a source has dropped, since it had taken their IDs before.
func (n *localNode) repeats(source string) uint64 {
	var status struct {
		Sources map[string]struct{ Repeats uint64 }
	}
	if err := json.Unmarshal([]byte(n.command("status", "--json")), &status); err != nil {
		n.node.t.Fatal(err)
	}
	return status.Sources[source].Repeats
}

// A service is one of the examples' programs. What it prints is kept over all its runs.
type service struct {
	t       *testing.T
	command []string
	output  *os.File
	kill    func()
}

func newService(t *testing.T, program string, args ...string) *service {
	output := must(os.Create(filepath.Join(t.TempDir(), "output")))
	t.Cleanup(func() { output.Close() })
	return &service{t: t, command: append([]string{filepath.Join(bin, program)}, args...), output: output}
}

func (s *service) start(input string) {
	s.t.Helper()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), s.output, s.t.Output()
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	s.t.Cleanup(s.kill)
}

// said returns the lines that the service has printed with this prefix, less the prefix.
func (s *service) said(prefix string) (lines []string) {
	for line := range strings.Lines(string(must(os.ReadFile(s.output.Name())))) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			lines = append(lines, strings.TrimSpace(rest))
		}
	}
	return lines
}

func awaitListener(t *testing.T, address string) {
	until(t, "a program listens at "+address, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}
