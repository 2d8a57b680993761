package salvage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
)

const (
	headerSize  = 16 // of a page, an element and a bucket alike
	branchPage  = 0x01
	leafPage    = 0x02
	freePage    = 0x10
	bucketFlag  = 0x01
	boltMagic   = 0xED0CDAED
	boltVersion = 2
	noFreelist  = ^uint64(0)
)

var native = binary.NativeEndian

// A snapshot is a bbolt file as of one commit.
type snapshot struct {
	file     io.ReaderAt
	size     int64
	pageSize int64
	root     uint64
	freelist uint64
	pages    uint64 // in use, which is more than a truncated file holds
	txID     uint64
}

// readSnapshot finds the latest commit, and counts the intact meta pages.
func readSnapshot(file io.ReaderAt, size int64) (latest snapshot, metas int) {
	// The second meta page is one page in, and only a meta page tells how far
	// that is.
	for at := int64(0); at <= 1<<24 && metas < 2; at = max(2*at, 1024) {
		var page [headerSize + 64]byte
		if _, err := file.ReadAt(page[:], at); err != nil {
			continue
		}
		m, sum := page[headerSize:], fnv.New64a()
		sum.Write(m[:56])
		s := snapshot{
			file: file, size: size, pageSize: int64(native.Uint32(m[8:])),
			root: native.Uint64(m[16:]), freelist: native.Uint64(m[32:]), pages: native.Uint64(m[40:]), txID: native.Uint64(m[48:]),
		}
		if native.Uint32(m) != boltMagic || native.Uint32(m[4:]) != boltVersion || native.Uint64(m[56:]) != sum.Sum64() || at != 0 && at != s.pageSize {
			continue
		}
		metas++
		if metas == 1 || s.txID > latest.txID {
			latest = s
		}
	}
	return latest, metas
}

// held returns the number of pages in use that the file holds.
func (s *snapshot) held() uint64 { return min(s.pages, uint64(s.size/s.pageSize)) }

// A page includes its overflow pages.
type page []byte

func (p page) kind() uint16 { return native.Uint16(p[8:]) }
func (p page) count() int   { return int(native.Uint16(p[10:])) }

func (s *snapshot) page(id uint64) (page, error) {
	if id < 2 || id >= s.held() {
		return nil, errors.New("is not in the file")
	}
	p := make(page, s.pageSize)
	if _, err := s.file.ReadAt(p, int64(id)*s.pageSize); err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	overflow := uint64(native.Uint32(p[12:]))
	if native.Uint64(p) != id || overflow >= s.held()-id || int64(overflow)*s.pageSize > 1<<31-1-s.pageSize {
		return nil, errors.New("has a damaged header")
	}
	if overflow > 0 {
		p = append(p, make(page, int64(overflow)*s.pageSize)...)
		if _, err := s.file.ReadAt(p[s.pageSize:], int64(id+1)*s.pageSize); err != nil {
			return nil, fmt.Errorf("cannot be read: %w", err)
		}
	}
	return p, nil
}

// An element of a branch has a child, and an element of a leaf has a value.
type element struct {
	key, value []byte
	child      uint64
	bucket     bool
}

// elements returns the readable elements, and whether that is all of them.
// bbolt writes them back to back, which is the only check that there is.
func (p page) elements() (elements []element, whole bool) {
	if p.kind() != leafPage && p.kind() != branchPage {
		return nil, false
	}
	whole = p.count() > 0 || p.kind() == leafPage && (len(p) < 2*headerSize || native.Uint64(p[headerSize:]) == 0)
	next := uint64(headerSize * (1 + p.count()))
	for i := range min(p.count(), len(p)/headerSize-1) {
		var e element
		at := headerSize * (1 + i)
		field := func(n int) uint64 { return uint64(native.Uint32(p[at+4*n:])) }
		flags, pos, keySize, valueSize := field(0), field(1), field(2), field(3)
		if p.kind() == branchPage {
			flags, pos, keySize, valueSize, e.child = 0, field(0), field(1), 0, native.Uint64(p[at+8:])
		}
		start := uint64(at) + pos
		end := start + keySize + valueSize
		whole = whole && start == next
		next = end
		if keySize == 0 || end > uint64(len(p)) || flags > bucketFlag {
			whole = false
			continue
		}
		e.key, e.value, e.bucket = p[start:start+keySize], p[start+keySize:end], flags == bucketFlag
		elements = append(elements, e)
	}
	return elements, whole && len(elements) == p.count()
}

// freeIDs reads the list of free pages.
func (p page) freeIDs() (ids []byte, ok bool) {
	ids, n := p[headerSize:], uint64(p.count())
	if n == 0xffff {
		ids, n = ids[8:], native.Uint64(ids)
	}
	if p.kind() != freePage || n > uint64(len(ids)/8) {
		return nil, false
	}
	return ids[:n*8], true
}

// IsFreshCopy reports whether bbolt wrote the file as a copy of another, and nothing
// was committed to it since. Only then do both meta pages name the same list of free
// pages, which each commit moves.
func IsFreshCopy(file io.ReaderAt, pageSize int64) bool {
	first, _ := readSnapshot(io.NewSectionReader(file, 0, pageSize), pageSize)
	second, _ := readSnapshot(io.NewSectionReader(file, pageSize, pageSize), pageSize)
	return first.txID == second.txID+1 && first.freelist == second.freelist && first.freelist < first.pages
}
