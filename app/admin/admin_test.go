package admin_test

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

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

func TestARetryPublishesAnewWhatAGroupHadRefused(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	db, err := bolt.Open(filepath.Join(t.TempDir(), "hub.db"), bolt.Options{})
	must(t, err)
	defer db.Close()
	hub, err := app.New(db, nil, app.Config{Name: "hub", Role: app.RoleHub, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	server := httptest.NewServer(admin.New(hub, admin.Options{}))
	defer server.Close()
	c, err := client.New(client.Options{Addr: server.URL})
	must(t, err)
	_, err = c.AddToGroup(ctx, "north", nil)
	must(t, err)
	var dead []string
	for _, m := range []outbox.Message{{Receipt: true}, {Event: "e", TTL: time.Hour}, {Key: "k"}, {TTL: time.Nanosecond}} {
		m.Subject = "north.price"
		must(t, db.Update(ctx, func(tx *bbolt.Tx) error {
			id, err := hub.Outbox().EnqueueDead(ctx, tx, m, errors.New("no members"))
			dead = append(dead, id)
			return err
		}))
	}
	wantRefused := func(id, says string) {
		t.Helper()
		if _, err := c.RetryDead(ctx, id); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	wantRefused(dead[0], "north has no members")

	_, err = c.AddToGroup(ctx, "north", []string{"t1", "t2"})
	must(t, err)
	retried, err := c.RetryDead(ctx, dead[0])
	must(t, err)
	if m, err := c.Message(ctx, retried.ID); err != nil || !slices.Equal(m.Unanswered, []string{"t1", "t2"}) {
		t.Errorf("the new message is %+v, %v", m, err)
	}
	if all, err := c.RetryAllDead(ctx, client.DeadFilter{}); err != nil || all != (api.Bulk{Count: 1, Refused: 2}) {
		t.Errorf("a retry of all gives %+v, %v", all, err)
	}
	wantRefused(dead[0], "not found")
	wantRefused(dead[2], "publish it again")
	wantRefused(dead[3], "has expired")
	page, err := hub.Outbox().List(ctx, outbox.Query{})
	must(t, err)
	var got []string
	for _, rec := range page.Records {
		got = append(got, rec.Subject+" "+rec.Event)
	}
	if want := []string{"t1.price " + dead[0], "t2.price " + dead[0], "t1.price e", "t2.price e"}; !slices.Equal(got, want) {
		t.Errorf("the outbox has %q", got)
	}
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
