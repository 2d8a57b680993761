package intx

import (
	"errors"
	"iter"
	"slices"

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

// Has reports whether key is there, even if its value is damaged.
func Has(keys store.Keys, key []byte) (bool, error) {
	_, err := keys.Get(key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return false, nil
	case errors.Is(err, store.ErrCorrupt):
		_, found, err := First(keys.Scan(key, append(slices.Clip(key), 0))) // A scan tells a bad value from a bad page.
		return found, err
	}
	return err == nil, err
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
