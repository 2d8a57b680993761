package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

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
	if exists(path) {
		return taken
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+tmpSuffix+"*")
	if err != nil {
		return MarkFull(err)
	}
	tmp := f.Name()
	defer os.Remove(tmp)
	if err = f.Close(); err == nil {
		err = fill(tmp)
	}
	if err == nil {
		err = syncFile(tmp)
	}
	if err != nil {
		return MarkFull(err)
	}
	// Unlike a rename, a link cannot overwrite. FAT has no links.
	if err := os.Link(tmp, path); err != nil {
		if exists(path) {
			return taken
		}
		if err := os.Rename(tmp, path); err != nil {
			return MarkFull(err)
		}
	}
	_ = os.Remove(tmp) // before the sync, so that a power cut leaves no second name
	return syncDir(path)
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

// syncFile flushes a file. SQLite must not have it open in this process, which
// would lose its locks.
func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// syncDir flushes the folder that holds path.
func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot, and NTFS journals names itself
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Replace puts a file that is on disk in the place of another.
func Replace(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(to)
}

// Inherit gives the file at path the mode and owner of another, so that care
// taken as root does not lock the node out.
func Inherit(path string, from fs.FileInfo) {
	if uid, gid, ok := owner(from); ok {
		_ = os.Chown(path, uid, gid) // only root may, and only root needs to
	}
	_ = os.Chmod(path, from.Mode().Perm()) // FAT has no modes
}
