package bridge

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/store"
)

const maxPositionName = 200

// sourceKeys is the prefix of one source's keys. No name holds a zero byte, so it is
// the start of no other source's prefix.
type sourceKeys string

func keysOf(source string) sourceKeys { return sourceKeys(string(layout.Sources) + source + "\x00") }

func (k sourceKeys) countsKey() []byte              { return []byte(k + "c") }
func (k sourceKeys) positionKey(name string) []byte { return []byte(string(k) + "p" + name) }

// counts commit with the records that they count.
type counts struct {
	taken, dead, repeats uint64
	lastDead             string
	// damaged says that the stored counts could not be read, and these start from zero.
	damaged bool
}

func (c counts) records() uint64 { return c.taken + c.dead + c.repeats }

func (k sourceKeys) counts(keys store.Keys) (counts, error) {
	value, err := keys.Get(k.countsKey())
	var c counts
	if err == nil {
		r := record.Read(value)
		c = counts{taken: r.Uint(), dead: r.Uint(), lastDead: r.Text()}
		if r.More() {
			c.repeats = r.Uint()
		}
		err = r.Err()
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return counts{}, nil
	case errors.Is(err, store.ErrCorrupt):
		return counts{damaged: true}, nil
	}
	return c, err
}

func (k sourceKeys) putCounts(keys store.Keys, c counts) error {
	var w record.Writer
	w.Uint(c.taken)
	w.Uint(c.dead)
	w.Text(c.lastDead)
	if c.repeats > 0 {
		w.Uint(c.repeats)
	}
	return keys.Put(k.countsKey(), w)
}

// positions fails on a damaged one. Without it the source would send everything
// again, and only an operator can tell whether that is harmless.
func (k sourceKeys) positions(keys store.Keys) (Positions, error) {
	all, prefix := Positions{}, k.positionKey("")
	for e, err := range intx.Under(keys, prefix) {
		if err != nil {
			return nil, err
		}
		name := string(e.Key[len(prefix):])
		if e.Damaged {
			return nil, fmt.Errorf("the stored position %q is %w, so it is not known what was read: "+
				"salvage the store to read that part again, or give the source another name to start it afresh", name, store.ErrCorrupt)
		}
		all[name] = append([]byte{}, e.Value...)
	}
	return all, nil
}

// putPositions writes those that differ from what is stored, and reports whether any did.
func (k sourceKeys) putPositions(keys store.Keys, positions Positions) (changed bool, err error) {
	for name, value := range positions {
		if len(name) > maxPositionName {
			return false, fmt.Errorf("%w position %.40q: its name has more than %d bytes", store.ErrInvalid, name, maxPositionName)
		}
		key := k.positionKey(name)
		old, err := keys.Get(key)
		switch {
		case value == nil && errors.Is(err, store.ErrNotFound), value != nil && err == nil && bytes.Equal(old, value):
			continue
		case value == nil:
			err = keys.Delete(key)
		default:
			err = keys.Put(key, value)
		}
		if err != nil {
			return false, err
		}
		changed = true
	}
	return changed, nil
}
