package sim

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

var (
	errIO    = fmt.Errorf("simulated: %w", syscall.EIO)
	errEnded = fmt.Errorf("%w: the transaction has ended, or is another store's", store.ErrInvalid)
)

// tx is a transaction of a memDB, and its [engine.Raw].
type tx struct {
	image
	db        *memDB
	data      engine.Data
	listeners engine.Listeners
	ended     bool
	// failIn counts down to an access that fails, if it is positive.
	failIn int
}

// note adds name to the end of the application's rows.
func (t *tx) note(name string) { t.rows.put(recordKey(0, uint64(len(t.rows.cells))), []byte(name)) }

func (m *image) notes() (names []string) {
	for _, c := range m.rows.cells {
		names = append(names, string(c.value))
	}
	return names
}

func (t *tx) access() error {
	if t.ended {
		return errEnded
	}
	t.failIn--
	if t.failIn == 0 {
		return errIO
	}
	return nil
}

func (t *tx) write(change func()) error {
	err := t.access()
	if err == nil {
		change()
	}
	return err
}

func (t *tx) scan(cells []*cell, yield func(*cell) bool) error {
	err := t.access()
	for i := 0; err == nil && i < len(cells) && yield(cells[i]); i++ {
		err = t.access()
	}
	return err
}

func (t *tx) GetKey(key []byte) ([]byte, bool, error) {
	value, found := t.keys.get(string(key))
	return value, found, t.access()
}

func (t *tx) PutKey(key, stored []byte) error {
	return t.write(func() { t.keys.put(string(key), stored) })
}

func (t *tx) DeleteKey(key []byte) error {
	return t.write(func() { t.keys.replace(string(key), string(key)+"\x00") })
}

func (t *tx) ScanKeys(from, to []byte, yield func(key, stored []byte) bool) error {
	return t.scan(t.keys.between(string(from), string(to)), func(c *cell) bool { return yield([]byte(c.key), c.value) })
}

func (t *tx) GetRecord(log uint16, seq uint64) ([]byte, bool, error) {
	value, found := t.logs.get(recordKey(log, seq))
	return value, found, t.access()
}

func (t *tx) PutRecord(log uint16, seq uint64, stored []byte) error {
	return t.write(func() { t.logs.put(recordKey(log, seq), stored) })
}

func (t *tx) LastRecord(log uint16) (last uint64, err error) {
	if cells := t.log(log, 1); len(cells) > 0 {
		last = cells[len(cells)-1].seq()
	}
	return last, t.access()
}

func (t *tx) DeleteRecords(log uint16, first, last uint64) error {
	return t.write(func() { t.logs.replace(recordKey(log, first), recordKey(log, last+1)) })
}

func (t *tx) ScanRecords(log uint16, first uint64, yield func(seq uint64, stored []byte) bool) error {
	return t.scan(t.log(log, first), func(c *cell) bool { return yield(c.seq(), c.value) })
}

func (t *tx) Notify(ch chan<- struct{}) { t.listeners.Add(ch) }

// image is all that a disk holds. A copy of it is a snapshot.
type image struct {
	keys, logs table
	rows       table // the application's
	// model is what a shadow was told, so it commits, rolls back and is restored with the rest.
	model *model
}

// table is a sorted map that is copied at a transaction's first write to it.
type table struct {
	cells []*cell
	owned bool
}

type cell struct {
	key   string
	value []byte
}

func (m image) frozen() image {
	m.keys.owned, m.logs.owned, m.rows.owned = false, false, false
	return m
}

func (t *table) find(key string) (int, bool) {
	return slices.BinarySearchFunc(t.cells, key, func(c *cell, key string) int { return strings.Compare(c.key, key) })
}

func (t *table) get(key string) ([]byte, bool) {
	if i, found := t.find(key); found {
		return t.cells[i].value, true
	}
	return nil, false
}

func (t *table) between(from, to string) []*cell {
	i, _ := t.find(from)
	j, _ := t.find(to)
	return t.cells[i:max(i, j)]
}

// replace puts cells in place of those from from up to, and not including, to.
func (t *table) replace(from, to string, cells ...*cell) {
	if !t.owned {
		t.cells, t.owned = append(make([]*cell, 0, len(t.cells)+4), t.cells...), true
	}
	i, _ := t.find(from)
	j, _ := t.find(to)
	t.cells = slices.Replace(t.cells, i, j, cells...)
}

func (t *table) put(key string, value []byte) { t.replace(key, key+"\x00", &cell{key, value}) }

func recordKey(log uint16, seq uint64) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(log)<<49+seq))
}

func (c *cell) seq() uint64 { return binary.BigEndian.Uint64([]byte(c.key)) & engine.MaxSeq }

func (m *image) log(log uint16, first uint64) []*cell {
	return m.logs.between(recordKey(log, first), recordKey(log, engine.MaxSeq+1))
}
