package app_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func TestARoleReadsUnderTheInboxsPrefixesToo(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode, Inbox: inbox.Config{Prefixes: []string{"down.north", "down.n1"}}})
		subjects := make(chan string, 10)
		must(t, n1.HandleOutside(inbox.Route{Name: "all", Subject: ">"}, func(_ context.Context, m inbox.Message) error {
			subjects <- m.Subject
			return nil
		}))
		for _, subject := range []string{"down.south.x", "down.north.a", "down.n1.b", "down.all.c"} {
			w.server.Publish(transport.Message{Subject: subject})
		}
		wait.Until(t, "three are handled", func() bool { return len(subjects) >= 3 })
		got := slices.Sorted(slices.Values([]string{<-subjects, <-subjects, <-subjects}))
		if !slices.Equal(got, []string{"a", "b", "c"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestASettingWithNoEffectIsLogged(t *testing.T) {
	for setting, cfg := range map[string]app.Config{
		"":              {Role: app.RoleNode, UpPrefix: "u", Outbox: outbox.Config{Name: "n1", Prefix: "u.n1"}},
		"Outbox.Prefix": {Role: app.RoleNode, Outbox: outbox.Config{Prefix: "site"}},
		"Outbox.Name":   {Outbox: outbox.Config{Name: "n2", Prefix: "site"}},
		"Inbox.Name":    {Inbox: inbox.Config{Name: "n2"}},
		"UpPrefix":      {UpPrefix: "u"},
		"DownPrefix":    {DownPrefix: "d"},
	} {
		var log strings.Builder
		cfg.Name, cfg.Logger = "n1", slog.New(slog.NewTextHandler(&log, nil))
		_, err := app.New[store.Data](testdb.New(t, "bolt"), nil, cfg)
		must(t, err)
		_, rest, _ := strings.Cut(log.String(), "setting=")
		if named, _, _ := strings.Cut(rest, " "); named != setting || strings.Count(log.String(), "\n") > 1 {
			t.Errorf("want a word on %q alone, got %q", setting, log.String())
		}
	}
}
