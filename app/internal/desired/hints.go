package desired

import (
	"maps"
	"slices"
	"sync"

	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/wake"
)

// hints say which of a route's keys may have changed. They are given before the change
// commits, so whoever takes them must wait for the write lock before reading values.
type hints struct {
	filter string
	added  chan struct{}

	mu sync.Mutex
	// keys has no more than limit.
	keys  map[string]bool
	limit int
	// sweep is true if keys that are not listed may have changed too.
	sweep bool
}

func newHints(filter string) *hints {
	return &hints{filter: filter, added: make(chan struct{}, 1), keys: map[string]bool{}, limit: 4096, sweep: true}
}

func (h *hints) add(changes []shadow.Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range changes {
		if !takes(h.filter, c.Key) {
			continue
		}
		wake.Up(h.added)
		if len(h.keys) >= h.limit {
			h.sweep = true
			return
		}
		h.keys[c.Key] = true
	}
}

// addAll says that any key may have changed.
func (h *hints) addAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sweep = true
	wake.Up(h.added)
}

// takeKeys returns the listed keys in order, and empties the list.
func (h *hints) takeKeys() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	keys := slices.Sorted(maps.Keys(h.keys))
	clear(h.keys)
	return keys
}

// takeSweep reports whether all keys must be compared, and leaves that to the caller.
func (h *hints) takeSweep() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	sweep := h.sweep
	h.sweep = false
	return sweep
}

// pending reports whether there is anything to take.
func (h *hints) pending() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sweep || len(h.keys) > 0
}
