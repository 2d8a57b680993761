package httpapi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
)

func TestOnlyTheTokenFromNoForeignPageGetsIn(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt")
	r.opts.Token, r.opts.Hosts = "s3cret", []string{"till.example"}
	r.start().run(step{call: "GET /healthz", status: 200})
	const auth, token = "Authorization", "Bearer s3cret"
	for call, status := range map[string]int{"POST /v1/publish/a": 201, "GET /v1/status": 200, "GET /metrics": 200, "GET /nowhere": 404} {
		r.run(
			step{call: call, status: 401, has: "Authorization: Bearer"},
			step{call: call, headers: []string{auth, "Bearer s3cre"}, status: 401, has: "not the node's"},
			step{call: call, headers: []string{auth, token, "Origin", "https://other.example"}, status: 403, has: "origin"},
			step{call: call, headers: []string{auth, token, "Host", "other.example:7420"}, status: 403, has: "host"},
			step{call: call, headers: []string{auth, token, "Host", "till.example:7420"}, status: status},
		)
	}
	r.wantPending(1)
}

func TestListenRefusesWhatIsUnsafeOrCannotWork(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for _, c := range []struct {
		opts Options
		want string
	}{
		{Options{Addr: ":0"}, "needs a token"},
		{Options{Addr: "0.0.0.0:0", AllowPlaintext: true}, "needs a token"},
		{Options{Addr: "[::]:0", Token: "s3cret"}, "TLS"},
		{Options{Addr: "7420"}, "HOST:PORT"},
		{Options{Addr: "127.0.0.1:"}, "HOST:PORT"},
		{Options{Addr: "127.0.0.1:70000"}, "port"},
		{Options{Addr: taken.Addr().String()}, taken.Addr().String()},
		{Options{Addr: "127.0.0.1:0", Token: "s3cret\n"}, "line breaks"},
		{Options{Addr: "127.0.0.1:0", CertFile: "c.pem"}, "both"},
		{Options{Addr: "127.0.0.1:0", CertFile: "c.pem", KeyFile: "k.pem"}, "c.pem"},
		{Options{Addr: "unix:"}, "path of a file"},
		{Options{Addr: "unix:@abstract"}, "path of a file"},
		{Options{Addr: "unix:" + strings.Repeat("x", 200)}, "limit is 103"},
	} {
		r := newRig(t, "bolt")
		r.opts, r.routes = c.opts, nil
		if err := r.try(); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v, want %q and no secret", c.opts.Addr, err, c.want)
		}
	}
}

func TestAUnixSocketIsPrivateAndReplacesOnlyAStaleOne(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "ep") //nolint:usetesting // the path of a socket must be short
	must(t, err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "s")
	r := newRig(t, "bolt")
	r.opts.Addr = "unix:" + path

	must(t, os.WriteFile(path, nil, 0o600))
	if err := r.try(); err == nil || !strings.Contains(err.Error(), "not a socket") {
		t.Fatalf("over a file: %v", err)
	}
	must(t, os.Remove(path))
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	if err := r.try(); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Fatalf("over a live socket: %v", err)
	}
	other.SetUnlinkOnClose(false)
	must(t, other.Close())

	r.start().wantPending(0)
	if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	r.stop()
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("after the stop, the socket is still there: %v", err)
	}
	if _, err := r.client.Status(t.Context()); !errors.Is(err, client.ErrNoNode) {
		t.Errorf("after the stop, the client got %v", err)
	}
}

func TestTLSServesOnlyAClientThatTrustsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt")
	pair := testcert.New(t)
	r.opts.CertFile, r.opts.KeyFile = pair.Cert, pair.Key
	r.start().wantPending(0)

	for addr, want := range map[string]string{r.server.Addr(): "certificate", strings.TrimPrefix(r.server.Addr(), "https://"): "HTTPS"} {
		c, err := client.New(client.Options{Addr: addr})
		must(t, err)
		if _, err := c.Status(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", addr, err, want)
		}
	}
}

// raw sends text on a connection of its own, and returns a way to read answers.
func (r *rig) raw(text string) func() string {
	conn, err := net.Dial("tcp", r.server.Addr())
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	must(r.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, text)
	must(r.t, err)
	answers := bufio.NewReader(conn)
	return func() string {
		resp, err := http.ReadResponse(answers, nil)
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return fmt.Sprintf("%d %s", resp.StatusCode, body)
	}
}

func TestAnOversizeBodyIsRefusedHoweverItIsSent(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt")
	r.opts.MaxBody = 1000
	r.start()
	const head = "POST /v1/publish/a HTTP/1.1\r\nHost: localhost\r\n"
	for name, rest := range map[string]string{
		"only promised":      "Content-Length: 1000000000000\r\n\r\n",
		"asked about":        "Content-Length: 1001\r\nExpect: 100-continue\r\n\r\n",
		"in chunks":          "Transfer-Encoding: chunked\r\n\r\n3e9\r\n" + strings.Repeat("x", 1001) + "\r\n0\r\n\r\n",
		"before any reading": "Content-Length: 8000000\r\n\r\n" + strings.Repeat("x", 8000000),
	} {
		if got := r.raw(head + rest)(); !strings.HasPrefix(got, "413 ") {
			t.Errorf("%s: %s", name, got)
		}
	}
	r.wantPending(0)
}

func TestAStopEndsLongPollsFlushesAndStalledClients(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt").start()
	r.publish("a", "")
	// A 100 shows that the handler has the request.
	begin := func(path, body string) func() string {
		next := r.raw("POST " + path + " HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n" + body)
		if got := next(); got != "100 " {
			t.Fatal(got)
		}
		return next
	}
	poll, flush, stalled := begin("/v1/inbox/jobs/claim?wait=1h", "{}"), begin("/v1/flush", "{}"), begin("/v1/publish/a", "x")
	r.stop()
	if got := poll(); got != "200 {\"messages\":[]}\n" {
		t.Errorf("the poll got %s", got)
	}
	if got := flush(); !strings.HasPrefix(got, "503 ") || !strings.Contains(got, "stopping") {
		t.Errorf("the flush got %s", got)
	}
	if got := stalled(); !strings.Contains(got, "EOF") && !strings.Contains(got, "reset") {
		t.Errorf("the stalled client got %s", got)
	}
	r.start().wantPending(1)
}
