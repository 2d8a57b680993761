package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"

	"github.com/edgepost/edgepost/store"
)

// A Pin remembers which file a path named. The file must be held open, or a
// new one could get its number. The zero Pin always holds.
type Pin struct {
	path string
	info fs.FileInfo
}

// NewPin pins the file that is at path. Links in path are followed at every
// check, as the next Open would follow them.
func NewPin(path string) (Pin, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Pin{}, err
	}
	info, err := os.Stat(path)
	return Pin{path, info}, err
}

// Check returns the file's size, or an error if the path no longer names it.
// The size is -1 if the system cannot tell, which proves nothing.
func (p Pin) Check() (size int64, err error) {
	if p.info == nil {
		return -1, nil
	}
	if size, same := sizeIfSame(p.path, p.info); same {
		return size, nil
	}
	info, err := os.Stat(p.path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return -1, fmt.Errorf("%s was removed or moved while the store was open", p.path)
	case err != nil:
		return -1, nil
	case !os.SameFile(info, p.info):
		return -1, fmt.Errorf("%s was replaced by another file while the store was open", p.path)
	}
	return info.Size(), nil
}

// Holds reports whether the path still names the file, as far as can be told.
func (p Pin) Holds() bool {
	_, err := p.Check()
	return err == nil
}

// Overwritten returns the error for a store whose file has kept its identity,
// and holds something else.
func Overwritten(path string) error {
	return fmt.Errorf("%w: %s was overwritten or cut short while the store was open; stop the node before you restore a backup", store.ErrCorrupt, path)
}

// Rescue saves a store that is open but has lost its name, and would be gone
// once it is closed. Snapshot copies it to a new file.
func Rescue(path string, log *slog.Logger, snapshot func(dst string) error) (saved bool) {
	dst := FreeName(path, "replaced")
	if err := snapshot(dst); err != nil {
		log.Error("the store's files were moved, removed or replaced, and no copy could be saved", "path", path, "error", err)
		return false
	}
	log.Error("the store's files were moved, removed or replaced; what it held, with any unsent messages, is saved as a copy", "path", path, "copy", dst)
	return true
}

// FreeName returns the first name of the form PATH.KIND-N that no file has.
func FreeName(path, kind string) string {
	for n := 1; ; n++ {
		if name := fmt.Sprintf("%s.%s-%d", path, kind, n); !exists(name) {
			return name
		}
	}
}
