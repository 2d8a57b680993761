package storetest

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// A model is what a store should hold.
type model struct {
	keys map[string]string
	logs map[uint16]map[uint64]string
}

var modelLogs = []uint16{0, 1, 256, engine.MaxLog}

func (m model) clone() model {
	c := model{maps.Clone(m.keys), map[uint16]map[uint64]string{}}
	for _, id := range modelLogs {
		c.logs[id] = map[uint64]string{}
		maps.Copy(c.logs[id], m.logs[id])
	}
	return c
}

func randomKey(r *rand.Rand) []byte {
	key := make([]byte, 1+r.IntN(3))
	for i := range key {
		key[i] = "\x00ab\xff"[r.IntN(4)]
	}
	return key
}

func randomSeq(r *rand.Rand) uint64 {
	if r.IntN(20) == 0 {
		return engine.MaxSeq - r.Uint64N(2)
	}
	return 1 + r.Uint64N(200)
}

// change makes one random change to both d and the model.
func (m model) change(r *rand.Rand, d store.Data) error {
	key, id, seq := randomKey(r), modelLogs[r.IntN(len(modelLogs))], randomSeq(r)
	value := []byte(strings.Repeat(fmt.Sprint(r.IntN(10)), []int{0, 5, 300, 6000}[r.IntN(4)]))
	defer clear(key) // the store must have made copies
	defer clear(value)
	switch n := r.IntN(40); {
	case n < 8:
		m.keys[string(key)] = string(value)
		return d.Keys().Put(key, value)
	case n < 12:
		delete(m.keys, string(key))
		return d.Keys().Delete(key)
	case n == 12:
		last := randomSeq(r)
		maps.DeleteFunc(m.logs[id], func(s uint64, _ string) bool { return seq <= s && s <= last })
		return d.Log(id).Delete(seq, last)
	}
	m.logs[id][seq] = string(value)
	return d.Log(id).Put(seq, value)
}

func (m model) compare(t *testing.T, r *rand.Rand, d store.Data) {
	from, to := randomKey(r), randomKey(r)
	var got, want []string
	for e, err := range d.Keys().Scan(from, to) {
		must(t, err)
		got = append(got, fmt.Sprint(string(e.Key), string(e.Value), e.Damaged))
	}
	for _, key := range slices.Sorted(maps.Keys(m.keys)) {
		if string(from) <= key && key < string(to) {
			want = append(want, fmt.Sprint(key, m.keys[key], false))
		}
	}
	value, err := d.Keys().Get(from)
	wantValue, found := m.keys[string(from)]
	equal(t, "key is missing", errors.Is(err, store.ErrNotFound), !found)
	equal(t, "value", string(value), wantValue)

	for _, id := range modelLogs {
		first, wantLast := randomSeq(r), uint64(0)
		for e, err := range d.Log(id).Scan(first) {
			must(t, err)
			got = append(got, fmt.Sprint(id, e.Seq, string(e.Value), e.Damaged))
		}
		for _, seq := range slices.Sorted(maps.Keys(m.logs[id])) {
			wantLast = seq
			if seq >= first {
				want = append(want, fmt.Sprint(id, seq, m.logs[id][seq], false))
			}
		}
		last, err := d.Log(id).Last()
		must(t, err)
		equal(t, "last", last, wantLast)
		record, err := d.Log(id).Get(first)
		wantRecord, found := m.logs[id][first]
		equal(t, "record is missing", errors.Is(err, store.ErrNotFound), !found)
		equal(t, "record", string(record), wantRecord)
	}
	equal(t, "scans match", slices.Equal(got, want), true)
}

func (s suite[Tx]) matchesModel(t *testing.T) {
	f, r := s.fresh(t), rand.New(rand.NewPCG(1, 2))
	m := model{keys: map[string]string{}}.clone()
	for round := range 40 {
		next, keep := m.clone(), r.IntN(4) > 0
		err := f.try(func(d store.Data) error {
			for range 50 {
				must(t, next.change(r, d))
			}
			next.compare(t, r, d)
			if !keep {
				return errRefused
			}
			return nil
		})
		if keep {
			must(t, err)
			m = next
		}
		if round%10 == 9 {
			must(t, f.Close())
			f = s.open(t, f.path)
		}
		f.read(func(d store.Data) error { m.compare(t, r, d); return nil })
	}
	must(t, second(f.Check(t.Context())))
}

func (s suite[Tx]) limits(t *testing.T) {
	s.fresh(t).write(func(d store.Data) error {
		longest := make([]byte, engine.MaxKey)
		must(t, d.Keys().Put(longest, nil))
		must(t, second(d.Keys().Get(longest)))
		wantErr(t, d.Keys().Put(append(longest, 0), nil), store.ErrTooLarge)
		wantErr(t, d.Keys().Put(nil, nil), store.ErrInvalid)
		wantErr(t, d.Log(0).Put(0, nil), store.ErrInvalid)
		wantErr(t, d.Log(1).Put(engine.MaxSeq+1, nil), store.ErrInvalid)
		wantErr(t, d.Log(engine.MaxLog+1).Put(1, nil), store.ErrInvalid)

		// Numbers beyond one log must not reach into the next.
		must(t, d.Log(0).Put(1, nil))
		must(t, d.Log(1).Delete(0, math.MaxUint64))
		wantErr(t, second(d.Log(1).Get(engine.MaxSeq+2)), store.ErrNotFound)
		return second(d.Log(0).Get(1))
	})
}

func (s suite[Tx]) emptiedLog(t *testing.T) {
	f := s.fresh(t)
	f.write(add(1000))
	f.write(func(d store.Data) error {
		for _, keep := range []uint64{500, 0} {
			must(t, d.Log(0).Delete(keep+1, 1000))
			last, err := d.Log(0).Last()
			must(t, err)
			equal(t, "last", last, keep)
			for e, err := range d.Log(0).Scan(keep + 1) {
				t.Fatalf("found deleted record %d, error %v", e.Seq, err)
			}
		}
		return add(2)(d)
	})
	equal(t, "records", f.count(), 2)
}

func (s suite[Tx]) duringScan(t *testing.T) {
	s.fresh(t).write(func(d store.Data) error {
		must(t, add(20)(d))
		var n uint64
		for e, err := range d.Log(0).Scan(1) {
			must(t, err)
			n++
			equal(t, "outer scan", e.Seq, n)
			for inner, err := range d.Log(0).Scan(7) {
				must(t, err)
				equal(t, "inner scan", inner.Seq, 7)
				break
			}
			wantErr(t, d.Log(0).Delete(1, 1), store.ErrInvalid)
		}
		equal(t, "records", n, 20)
		return d.Log(0).Delete(1, 1)
	})
}
