package state

import (
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

// entryOverhead is what an entry counts for beside its key and value. It is
// fixed, so that a longer version never makes a smaller value take more room.
const entryOverhead = 32

// tallyKey holds the sum of all growth under a quota. It is in the store so that
// it is rolled back with a transaction.
var tallyKey = []byte{layout.State, 't'}

// A Quota limits the bytes of the state. The zero Quota has no limit, and
// counts nothing.
type Quota struct {
	limit int64
	// untallied is the use less the tally, as found at the start. It covers what
	// a run with no quota, an older release or a salvage has changed.
	untallied int64
}

// OpenQuota reads the whole state, unless limit is 0. It writes nothing, so it works
// on a full disk. From then on, every change must go through [Quota.Change].
func OpenQuota(data store.Data, limit int64) (Quota, error) {
	if limit == 0 {
		return Quota{}, nil
	}
	s := In(data)
	used, err := s.countAll()
	if err != nil {
		return Quota{}, fmt.Errorf("count the state for its quota: %w", err)
	}
	tally, err := s.tally()
	if err != nil && !errors.Is(err, store.ErrCorrupt) {
		return Quota{}, err
	}
	return Quota{limit: limit, untallied: used - tally}, nil
}

// Used returns the bytes that count against a quota with a limit.
func (q Quota) Used(data store.Data) (int64, error) {
	s := In(data)
	tally, err := s.tally()
	if errors.Is(err, store.ErrCorrupt) {
		return s.countAll() // until the next change of size writes the tally anew
	}
	return q.untallied + tally, err
}

// Change runs change, and fails with [store.ErrFull] if the state has then grown
// and is over the limit. After any error the caller must roll the transaction back.
func (q Quota) Change(data store.Data, change func(State) error) error {
	s := In(data)
	if q.limit == 0 {
		return change(s)
	}
	used, err := q.Used(data)
	if err != nil {
		return err
	}
	var growth int64
	s.growth = &growth
	if err := change(s); err != nil || growth == 0 {
		return err
	}
	if growth > 0 && used+growth > q.limit {
		return fmt.Errorf("the state is %w: it uses %d bytes of its quota of %d, and this would add %d; delete keys, or raise state-quota",
			store.ErrFull, used, q.limit, growth)
	}
	var w record.Writer
	w.Int(used + growth - q.untallied)
	return s.keys.Put(tallyKey, w)
}

func (s State) tally() (int64, error) {
	stored, err := s.keys.Get(tallyKey)
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	r := record.Read(stored)
	tally := r.Int()
	if r.Err() != nil {
		return 0, store.ErrCorrupt
	}
	return tally, nil
}

func sizeOf(key string, value []byte) int64 { return int64(len(key)+len(value)) + entryOverhead }

func (s State) countAll() (int64, error) { return s.count(valueKey(""), layout.End(valueKey(""))) }

// count sums up the entries in a range of stored keys. One that cannot be
// decoded counts with all that was found.
func (s State) count(from, to []byte) (sum int64, err error) {
	skip := len(valueKey(""))
	for stored, err := range s.keys.Scan(from, to) {
		if err != nil {
			return 0, err
		}
		e, err := decode("", stored.Value)
		if err != nil {
			e.Value = stored.Value
		}
		sum += sizeOf(string(stored.Key[skip:]), e.Value)
	}
	return sum, nil
}

// grow notes a change of size, if there is a quota.
func (s State) grow(by int64) {
	if s.growth != nil {
		*s.growth += by
	}
}
