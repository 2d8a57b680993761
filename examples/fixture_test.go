// Package examples_test runs the examples as a user would: as processes, beside
// the real binary and a real NATS server.
package examples_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/transport"
)

// bin holds the programs that were built.
var bin string

func TestMain(m *testing.M) {
	bin = must(os.MkdirTemp("", "examples"))
	defer os.RemoveAll(bin)
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func builder(packages ...string) func(*testing.T) {
	build := sync.OnceValues(func() ([]byte, error) {
		return exec.Command("go", append([]string{"build", "-buildvcs=false", "-o", bin}, packages...)...).CombinedOutput()
	})
	return func(t *testing.T) {
		t.Helper()
		if out, err := build(); err != nil {
			t.Fatalf("build %s: %v\n%s", packages, err, out)
		}
	}
}

var buildPair, buildEdgepost = builder("./orders", "./sms"), builder("..")

func until(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// run runs a program to its end, and returns its standard output.
func run(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var logs bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = strings.NewReader(input), &logs, time.Second
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &logs)
	}
	return string(out)
}

// start runs a program until it is killed, at the latest when the test ends.
func start(t *testing.T, program string, args ...string) (kill func()) {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Stderr = t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(kill)
	return kill
}

// A node is `edgepost run` under the name n1, and the server that it links to.
type node struct {
	t       *testing.T
	hub     *natstest.Server
	address string
	args    []string
	kill    func()
}

func startNode(t *testing.T, flags ...string) *node {
	buildEdgepost(t)
	n := &node{t: t, hub: natstest.Start(t, natstest.Options{}), address: testprog.Address(t)}
	n.hub.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}})
	n.hub.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
	n.args = append([]string{"run", "--node", "n1", "--data", t.TempDir(), "--hub", n.hub.URL(), "--listen", n.address}, flags...)
	n.start()
	return n
}

func (n *node) start() {
	n.kill = start(n.t, filepath.Join(bin, "edgepost"), n.args...)
	until(n.t, "the node answers", func() bool { return n.status().Node == "n1" })
}

// status is empty if the node does not answer.
func (n *node) status() (s app.Status) {
	if resp, err := http.Get("http://" + n.address + "/v1/status"); err == nil {
		defer resp.Body.Close()
		_ = json.NewDecoder(resp.Body).Decode(&s)
	}
	return s
}

func (n *node) deliver(subject, data string) {
	n.hub.Publish(transport.Message{Subject: "down.n1." + subject, Data: []byte(data)})
}

// expect waits for the stream to hold these messages, each a subject and data.
func (n *node) expect(want ...string) {
	n.t.Helper()
	until(n.t, "the stream has the messages", func() bool { return n.hub.Count("UP") >= len(want) })
	var got []string
	for _, m := range n.hub.Messages("UP") {
		got = append(got, fmt.Sprintf("%s %s", strings.TrimPrefix(m.Subject, "up.n1."), m.Data))
	}
	same(n.t, strings.Join(got, "\n"), strings.Join(want, "\n"))
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got:\n%.2000s\nwant:\n%.2000s", got, want)
	}
}
