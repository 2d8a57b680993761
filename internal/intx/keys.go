package intx

import (
	"errors"

	"github.com/edgepost/edgepost/store"
)

// Optional reads a value that its owner can do without. It returns nil if the
// value is absent or damaged.
func Optional(keys store.Keys, key []byte) ([]byte, error) {
	value, err := keys.Get(key)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrCorrupt) {
		return nil, nil
	}
	return value, err
}
