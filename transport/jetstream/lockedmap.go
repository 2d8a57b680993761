package jetstream

import "sync"

// lockedMap is a map for concurrent use. Its zero value is ready.
type lockedMap[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

func (m *lockedMap[K, V]) get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key]
}

func (m *lockedMap[K, V]) set(key K, value V) { m.update(key, func(V) V { return value }) }

// update replaces a value, and returns the old one. The lock is held while change runs.
func (m *lockedMap[K, V]) update(key K, change func(V) V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[K]V{}
	}
	old := m.values[key]
	m.values[key] = change(old)
	return old
}
