// Package replica keeps the half of a shadow that the other end writes: a node's desired
// values, or one node's reports on a hub. It stages batches as they come, and switches them
// in with the last one. It works in the caller's transaction, and knows no link.
package replica

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// The stored keys.
const (
	batches = string(layout.Shadows) + "b" // + name, 0, number: packed entries
	values  = string(layout.Shadows) + "c" // + name, 0, key: a value
	states  = string(layout.Shadows) + "p" // + name: a State
)

// errDamaged is cured by [Replica.Reset].
var errDamaged = fmt.Errorf("a value from the other end is %w, and will be fetched again", store.ErrCorrupt)

// State is that of a replica. It is zero for one that never had a batch.
type State struct {
	Position delta.Position
	// Changed differs after each change of a value. It is only good for comparing.
	Changed delta.Revision
	Keys    int
	Bytes   int64

	staged      int   // how many batches
	stagedBytes int64 // what their entries would take of the quota
	whole       bool  // they take the place of all values
}

func decodeState(e store.Entry) (State, error) {
	r := record.Read(e.Value)
	s := State{delta.ReadPosition(r), delta.ReadRevision(r), int(r.Int()), r.Int(), int(r.Int()), r.Int(), r.Bool()}
	if e.Damaged || r.Err() != nil {
		return State{}, errDamaged
	}
	return s, nil
}

// Replica is one replica, as one transaction sees it.
type Replica struct {
	keys store.Keys
	name string
}

// Of returns a node's replica on a hub, or with no name the node's own.
func Of(keys store.Keys, name string) Replica { return Replica{keys, name} }

func (r Replica) valueKey(key string) []byte { return []byte(values + r.name + "\x00" + key) }

func (r Replica) batchPrefix() []byte { return []byte(batches + r.name + "\x00") }

// State reads the replica's state.
func (r Replica) State() (State, error) {
	stored, err := r.keys.Get([]byte(states + r.name))
	if errors.Is(err, store.ErrNotFound) {
		return State{}, nil
	}
	if err != nil {
		return State{}, err
	}
	return decodeState(store.Entry{Value: stored})
}

func (r Replica) save(s State) error {
	var w record.Writer
	s.Position.Write(&w)
	s.Changed.Write(&w)
	for _, n := range []int64{int64(s.Keys), s.Bytes, int64(s.staged), s.stagedBytes} {
		w.Int(n)
	}
	w.Bool(s.whole)
	return r.keys.Put([]byte(states+r.name), w)
}

// Totals adds up the keys and bytes of all replicas whose state is readable.
func Totals(keys store.Keys) (sum State, err error) {
	for e, err := range intx.Under(keys, []byte(states)) {
		if err != nil {
			return sum, err
		}
		s, _ := decodeState(e)
		sum.Keys, sum.Bytes = sum.Keys+s.Keys, sum.Bytes+s.Bytes
	}
	return sum, nil
}

// Get returns a key's value, or nil.
func (r Replica) Get(key string) ([]byte, error) {
	value, err := r.keys.Get(r.valueKey(key))
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, nil
	case errors.Is(err, store.ErrCorrupt):
		return nil, fmt.Errorf("key %q: %w", key, errDamaged)
	}
	return bytes.Clone(value), err
}

// List returns, by key, values whose keys start with prefix and come after the key after.
// It stops at so many keys, or at about so many bytes, and then returns the key to go on
// after. That is empty at the end.
func (r Replica) List(prefix, after string, maxKeys, maxBytes int) (list []delta.Entry, last string, err error) {
	from, to := r.valueKey(max(prefix, after+"\x00")), layout.End(r.valueKey(prefix))
	if bytes.Compare(from, to) >= 0 {
		return nil, "", nil
	}
	skip, size := len(r.valueKey("")), 0
	for stored, err := range r.keys.Scan(from, to) {
		if err != nil || stored.Damaged {
			return nil, "", cmp.Or(err, errDamaged)
		}
		if len(list) >= maxKeys || size >= maxBytes {
			return list, list[len(list)-1].Key, nil
		}
		e := delta.Entry{Key: string(stored.Key[skip:]), Value: bytes.Clone(stored.Value)}
		list, size = append(list, e), size+e.Size()
	}
	return list, "", nil
}

// Intact reports whether no record is damaged, and none is missing as after a salvage. One
// that awaits the whole set counts as intact, since that set will mend it.
func (r Replica) Intact() (bool, error) {
	s, err := r.State()
	if errors.Is(err, store.ErrCorrupt) {
		return false, nil
	}
	if err != nil || s.Position == delta.Unknown {
		return true, err
	}
	intact, err := r.has(r.batchPrefix(), s.staged)
	if err != nil || !intact || s.whole {
		return intact, err
	}
	return r.has(r.valueKey(""), s.Keys)
}

func (r Replica) has(prefix []byte, count int) (bool, error) {
	for e, err := range intx.Under(r.keys, prefix) {
		if err != nil || e.Damaged {
			return false, err
		}
		count--
	}
	return count == 0, nil
}

// Reset drops what is staged, and has the replica ask for the whole set. Its values stay
// until that has come.
func (r Replica) Reset() error {
	s, err := r.State()
	if err != nil && !errors.Is(err, store.ErrCorrupt) {
		return err
	}
	if err := r.deleteUnder(r.batchPrefix()); err != nil {
		return err
	}
	return r.save(State{Position: delta.Unknown, Changed: s.Changed, Keys: s.Keys, Bytes: s.Bytes})
}

// Delete leaves nothing of the replica.
func (r Replica) Delete() error {
	return errors.Join(r.deleteUnder(r.batchPrefix()), r.deleteUnder(r.valueKey("")), r.keys.Delete([]byte(states+r.name)))
}

func (r Replica) deleteUnder(prefix []byte) error {
	var found [][]byte
	for e, err := range intx.Under(r.keys, prefix) {
		if err != nil {
			return err
		}
		found = append(found, bytes.Clone(e.Key))
	}
	for _, key := range found {
		if err := r.keys.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
