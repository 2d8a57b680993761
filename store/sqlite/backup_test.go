package sqlite_test

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite"
)

func TestAStoreThatAnotherProgramTookOutOfWALModeIsNoBackup(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "store")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	isMarked := func(path string) (marked bool) {
		db, err := sqlite.Open(path, sqlite.Options{})
		must(err)
		defer db.Close()
		must(db.View(t.Context(), intx.Keys(db, func(keys store.Keys) error {
			mark, err := backup.Read(keys)
			marked = mark != nil
			return err
		})))
		return marked
	}
	isMarked(path)
	other, err := sql.Open("sqlite", path)
	must(err)
	_, err = other.Exec(`VACUUM INTO ?`, path+".copy")
	must(err)
	_, err = other.Exec(`PRAGMA journal_mode = DELETE`)
	must(err)
	must(other.Close())
	if itself, copied := isMarked(path), isMarked(path+".copy"); itself || !copied {
		t.Errorf("taken for a backup: the store %v, and its copy %v", itself, copied)
	}
}
