package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/edgepost/edgepost/store"
)

const tmpSuffix = ".tmp"

// Resolve returns the one name of the file at path, which need not exist yet,
// so that every process agrees on the names of the files beside it.
func Resolve(path string) (string, error) {
	if path == "" {
		return "", fmt.Errorf("%w: the path is empty", store.ErrInvalid)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	if target, err := os.Readlink(path); err == nil {
		return "", fmt.Errorf("it links to %s: %w", target, fs.ErrNotExist)
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}

// Create makes a file appear at path whole and on disk, or not at all. Fill is
// given the name of an empty file to write. Create fails with ErrConflict if
// path exists.
func Create(path string, fill func(tmp string) error) error {
	taken := fmt.Errorf("%w: %s: %w; choose another name", store.ErrConflict, path, fs.ErrExist)
	if Exists(path) {
		return taken
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+tmpSuffix+"*")
	if err != nil {
		return WrapFull(err)
	}
	tmp := f.Name()
	defer os.Remove(tmp)
	if err = f.Close(); err == nil {
		err = fill(tmp)
	}
	if err == nil {
		err = flush(tmp, os.O_RDWR)
	}
	if err != nil {
		return WrapFull(err)
	}
	// Unlike a rename, a link cannot overwrite. FAT has no links.
	if err := os.Link(tmp, path); err != nil {
		if Exists(path) {
			return taken
		}
		if err := os.Rename(tmp, path); err != nil {
			return WrapFull(err)
		}
	}
	_ = os.Remove(tmp) // before the sync, so that a power cut leaves no second name
	return SyncDir(path)
}

// CreateIfMissing is [Create] for a new store, which another process may be
// creating too. Half a file, left by a power cut, would pass for damage.
func CreateIfMissing(path string, fill func(tmp string) error) error {
	if err := Create(path, fill); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// CreateWith is [Create] for content that is written from start to end.
func CreateWith(path string, write func(io.Writer) error) error {
	return Create(path, func(tmp string) error {
		file, err := os.OpenFile(tmp, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		err = write(file)
		return cmp.Or(err, file.Close())
	})
}

// SyncDir flushes the folder that holds path.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot, and NTFS journals names itself
	}
	return flush(filepath.Dir(path), os.O_RDONLY)
}

// flush syncs a file or a folder. SQLite must not have the file open in this
// process, which would lose its locks.
func flush(path string, flag int) error {
	f, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Replace renames a file that is on disk over another, and syncs the new name.
func Replace(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(to)
}

// Inherit gives the file at path the mode and owner of another, so that
// maintenance done as root does not lock the node out.
func Inherit(path string, from fs.FileInfo) {
	inheritOwner(path, from)
	_ = os.Chmod(path, from.Mode().Perm()) // FAT has no modes
}

// RemoveLeftovers removes what a crash left of an attempt to [Create] path. The
// caller makes sure that no attempt is under way.
func RemoveLeftovers(path string) {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir) // they cost only space
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), filepath.Base(path)+tmpSuffix) {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

// Exists reports whether a file or a link has the name path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// FreeName returns the first name of the form PATH.KIND-N that no file has.
func FreeName(path, kind string) string {
	for n := 1; ; n++ {
		if name := fmt.Sprintf("%s.%s-%d", path, kind, n); !Exists(name) {
			return name
		}
	}
}

// Kind names the engine whose magic number a file starts with, or returns "".
func Kind(file io.ReaderAt) string {
	var head [20]byte
	_, _ = file.ReadAt(head[:], 0) // a short file has no magic number
	switch magic := string(head[16:]); {
	case bytes.HasPrefix(head[:], []byte("SQLite format 3\x00")):
		return "sqlite"
	case magic == "\xed\xda\x0c\xed", magic == "\xed\x0c\xda\xed":
		return "bolt"
	}
	return ""
}

// OpError says which operation on path met err. It is nil if err is.
func OpError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", op, path, err)
}
