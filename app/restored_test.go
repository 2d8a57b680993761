package app_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
)

// runUntilUnmarked runs the node until its store is not marked as a backup.
func runUntilUnmarked(t *testing.T, db testdb.DB, n *app.Node[store.Data]) {
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- n.Run(ctx) }()
	wait.Until(t, "the mark is gone", func() bool {
		var mark *backup.Mark
		must(t, db.View(ctx, func(data store.Data) (err error) {
			mark, err = backup.Read(data.Keys())
			return err
		}))
		return mark == nil
	})
	stop()
	must(t, <-ended)
}

func TestOnlyTheFirstRunOnABackupSaysThatItWasRestored(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		dir := t.TempDir()
		start := func(name string, then func(testdb.DB, *app.Node[store.Data])) string {
			db, err := testdb.Open(engine, filepath.Join(dir, name))
			must(t, err)
			defer db.Close()
			n, err := app.New[store.Data](db, nil, app.Config{Name: "n1", Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			then(db, n)
			s, err := n.Status(t.Context())
			must(t, err)
			return s.Restored
		}
		run := func(name, backupTo string) string {
			return start(name, func(db testdb.DB, n *app.Node[store.Data]) {
				runUntilUnmarked(t, db, n)
				if backupTo != "" {
					must(t, db.Backup(t.Context(), filepath.Join(dir, backupTo)))
				}
			})
		}
		if said := run("store", "backup") + run("store", ""); said != "" {
			t.Errorf("the store that was backed up says %q", said)
		}
		start("backup", func(testdb.DB, *app.Node[store.Data]) {}) // It fails before it runs, as when its port is taken.
		if said := run("backup", ""); !strings.Contains(said, "UTC. What was committed since is gone") {
			t.Errorf("the backup says %q", said)
		}
		if said := run("backup", ""); said != "" {
			t.Errorf("its second run says %q", said)
		}

		salvage, compact := bolt.Salvage, bolt.Compact
		if engine == "sqlite" {
			salvage, compact = sqlite.Salvage, sqlite.Compact
		}
		_, err := salvage(t.Context(), filepath.Join(dir, "store"), filepath.Join(dir, "salvaged"))
		must(t, err)
		_, err = compact(t.Context(), filepath.Join(dir, "store"))
		must(t, err)
		if said := run("store", "") + run("salvaged", ""); said != "" {
			t.Errorf("a compacted or salvaged store says %q", said)
		}
	})
}

func TestALocalMessageWithATTLExpiresWithItsBackup(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		dir := t.TempDir()
		open := func(name string, data ...string) (*app.Node[store.Data], testdb.DB) {
			db, err := testdb.Open(engine, filepath.Join(dir, name))
			must(t, err)
			t.Cleanup(func() { db.Close() })
			n, err := app.New[store.Data](db, nil, app.Config{Name: "n1", Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			must(t, n.Inbox().Register(inbox.Route{Name: "r", Subject: ">", Local: true}))
			for _, text := range data {
				_, err = n.Publish(t.Context(), outbox.Message{Subject: "valve", Data: []byte(text), TTL: time.Hour})
				must(t, err)
			}
			return n, db
		}
		_, db := open("store", "before the backup")
		must(t, db.Backup(t.Context(), filepath.Join(dir, "backup")))
		_, db = open("backup", "after the restore")
		must(t, db.Close())

		n, _ := open("backup")
		claimed, err := n.Inbox().Claim(t.Context(), "r", inbox.ClaimOptions{Max: 2})
		must(t, err)
		s, err := n.Status(t.Context())
		if len(claimed) != 1 || string(claimed[0].Data) != "after the restore" || s.Inbox["r"].Expired != 1 {
			t.Errorf("claimed %+v, with the status %+v: %v", claimed, s.Inbox, err)
		}
	})
}
