package app_test

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
)

func TestOnlyTheFirstRunOnABackupSaysThatItWasRestored(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		dir := t.TempDir()
		run := func(name, backupTo string) string {
			db, err := testdb.Open(engine, filepath.Join(dir, name))
			must(t, err)
			defer db.Close()
			n, err := app.New[store.Data](db, nil, app.Config{Name: "n1", Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			if backupTo != "" {
				must(t, db.Backup(t.Context(), filepath.Join(dir, backupTo)))
			}
			s, err := n.Status(t.Context())
			must(t, err)
			return s.Restored
		}
		if said := run("store", "backup") + run("store", ""); said != "" {
			t.Errorf("the store that was backed up says %q", said)
		}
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
