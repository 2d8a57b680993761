package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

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

// watchTrust is how long a check holds while no event comes. It bounds the delay
// for what has no event, such as a mount or a change on a virtual machine's host.
const watchTrust = 10 * time.Millisecond

// A Watch spares commits in quick succession the checks of their pins: one system
// call tells that no pinned file, and no folder above one, has been moved or
// removed. Where it cannot know, it asks for a check each time.
//
// The zero Watch is ready. It is not safe for concurrent use.
type Watch struct {
	events  *pathEvents
	blind   bool      // some path cannot be watched
	checked time.Time // when a check last passed
}

// Add watches a pin's file and the folders above it.
func (w *Watch) Add(p Pin) {
	w.checked = time.Time{}
	// A link can lead through any number of other folders.
	resolved, err := filepath.EvalSymlinks(p.path)
	if w.blind || err != nil || resolved != p.path {
		w.Close()
		return
	}
	if w.events == nil {
		w.events, err = openPathEvents()
	}
	if err != nil || w.events.add(p.path) != nil {
		w.Close()
	}
}

// Check calls check, unless that passed a moment ago and no path has changed since.
func (w *Watch) Check(check func() error) error {
	if w.events == nil {
		return check()
	}
	changed := w.events.drain()
	if !changed && time.Since(w.checked) < watchTrust {
		return nil
	}
	w.checked = time.Time{}
	err := check()
	if err == nil {
		w.checked = time.Now()
	}
	return err
}

// Close leaves a Watch that asks for a check each time.
func (w *Watch) Close() {
	if w.events != nil {
		w.events.close()
	}
	w.events, w.blind = nil, true
}
