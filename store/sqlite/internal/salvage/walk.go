package salvage

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/store/internal/damage"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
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

// A visitor hears of a tree's rows in order, and of the gaps between them.
type visitor struct {
	row  func(rawRow) error
	lost func(page uint32)
}

// A walker visits all that can be reached in an image, and goes on past damage.
type walker struct {
	image   *image
	ctx     context.Context
	reached damage.PageSet // pages that a tree or the free list has claimed
}

// take returns the usable part of a page that nothing else has claimed, or nil.
func (w *walker) take(id uint32) []byte {
	p := w.image.page(id)
	if p == nil || !w.reached.Add(uint64(id)) {
		return nil
	}
	return p[:w.image.usable]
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
	if !accounted(p, head, pointers[:2*count]) {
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
		if row, ok := w.image.cell(cell, kind == tableLeaf); !ok {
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
func accounted(p, head, pointers []byte) bool {
	start, firstFree := int(big.Uint16(head[5:])), int(big.Uint16(head[1:]))
	lowest := cmp.Or(firstFree, len(p))
	for pointer := range slices.Chunk(pointers, 2) {
		lowest = min(lowest, int(big.Uint16(pointer)))
	}
	return start == 0 || lowest-start <= int(head[7])
}

// claimFree claims the free pages, and reports whether it found them all.
func (w *walker) claimFree() bool {
	var n uint32
	for trunk := big.Uint32(w.image.header[32:]); trunk != 0; n++ {
		p := w.take(trunk)
		if p == nil || big.Uint32(p[4:]) > uint32(len(p)/4-2) {
			return false
		}
		for i := range big.Uint32(p[4:]) {
			if id := big.Uint32(p[8+4*i:]); id <= w.image.pages {
				w.reached.Add(uint64(id))
			}
			n++
		}
		trunk = big.Uint32(p)
	}
	return w.image.header[21] != 0 && n == big.Uint32(w.image.header[36:])
}

// strays visits the rows on pages that no tree has reached.
func (w *walker) strays(visit func(page uint32, row rawRow) error) error {
	for id := uint32(2); id <= w.image.pages; id++ {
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

// describe names a row of the table in a finding, or returns none for nil.
func describe(table string, r *rawRow, none string) string {
	switch {
	case r == nil:
		return none
	case table == "edgepost_log":
		log, seq := dbfile.SplitRowID(r.id)
		return fmt.Sprintf("record %d of log %d", seq, log)
	case r.hasID:
		return fmt.Sprint("row ", r.id)
	}
	if key, _ := r.ends(); key != nil {
		return fmt.Sprintf("key %.80q", key)
	}
	return fmt.Sprintf("key %.80v", r.values[0])
}
