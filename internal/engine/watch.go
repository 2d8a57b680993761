package engine

import (
	"path/filepath"
	"time"
)

// watchTrust is how long silence stands in for a check. It bounds what the
// system does not report, such as a mount or a change on a virtual machine's host.
const watchTrust = 10 * time.Millisecond

// A Watch spares commits in quick succession the checks of their pins: one system
// call tells that no pinned file, and no folder above one, has been moved or
// removed. Where it cannot know, it asks for a check each time.
//
// The zero Watch is ready. It is not safe for concurrent use.
type Watch struct {
	events  *pathEvents
	blind   bool
	checked time.Time
}

// Add watches a pin's file and the folders above it.
func (w *Watch) Add(p Pin) {
	w.checked = time.Time{}
	if !w.blind && !w.add(p.path) {
		w.Close()
	}
}

func (w *Watch) add(path string) bool {
	// A link can lead through any number of other folders.
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil || resolved != path {
		return false
	}
	if w.events == nil {
		if w.events, err = openPathEvents(); err != nil {
			return false
		}
	}
	return w.events.add(path) == nil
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
