// Package state is the binary's key-value state: values under text keys, each
// with a version. It works inside the caller's transaction, and knows no HTTP
// and no messages.
//
// A key's version rises by one with each change. A new key starts above every
// version that was ever deleted, so a version never comes twice for one key,
// and no tombstones are needed.
package state

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/textkey"
	"github.com/edgepost/edgepost/store"
)

// The limits on an entry, in bytes.
const (
	MaxKey   = 1024
	MaxValue = 1 << 20
)

// pageBytes ends a page of large values early.
const pageBytes = 4 << 20

// Entry is a key with its value.
type Entry struct {
	Key     string
	Value   []byte
	Version uint64
}

// State is the state as one transaction sees it.
type State struct {
	keys   store.Keys
	growth *int64 // in bytes, within [Quota.Change]; nil with no quota
}

// In returns the state in a transaction's data.
func In(data store.Data) State { return State{keys: data.Keys()} }

func valueKey(key string) []byte { return append([]byte{layout.State, 'v'}, key...) }

func damaged(key string) error {
	return fmt.Errorf("the value of key %q is %w: set or delete it", key, store.ErrCorrupt)
}

// decode returns an entry whose value shares the memory of stored.
func decode(key string, stored []byte) (Entry, error) {
	r := record.Read(stored)
	e := Entry{Key: key, Version: r.Uint(), Value: r.Bytes()}
	if r.Err() != nil {
		return Entry{}, damaged(key)
	}
	return e, nil
}

// find returns an entry of version 0 if the key is absent.
func (s State) find(key string) (Entry, error) {
	if err := textkey.Check(key, MaxKey); err != nil {
		return Entry{}, err
	}
	switch stored, err := s.keys.Get(valueKey(key)); {
	case errors.Is(err, store.ErrNotFound):
		return Entry{}, nil
	case errors.Is(err, store.ErrCorrupt):
		return Entry{}, damaged(key)
	case err != nil:
		return Entry{}, err
	default:
		return decode(key, stored)
	}
}

// Get fails with [store.ErrNotFound] if the key is absent.
func (s State) Get(key string) (Entry, error) {
	e, err := s.find(key)
	if err == nil && e.Version == 0 {
		err = fmt.Errorf("key %q was %w", key, store.ErrNotFound)
	}
	e.Value = bytes.Clone(e.Value)
	return e, err
}

// Check fails with [store.ErrConflict] unless the key has the given version.
// An absent key has version 0.
func (s State) Check(key string, version uint64) error {
	switch e, err := s.find(key); {
	case err != nil || e.Version == version:
		return err
	case e.Version == 0:
		return fmt.Errorf("%w: key %q does not exist, and was expected at version %d", store.ErrConflict, key, version)
	case version == 0:
		return fmt.Errorf("%w: key %q exists at version %d, and was expected not to", store.ErrConflict, key, e.Version)
	default:
		return fmt.Errorf("%w: key %q is at version %d, and was expected at %d", store.ErrConflict, key, e.Version, version)
	}
}

// Set stores a value and returns its version.
func (s State) Set(key string, value []byte) (uint64, error) {
	old, m, err := s.before(key)
	if err != nil {
		return 0, err
	}
	if len(value) > MaxValue {
		return 0, fmt.Errorf("value %w: that of key %q has %d bytes, and the limit is %d", store.ErrTooLarge, key, len(value), MaxValue)
	}
	version := old.version + 1
	if old.version == 0 {
		version = m.deleted + 1
	}
	if version > m.highest {
		m.highest = version
		if err := s.putWatermarks(m); err != nil {
			return 0, err
		}
	}
	s.grow(sizeOf(key, value) - old.size)
	var w record.Writer
	w.Uint(version)
	w.Bytes(value)
	return version, s.keys.Put(valueKey(key), w)
}

// Delete does nothing if the key is absent.
func (s State) Delete(key string) error {
	old, m, err := s.before(key)
	if err != nil || old.version == 0 {
		return err
	}
	if old.version > m.deleted {
		m.deleted = old.version
		if err := s.putWatermarks(m); err != nil {
			return err
		}
	}
	s.grow(-old.size)
	return s.keys.Delete(valueKey(key))
}

// previous describes the entry that a change replaces. It is zero if there is none.
type previous struct {
	version uint64
	size    int64
}

// before returns what a change of key starts from. A damaged value may have
// had any version so far.
func (s State) before(key string) (old previous, m watermarks, err error) {
	if m, err = s.watermarks(); err != nil {
		return old, m, err
	}
	e, err := s.find(key)
	if errors.Is(err, store.ErrCorrupt) {
		old.version = max(m.highest, 1)
		old.size, err = s.count(valueKey(key), valueKey(key+"\x00"))
	} else if e.Version != 0 {
		old = previous{version: e.Version, size: sizeOf(key, e.Value)}
	}
	return old, m, err
}

// List returns up to limit entries, in byte order, whose keys start with
// prefix and come after the key after. It also reports whether more follow.
func (s State) List(prefix, after string, limit int) (page []Entry, more bool, err error) {
	from, to := valueKey(max(prefix, after+"\x00")), layout.End(valueKey(prefix))
	if bytes.Compare(from, to) >= 0 {
		return nil, false, nil
	}
	size, skip := 0, len(valueKey(""))
	for stored, err := range s.keys.Scan(from, to) {
		if err != nil {
			return nil, false, err
		}
		if len(page) == limit || size >= pageBytes {
			return page, true, nil
		}
		key := string(stored.Key[skip:])
		e, err := decode(key, bytes.Clone(stored.Value))
		if err != nil || stored.Damaged {
			return nil, false, damaged(key)
		}
		page, size = append(page, e), size+len(e.Value)
	}
	return page, false, nil
}

var watermarksKey = []byte{layout.State, 'm'}

// The watermarks keep a key from ever having the same version twice.
type watermarks struct {
	highest uint64 // of all versions ever given
	deleted uint64 // the highest that a key had when it was deleted
}

func (s State) watermarks() (watermarks, error) {
	stored, err := s.keys.Get(watermarksKey)
	if errors.Is(err, store.ErrNotFound) {
		return watermarks{}, nil
	}
	r := record.Read(stored)
	m := watermarks{highest: r.Uint(), deleted: r.Uint()}
	if errors.Is(err, store.ErrCorrupt) || err == nil && r.Err() != nil {
		return s.rebuildWatermarks()
	}
	return m, err
}

// rebuildWatermarks cannot know what was deleted, so it leaps past any likely version.
func (s State) rebuildWatermarks() (watermarks, error) {
	const leap = 1 << 32
	var highest uint64
	for stored, err := range s.keys.Scan(valueKey(""), layout.End(valueKey(""))) {
		if err != nil {
			return watermarks{}, err
		}
		if !stored.Damaged {
			highest = max(highest, record.Read(stored.Value).Uint())
		}
	}
	m := watermarks{highest: highest + leap, deleted: highest + leap}
	return m, s.putWatermarks(m)
}

func (s State) putWatermarks(m watermarks) error {
	var w record.Writer
	w.Uint(m.highest)
	w.Uint(m.deleted)
	return s.keys.Put(watermarksKey, w)
}
