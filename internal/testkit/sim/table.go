package sim

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/internal/engine"
)

// image is all that a disk holds. A copy of it is a snapshot.
type image struct {
	keys, logs table
	rows       table // the application's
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
