package engine

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

// In these tests the clock stands still, so only an event can bring on a check.

func watched(t *testing.T, path string) (w *Watch, check func() error, checks *int) {
	pin, err := NewPin(path)
	if err != nil {
		t.Fatal(err)
	}
	w, checks = &Watch{}, new(int)
	t.Cleanup(w.Close)
	w.Add(pin)
	return w, func() error { *checks++; _, err := pin.Check(); return err }, checks
}

// openIn makes the file a/b/db, which stays open as a store's does.
func openIn(t *testing.T) (root string, file *os.File) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err == nil {
		err = os.MkdirAll(root+"/a/b", 0o700)
	}
	if err == nil {
		file, err = os.Create(root + "/a/b/db")
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return root, file
}

func TestAWatchSparesChecksOnlyForAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, file := openIn(t)
		w, check, checks := watched(t, file.Name())
		for _, step := range []struct {
			pause time.Duration
			want  int
		}{{0, 1}, {0, 1}, {watchTrust / 2, 1}, {watchTrust / 2, 2}} {
			time.Sleep(step.pause)
			if _, err := file.WriteString("a commit"); err != nil {
				t.Fatal(err)
			}
			if err := w.Check(check); err != nil || *checks != step.want {
				t.Fatalf("%d checks were made, want %d: %v", *checks, step.want, err)
			}
		}
	})
}

func TestAWatchMissesNoChangeOfThePath(t *testing.T) {
	for name, change := range map[string]func(root string) error{
		"removed": func(root string) error { return os.Remove(root + "/a/b/db") },
		"moved":   func(root string) error { return os.Rename(root+"/a/b/db", root+"/a/b/old") },
		"renamed over": func(root string) error {
			_ = os.WriteFile(root+"/backup", nil, 0o600) // or the rename fails
			return os.Rename(root+"/backup", root+"/a/b/db")
		},
		"its folder moved":       func(root string) error { return os.Rename(root+"/a/b", root+"/a/old") },
		"a folder further moved": func(root string) error { return os.Rename(root+"/a", root+"/old") },
		"its link removed":       func(root string) error { return os.Remove(root + "/link") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				root, file := openIn(t)
				path := file.Name()
				if name == "its link removed" {
					_ = os.Symlink("a", root+"/link") // or the pin fails
					path = root + "/link/b/db"
				}
				w, check, _ := watched(t, path)
				if err := w.Check(check); err != nil {
					t.Fatal(err)
				}
				if err := change(root); err != nil {
					t.Fatal(err)
				}
				for i := range 2 {
					if w.Check(check) == nil {
						t.Errorf("check %d passed", i+1)
					}
				}
			})
		})
	}
}
