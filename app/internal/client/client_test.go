package client

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/store"
)

func TestAnAddressIsReadOrRefused(t *testing.T) {
	t.Parallel()
	for addr, want := range map[string]string{
		"":                          "http://127.0.0.1:7420",
		":81":                       "http://127.0.0.1:81",
		"[::]:81":                   "http://127.0.0.1:81",
		"[::1]:81":                  "http://[::1]:81",
		"https://till.example/a/b/": "https://till.example/a/b",
		"7420":                      "",
		"unix:":                     "",
		"nats://localhost:4222":     "",
		"http://u:s3cret@localhost": "",
	} {
		c, err := New(Options{Addr: addr})
		if want == "" && (!errors.Is(err, store.ErrInvalid) || strings.Contains(err.Error(), "s3cret")) || want != "" && (err != nil || c.base != want) {
			t.Errorf("%q gave %+v, %v; want %q", addr, c, err, want)
		}
	}
}

// No other test may ask for a proxy first: net/http reads the environment once.
func TestLoopbackIsNeverReachedThroughAProxy(t *testing.T) {
	t.Setenv("HTTP_PROXY", "http://proxy.example")
	t.Setenv("NO_PROXY", "none.example")
	for host, want := range map[string]bool{"LOCALHOST": false, "a.localhost": false, "127.0.0.2": false, "[::1]": false, "till.example": true} {
		if via, err := proxy(httptest.NewRequest("GET", "http://"+host+":1/", nil)); err != nil || (via != nil) != want {
			t.Errorf("%s goes by %v, %v", host, via, err)
		}
	}
}

func mock(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := New(Options{Addr: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestWithNothingListeningItSaysHowToStartANode(t *testing.T) {
	t.Parallel()
	c, err := New(Options{Addr: "unix:" + filepath.Join(t.TempDir(), "s")})
	if err == nil {
		_, err = c.Status(t.Context())
	}
	if !errors.Is(err, ErrNoNode) || !strings.Contains(err.Error(), "edgepost run") {
		t.Errorf("got %v", err)
	}
}

func TestAnotherKindOfServerIsNotTakenForANode(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]http.HandlerFunc{
		"not found": http.NotFound,
		"agreeable": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") },
	} {
		err := mock(t, handler).Flush(t.Context(), 0)
		if err == nil || errors.Is(err, store.ErrNotFound) || !strings.Contains(err.Error(), "does not answer like a node") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTextThatJSONWouldChangeIsNotSent(t *testing.T) {
	t.Parallel()
	c := mock(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	_, err := c.Tx(t.Context(), api.Tx{Publish: []api.Message{{Subject: "a"}, {Subject: "a", Key: "\xff"}}})
	if p, ok := errors.AsType[*api.Problem](err); !ok || *p.Operation != (api.Operation{Part: "publish", Index: 1}) {
		t.Errorf("got %v", err)
	}
}

func TestABackupThatBreaksOffLeavesNoFile(t *testing.T) {
	t.Parallel()
	c := mock(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", "100")
		_, _ = io.WriteString(w, "a part")
	})
	dir := t.TempDir()
	_, err := c.Backup(t.Context(), filepath.Join(dir, "backup"))
	if left, _ := os.ReadDir(dir); !errors.Is(err, io.ErrUnexpectedEOF) || len(left) > 0 {
		t.Errorf("got %v, and the files %v", err, left)
	}
}

func TestANodeWithoutBulkRoutesIsSaidToNeedAnUpgrade(t *testing.T) {
	t.Parallel()
	earlier := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", api.ProblemType)
		w.WriteHeader(http.StatusMethodNotAllowed)
		_, _ = io.WriteString(w, `{"title":"Method Not Allowed","status":405,"detail":"\"/v1/dead/drop\" takes GET, and not POST"}`)
	}))
	defer earlier.Close()
	c, err := New(Options{Addr: earlier.URL})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.DropAllDead(t.Context(), DeadFilter{}); err == nil || !strings.Contains(err.Error(), "upgrade it") {
		t.Errorf("got %v", err)
	}
}
