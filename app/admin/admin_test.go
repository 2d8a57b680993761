package admin_test

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/admin"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store/bolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAProgramThatMountsTheHandlerCanBeOperated(t *testing.T) {
	t.Parallel()
	db, err := bolt.Open(filepath.Join(t.TempDir(), "node.db"), bolt.Options{})
	must(t, err)
	defer db.Close()
	node, err := app.New(db, nil, app.Config{Name: "till", Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	id, err := node.Publish(t.Context(), outbox.Message{Subject: "a"})
	must(t, err)

	mux := http.NewServeMux()
	mux.Handle("/ops/", http.StripPrefix("/ops", admin.New(node, admin.Options{Token: "t"})))
	server := httptest.NewServer(mux)
	defer server.Close()

	c, err := client.New(client.Options{Addr: server.URL + "/ops/"})
	must(t, err)
	if p, ok := errors.AsType[*api.Problem](c.Park(t.Context(), id)); !ok || p.Status != 401 {
		t.Errorf("with no token: %v", p)
	}
	c, err = client.New(client.Options{Addr: server.URL + "/ops", Token: "t"})
	must(t, err)
	must(t, c.Park(t.Context(), id))
	if s, err := c.Status(t.Context()); err != nil || s.Node != "till" || s.Outbox.Dead != 1 {
		t.Errorf("the status is %+v, %v", s, err)
	}

	health := func(host string, want int) {
		t.Helper()
		w := httptest.NewRecorder()
		admin.New(node, admin.Options{}).ServeHTTP(w, httptest.NewRequest("GET", "http://"+host+"/healthz", nil))
		if w.Code != want {
			t.Errorf("health at %s: %d %s, want %d", host, w.Code, w.Body, want)
		}
	}
	health("localhost", 200)
	health("other.example", 403)
	must(t, db.Close())
	health("localhost", 503)
}

func TestTheHandlerLinksNoEngineAndNoBroker(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	must(t, err)
	if !strings.Contains(string(deps), "edgepost/outbox") {
		t.Fatalf("go list gave %s", deps)
	}
	for _, unwanted := range []string{"bbolt", "sqlite", "nats-io", "httpapi"} {
		if strings.Contains(string(deps), unwanted) {
			t.Errorf("it links %s", unwanted)
		}
	}
}
