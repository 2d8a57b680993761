package storetest

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/store"
)

// The records in a backup, and in its store later on.
const (
	backedUp = 100
	live     = backedUp + 10
)

// withBackup returns an open store, and a backup that it has outgrown. A cold
// one is a plain copy of the file, made while the store was closed.
func (s suite[Tx]) withBackup(t *testing.T, path string, cold bool) (f fixture[Tx], backup string) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows lets nobody replace a file that is open")
	}
	f = s.openWith(t, path, hushed)
	f.write(add(backedUp))
	if cold {
		must(t, f.Close())
		backup = fileWith(t, readFile(t, path))
		f = s.openWith(t, path, hushed)
	} else {
		backup = tempPath(t)
		must(t, f.Backup(t.Context(), backup))
	}
	// This makes SQLite checkpoint, and the records are then only in its WAL.
	f.write(func(d store.Data) error { return d.Log(1).Put(1, make([]byte, 4<<20)) })
	f.write(add(live - backedUp))
	return f, backup
}

// refuses checks every way to commit, and that each gives the reason.
func (s suite[Tx]) refuses(f fixture[Tx], reason string) {
	t := f.t
	t.Helper()
	errs := []error{f.try(add(1)), f.Batch(t.Context(), f.with(add(1))), f.View(t.Context(), f.with(add(0))), f.Health().Failed}
	for _, err := range errs {
		wantErr(t, err, store.ErrClosed)
		if !strings.Contains(err.Error(), reason) {
			t.Fatalf("the error does not say %q: %v", reason, err)
		}
	}
}

func (s suite[Tx]) wantWhole(t *testing.T, path string, records int) {
	t.Helper()
	f := s.openWith(t, path, hushed)
	equal(t, "records in "+filepath.Base(path), f.count(), records)
	must(t, second(f.Check(t.Context())))
	f.write(add(1))
}

func (s suite[Tx]) lostFile(t *testing.T) {
	t.Run("renamed over", func(t *testing.T) {
		f, backup := s.withBackup(t, tempPath(t), true)
		content := readFile(t, backup)
		must(t, os.Rename(backup, f.path))
		s.refuses(f, "was replaced by another file")
		must(t, f.Close())
		untouched(t, f.path, content)
		s.wantWhole(t, f.path, backedUp)
		s.wantWhole(t, f.path+".replaced-1", live)
	})
	t.Run("renamed over, with no call before Close", func(t *testing.T) {
		f, backup := s.withBackup(t, tempPath(t), true)
		must(t, os.Rename(backup, f.path))
		must(t, f.Close())
		s.wantWhole(t, f.path, backedUp)
		s.wantWhole(t, f.path+".replaced-1", live)
	})
	t.Run("renamed over during a transaction", func(t *testing.T) {
		f, backup := s.withBackup(t, tempPath(t), false)
		wantErr(t, f.try(func(d store.Data) error { return errors.Join(add(1)(d), os.Rename(backup, f.path)) }), store.ErrClosed)
	})
	t.Run("renamed over before the application's transaction", func(t *testing.T) {
		f, backup := s.withBackup(t, tempPath(t), false)
		tx, _, rollback, err := s.Begin(f.DB)
		must(t, err)
		must(t, os.Rename(backup, f.path))
		err = second(f.Data(tx))
		must(t, rollback())
		wantErr(t, err, store.ErrClosed)
	})
	t.Run("removed, and put back from the copy", func(t *testing.T) {
		f, _ := s.withBackup(t, tempPath(t), false)
		must(t, os.Remove(f.path))
		wantErr(t, f.Health().Failed, store.ErrClosed)
		s.refuses(f, "was removed or moved")
		must(t, f.Close())
		must(t, os.Rename(f.path+".replaced-1", f.path))
		s.wantWhole(t, f.path, live)
	})
	t.Run("folder replaced", func(t *testing.T) {
		f, backup := s.withBackup(t, tempPath(t), false)
		dir, old := filepath.Dir(f.path), filepath.Join(t.TempDir(), "old")
		must(t, errors.Join(os.Rename(dir, old), os.Rename(filepath.Dir(backup), dir)))
		s.refuses(f, "was replaced by another file")
		must(t, f.Close())
		s.wantWhole(t, f.path, backedUp)
		s.wantWhole(t, filepath.Join(old, filepath.Base(f.path)), live)
	})
	t.Run("link turned to another file", func(t *testing.T) {
		target, link := s.fresh(t), tempPath(t)
		must(t, target.Close())
		if err := os.Symlink(target.path, link); err != nil {
			t.Skip(err)
		}
		f, backup := s.withBackup(t, link, false)
		must(t, os.Rename(backup, link))
		s.refuses(f, "was replaced by another file")
		must(t, f.Close())
		s.wantWhole(t, target.path, live)
	})
}

func (s suite[Tx]) overwritten(t *testing.T) {
	for name, cold := range map[string]bool{"by a backup": false, "by a cold copy": true} {
		t.Run(name, func(t *testing.T) {
			f, backup := s.withBackup(t, tempPath(t), cold)
			content := readFile(t, backup)
			must(t, os.WriteFile(f.path, content, 0o600))
			s.refuses(f, "was overwritten")
			must(t, f.Close())
			untouched(t, f.path, content)
			s.wantWhole(t, f.path, backedUp)
		})
	}
}
