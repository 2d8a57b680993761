package replica

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// Apply takes a batch, unless it does not follow the replica's position. With the last batch
// of a transfer it returns, by key, the entries that changed a value. After an error, roll
// the transaction back.
func (r Replica) Apply(b delta.Batch, quota int64) (changes []delta.Entry, err error) {
	s, err := r.State()
	if err != nil || s.Position != b.From {
		return nil, err
	}
	entries, err := delta.Unpack(b.Entries)
	if err != nil {
		return nil, err
	}
	if b.Whole {
		if err := r.deleteUnder(r.batchPrefix()); err != nil {
			return nil, err
		}
		s.staged, s.stagedBytes, s.whole = 0, 0, true
	}
	s.Position = b.To
	if b.Last() {
		return r.switchIn(s, entries, quota)
	}

	// Beside the values, there may be as much again of removals and of keys that changed
	// on the way. Beyond that, the whole set is the smaller one.
	s.staged, s.stagedBytes = s.staged+1, s.stagedBytes+delta.Cost("", 0)
	for _, e := range entries {
		s.stagedBytes += delta.Cost(e.Key, len(e.Value))
	}
	if s.stagedBytes/2 > max(quota, delta.MaxPacked) {
		return nil, r.Reset()
	}
	if err := r.keys.Put(binary.BigEndian.AppendUint64(r.batchPrefix(), uint64(s.staged)), b.Entries); err != nil {
		return nil, err
	}
	return nil, r.save(s)
}

// switchIn stores the staged entries and then those of the last batch.
func (r Replica) switchIn(s State, last []delta.Entry, quota int64) (changes []delta.Entry, err error) {
	entries := last
	if s.staged > 0 {
		if entries, err = r.unstage(s.staged, last); err != nil {
			return nil, err
		}
	}
	slices.Reverse(entries) // so that the latest of a key comes first, and stays
	slices.SortStableFunc(entries, delta.ByKey)
	entries = slices.CompactFunc(entries, func(a, b delta.Entry) bool { return a.Key == b.Key })

	next := State{Position: s.Position, Changed: s.Changed}
	if s.whole {
		changes, err = r.compareWhole(entries, &next)
	} else {
		next.Keys, next.Bytes = s.Keys, s.Bytes
		changes, err = r.compare(entries, &next)
	}
	if err != nil {
		return nil, err
	}
	if next.Bytes > max(quota, s.Bytes) {
		return nil, fmt.Errorf("the shadow is %w: its values would take %d bytes, and the quota is %d", store.ErrFull, next.Bytes, quota)
	}
	for _, e := range changes {
		if e.Value == nil {
			err = r.keys.Delete(r.valueKey(e.Key))
		} else {
			err = r.keys.Put(r.valueKey(e.Key), e.Value)
		}
		if err != nil {
			return nil, err
		}
		next.Changed = s.Position.Revision
	}
	if len(changes) > 0 && next.Changed == s.Changed {
		next.Changed.Epoch++ // Lost values have come back, and readers must see that as a change.
	}
	return changes, r.save(next)
}

// unstage removes the staged batches, and returns their entries in order, and then last.
func (r Replica) unstage(count int, last []delta.Entry) ([]delta.Entry, error) {
	var parts [][]delta.Entry
	for stored, err := range intx.Under(r.keys, r.batchPrefix()) {
		if err != nil || stored.Damaged {
			return nil, cmp.Or(err, errDamaged)
		}
		more, err := delta.Unpack(bytes.Clone(stored.Value))
		if err != nil {
			return nil, err
		}
		parts = append(parts, more)
	}
	if len(parts) != count {
		return nil, errDamaged
	}
	return slices.Concat(append(parts, last)...), r.deleteUnder(r.batchPrefix())
}

func (s *State) count(e delta.Entry, sign int) {
	if e.Value != nil {
		s.Keys, s.Bytes = s.Keys+sign, s.Bytes+int64(sign)*e.Cost()
	}
}

// compare returns the entries that differ from what is stored, and counts them in s.
func (r Replica) compare(entries []delta.Entry, s *State) ([]delta.Entry, error) {
	changes := entries[:0]
	for _, e := range entries {
		old, err := r.Get(e.Key)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(old, e.Value) {
			s.count(delta.Entry{Key: e.Key, Value: old}, -1)
			s.count(e, +1)
			changes = append(changes, e)
		}
	}
	return changes, nil
}

// compareWhole is compare for entries that take the place of all values, damaged ones too.
func (r Replica) compareWhole(entries []delta.Entry, s *State) ([]delta.Entry, error) {
	entries = slices.DeleteFunc(entries, func(e delta.Entry) bool { return e.Value == nil })
	same := make([]bool, len(entries))
	var removed []delta.Entry
	prefix := r.valueKey("")
	for stored, err := range intx.Under(r.keys, prefix) {
		if err != nil {
			return nil, err
		}
		old := delta.Entry{Key: string(stored.Key[len(prefix):])}
		if i, stays := slices.BinarySearchFunc(entries, old, delta.ByKey); stays {
			same[i] = !stored.Damaged && bytes.Equal(stored.Value, entries[i].Value)
		} else {
			removed = append(removed, old)
		}
	}
	changes := entries[:0]
	for i, e := range entries {
		s.count(e, +1)
		if !same[i] {
			changes = append(changes, e)
		}
	}
	changes = append(changes, removed...)
	slices.SortFunc(changes, delta.ByKey)
	return changes, nil
}
