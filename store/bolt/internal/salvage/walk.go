package salvage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
	"github.com/edgepost/edgepost/store/internal/damage"
)

// maxDepth is far beyond any tree that bbolt builds, nested buckets included.
const maxDepth = 1000

// A bucketPath names a bucket from the top level down. It is empty for the
// list of top-level buckets.
type bucketPath []string

func (p bucketPath) is(name string) bool { return len(p) == 1 && p[0] == name }

// log returns the number of the log that the bucket holds.
func (p bucketPath) log() (id uint16, ok bool) {
	if len(p) != 1 || !strings.HasPrefix(p[0], dbfile.LogPrefix) {
		return 0, false
	}
	n, err := strconv.ParseUint(p[0][len(dbfile.LogPrefix):], 10, 15)
	return uint16(n), err == nil
}

func (p bucketPath) String() string {
	switch id, isLog := p.log(); {
	case isLog:
		return fmt.Sprint("log ", id)
	case len(p) == 0:
		return "the list of buckets"
	case p.is(dbfile.KeysBucket):
		return "keys"
	}
	return fmt.Sprintf("bucket %.80q", strings.Join(p, "/"))
}

// A span is the keys that a page may hold: from low, up to high. Nil is open.
type span struct{ low, high []byte }

func (s span) describe(p bucketPath) string {
	_, isLog := p.log()
	name := func(key []byte, open string) string {
		if seq, err := dbfile.ParseSeq(key); isLog && err == nil {
			return fmt.Sprint("record ", seq)
		} else if key == nil {
			return open
		}
		return fmt.Sprintf("%.80q", key)
	}
	return fmt.Sprintf("from %s up to %s", name(s.low, "the start"), name(s.high, "the end"))
}

// A walker visits all that can be reached in a snapshot, and goes on past
// damage.
type walker struct {
	snap  snapshot
	ctx   context.Context
	found *damage.Findings
	// quick skips the leaves of big buckets, which is nearly all of the file.
	quick bool
	// visit is called with each value and each bucket.
	visit func(in bucketPath, e element) error

	reached damage.PageSet // pages that a tree or the free list has claimed
	listed  bool           // reached includes every free page
}

func (w *walker) walk() error {
	w.reached = damage.NewPageSet(w.snap.held())
	if w.snap.held() < w.snap.pages {
		w.found.Fault("file", "it is cut short, with %d of its %d pages left", w.snap.held(), w.snap.pages)
	}
	if _, err := w.tree(nil, w.snap.root, span{}, 0); err != nil {
		return err
	}
	if w.snap.freelist != noFreelist {
		w.listed = w.claimFree()
		if !w.listed {
			w.found.Fault("file", "the list of free pages is damaged")
		}
	}
	return nil
}

// take reads a page that nothing else has claimed.
func (w *walker) take(id uint64) (page, error) {
	p, err := w.snap.page(id)
	if err != nil {
		return nil, err
	}
	for i := range uint64(int64(len(p)) / w.snap.pageSize) {
		if !w.reached.Add(id + i) {
			return nil, errors.New("is used twice")
		}
	}
	return p, nil
}

func (w *walker) claimFree() bool {
	p, err := w.take(w.snap.freelist)
	if err != nil {
		return false
	}
	ids, ok := p.freeIDs()
	for b := range slices.Chunk(ids, 8) {
		id := native.Uint64(b)
		if id < 2 || id >= w.snap.pages || id < w.snap.held() && !w.reached.Add(id) {
			ok = false
		}
	}
	return ok
}

// tree walks the page id and those below it, and reports whether it is a leaf.
func (w *walker) tree(in bucketPath, id uint64, keys span, depth int) (leaf bool, err error) {
	if err := w.ctx.Err(); err != nil {
		return false, err
	}
	p, err := w.take(id)
	if err != nil {
		w.found.Fault(in.String(), "page %d %v; it held what was %s", id, err, keys.describe(in))
		return false, nil
	}
	return p.kind() == leafPage, w.node(in, p, keys, depth)
}

func (w *walker) node(in bucketPath, p page, keys span, depth int) error {
	elements, whole := p.elements()
	if !whole || !ordered(elements, keys) || depth > maxDepth {
		w.found.Fault(in.String(), "page %d is damaged; it held what was %s", native.Uint64(p), keys.describe(in))
	}
	if depth > maxDepth {
		return nil
	}
	if p.kind() == leafPage {
		return w.leaf(in, elements, depth)
	}
	leaves := false // every child is a leaf if one is
	for i, e := range elements {
		if leaves && w.quick && len(in) > 0 && e.child >= 2 && e.child < w.snap.held() && w.reached.Add(e.child) {
			continue
		}
		child := span{e.key, keys.high}
		if i+1 < len(elements) {
			child.high = elements[i+1].key
		}
		var err error
		if leaves, err = w.tree(in, e.child, child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func ordered(elements []element, keys span) bool {
	for i, e := range elements {
		if i > 0 && bytes.Compare(elements[i-1].key, e.key) >= 0 ||
			bytes.Compare(e.key, keys.low) < 0 || keys.high != nil && bytes.Compare(e.key, keys.high) >= 0 {
			return false
		}
	}
	return true
}

func (w *walker) leaf(in bucketPath, elements []element, depth int) error {
	for _, e := range elements {
		// A small bucket has no page: its one leaf follows its header.
		inline := e.bucket && len(e.value) >= 2*headerSize && native.Uint64(e.value) == 0
		if !e.bucket && len(in) == 0 || e.bucket && !inline && len(e.value) != headerSize ||
			inline && page(e.value[headerSize:]).kind() != leafPage {
			w.found.Fault(in.String(), "the header of bucket %.80q is damaged", e.key)
			continue
		}
		err := w.visit(in, e)
		if err == nil && e.bucket {
			inner := append(slices.Clip(in), string(e.key))
			if inline {
				err = w.node(inner, e.value[headerSize:], span{}, depth+1)
			} else {
				_, err = w.tree(inner, native.Uint64(e.value), span{}, depth+1)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// strays visits the leaves that damage above them has cut off. Without the
// list of free pages it visits none: they could not be told from pages that
// hold what was deleted, or never committed.
func (w *walker) strays(visit func(id uint64, elements []element) error) error {
	for id := uint64(2); w.listed && id < w.snap.held(); id++ {
		if err := w.ctx.Err(); err != nil {
			return err
		}
		if w.reached.Has(id) {
			continue
		}
		if p, err := w.take(id); err == nil && p.kind() == leafPage {
			elements, _ := p.elements()
			if err := visit(id, elements); err != nil {
				return err
			}
		}
	}
	return nil
}
