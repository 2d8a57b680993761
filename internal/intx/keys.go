package intx

import (
	"errors"
	"iter"

	"github.com/edgepost/edgepost/internal/layout"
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

// Under yields the entries whose keys start with prefix.
func Under(keys store.Keys, prefix []byte) iter.Seq2[store.Entry, error] {
	return keys.Scan(prefix, layout.End(prefix))
}

// First returns the first result of a scan, such as the oldest entry of an index
// by age, and ends the scan so that the caller may write.
func First(scan iter.Seq2[store.Entry, error]) (_ store.Entry, found bool, _ error) {
	for e, err := range scan {
		return e, err == nil, err
	}
	return store.Entry{}, false, nil
}
