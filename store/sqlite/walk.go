package sqlite

import (
	"context"
	"database/sql/driver"
	"encoding/binary"
	"math"
	"unicode/utf16"

	"github.com/edgepost/edgepost/store/internal/damage"
)

// The kinds of b-tree page. A table WITHOUT ROWID is stored as an index.
const (
	indexBranch = 0x02
	tableBranch = 0x05
	indexLeaf   = 0x0a
	tableLeaf   = 0x0d
)

// maxDepth is twice what SQLite itself allows a tree.
const maxDepth = 40

// A rawRow is a row as stored.
type rawRow struct {
	id     int64
	hasID  bool
	values []driver.Value
}

// A visitor hears of a tree's rows in order, and of the gaps between them.
type visitor struct {
	row  func(rawRow) error
	lost func(page uint32)
}

// A walker visits all that can be reached in an image, and goes on past damage.
type walker struct {
	*image
	ctx     context.Context
	reached damage.PageSet
}

// take returns the usable part of a page that nothing else has claimed, or nil.
func (w *walker) take(id uint32) []byte {
	p, err := w.page(id)
	if err != nil || !w.reached.Add(uint64(id)) {
		return nil
	}
	return p[:w.usable]
}

// tree walks the page id and those below it.
func (w *walker) tree(id uint32, v visitor, depth int) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	p := w.take(id)
	if p == nil || depth > maxDepth {
		v.lost(id)
		return nil
	}
	return w.node(id, p, v, func(child uint32) error { return w.tree(child, v, depth+1) })
}

// node visits the rows and the children of one page.
func (w *walker) node(id uint32, p []byte, v visitor, child func(uint32) error) error {
	head := p
	if id == 1 {
		head = p[fileHeaderSize:]
	}
	kind, count, pointers := head[0], int(big.Uint16(head[3:])), head[8:]
	branch := kind == indexBranch || kind == tableBranch
	if branch {
		pointers = head[12:]
	}
	if !branch && kind != indexLeaf && kind != tableLeaf || 2*count > len(pointers) {
		v.lost(id)
		return nil
	}
	if !accounted(p, head, count) {
		v.lost(id)
	}
	for i := range count {
		at := int(big.Uint16(pointers[2*i:]))
		if at < len(p)-len(pointers)+2*count || at+4 > len(p) {
			v.lost(id)
			continue
		}
		cell := p[at:]
		if branch {
			if err := child(big.Uint32(cell)); err != nil {
				return err
			}
			cell = cell[4:]
		}
		if kind == tableBranch {
			continue
		}
		if row, ok := w.cell(cell, kind == tableLeaf); !ok {
			v.lost(id)
		} else if err := v.row(row); err != nil {
			return err
		}
	}
	if branch {
		return child(big.Uint32(head[8:]))
	}
	return nil
}

// accounted reports whether the header's start of content is where a cell or a
// free block is. If not, the count of cells has lost some.
func accounted(p, head []byte, count int) bool {
	start, pointers := int(big.Uint16(head[5:])), head[8:]
	if head[0] == indexBranch || head[0] == tableBranch {
		pointers = head[12:]
	}
	lowest := len(p)
	if free := int(big.Uint16(head[1:])); free != 0 {
		lowest = free
	}
	for i := range count {
		lowest = min(lowest, int(big.Uint16(pointers[2*i:])))
	}
	return start == 0 || lowest-start <= int(head[7])
}

// cell reads a row, following its overflow pages.
func (w *walker) cell(b []byte, hasID bool) (row rawRow, ok bool) {
	size, b := varint(b)
	maxLocal := (w.usable-12)*64/255 - 23
	if hasID {
		var id uint64
		id, b = varint(b)
		row, maxLocal = rawRow{id: int64(id), hasID: true}, w.usable-35
	}
	if b == nil || size > math.MaxInt32 {
		return row, false
	}
	total := int(size)
	local, link := total, 0
	if total > maxLocal {
		minLocal := (w.usable-12)*32/255 - 23
		if local, link = minLocal+(total-minLocal)%(w.usable-4), 4; local > maxLocal {
			local = minLocal
		}
	}
	if local+link > len(b) {
		return row, false
	}
	payload, next := b[:local:local], b[local:]
	for len(payload) < total {
		// Not take: a damaged link must not rob the page's true owner.
		id := big.Uint32(next)
		p, err := w.page(id)
		if err != nil || len(payload)/w.usable > int(w.pages) {
			return row, false
		}
		payload, next = append(payload, p[4:4+min(w.usable-4, total-len(payload))]...), p
	}
	row.values, ok = w.decode(payload)
	return row, ok
}

// decode splits a record into its values.
func (w *walker) decode(record []byte) (values []driver.Value, ok bool) {
	size, types := varint(record)
	if types == nil || size > uint64(len(record)) || int(size) < len(record)-len(types) {
		return nil, false
	}
	body := record[size:]
	for types = types[:len(types)-len(body)]; len(types) > 0; {
		var kind uint64
		kind, types = varint(types)
		n := (kind - 12) / 2
		if kind < 12 {
			n = [12]uint64{0, 1, 2, 3, 4, 6, 8, 8}[kind]
		}
		if types == nil || n > uint64(len(body)) || kind == 10 || kind == 11 {
			return nil, false
		}
		values, body = append(values, w.value(kind, body[:n])), body[n:]
	}
	return values, len(body) == 0 && len(values) > 0
}

func (w *walker) value(kind uint64, b []byte) driver.Value {
	switch {
	case kind == 0:
		return nil
	case kind <= 6:
		n := int64(int8(b[0]))
		for _, c := range b[1:] {
			n = n<<8 | int64(c)
		}
		return n
	case kind == 7:
		return math.Float64frombits(big.Uint64(b))
	case kind <= 9:
		return int64(kind - 8)
	case kind%2 == 0:
		return b
	}
	var order binary.ByteOrder
	switch big.Uint32(w.header[56:]) {
	case 2:
		order = binary.LittleEndian
	case 3:
		order = big
	default:
		return string(b)
	}
	units := make([]uint16, len(b)/2)
	for i := range units {
		units[i] = order.Uint16(b[2*i:])
	}
	return string(utf16.Decode(units))
}

// markFree claims the free pages, and reports whether it found them all.
func (w *walker) markFree() bool {
	var n uint32
	for trunk := big.Uint32(w.header[32:]); trunk != 0; n++ {
		p := w.take(trunk)
		if p == nil || big.Uint32(p[4:]) > uint32(len(p)/4-2) {
			return false
		}
		for i := range big.Uint32(p[4:]) {
			if id := big.Uint32(p[8+4*i:]); id <= w.pages {
				w.reached.Add(uint64(id))
			}
			n++
		}
		trunk = big.Uint32(p)
	}
	return w.header[21] != 0 && n == big.Uint32(w.header[36:])
}

// strays visits the rows on pages that no tree has reached.
func (w *walker) strays(visit func(page uint32, row rawRow) error) error {
	for id := uint32(2); id <= w.pages; id++ {
		if err := w.ctx.Err(); err != nil {
			return err
		}
		if w.reached.Has(uint64(id)) {
			continue
		}
		if p := w.take(id); p != nil {
			v := visitor{row: func(row rawRow) error { return visit(id, row) }, lost: func(uint32) {}}
			if err := w.node(id, p, v, func(uint32) error { return nil }); err != nil {
				return err
			}
		}
	}
	return nil
}
