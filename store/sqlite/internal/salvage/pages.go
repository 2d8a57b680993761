package salvage

import (
	"cmp"
	"database/sql/driver"
	"encoding/binary"
	"io"
	"maps"
	"math"
	"math/bits"
	"unicode/utf16"

	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// The format is described at https://www.sqlite.org/fileformat2.html.
const (
	defaultPageSize = 4096
	fileHeaderSize  = 100
	walHeaderSize   = 32
	frameHeaderSize = 24
)

var big = binary.BigEndian

// An image is a database file with the commits in its WAL laid over it.
type image struct {
	file, wal io.ReaderAt
	frames    map[uint32]int64 // where in the WAL a page's latest version is
	pageSize  int
	usable    int // bytes of a page that hold data
	pages     uint32
	header    []byte // of the file; zeros if it is destroyed
}

func validPageSize(n int) bool {
	return n >= dbfile.MinPageSize && n <= 1<<16 && bits.OnesCount(uint(n)) == 1
}

// readImage never fails: it guesses what damage hides. Wal may be nil.
func readImage(file io.ReaderAt, size int64, wal io.ReaderAt) *image {
	m := &image{file: file, wal: wal, pageSize: defaultPageSize, header: make([]byte, fileHeaderSize)}
	_, _ = file.ReadAt(m.header, 0)
	if n := int(m.header[16])<<8 | int(m.header[17])<<16; validPageSize(n) {
		m.pageSize = n
	}
	if wal != nil {
		m.readWAL()
	}
	// Nothing can be read beyond the file and the WAL, whatever they claim.
	held := uint32((size + int64(m.pageSize) - 1) / int64(m.pageSize))
	m.pages = cmp.Or(m.pages, held)
	if first := m.page(1); first != nil {
		m.header = first[:fileHeaderSize]
	}
	if string(m.header[21:24]) != "\x40\x20\x20" { // the same in every database
		m.header = make([]byte, fileHeaderSize)
	}
	m.usable = m.pageSize - int(m.header[20])
	return m
}

// readWAL finds the frames of all whole commits.
func (m *image) readWAL() {
	head := make([]byte, walHeaderSize)
	if _, err := m.wal.ReadAt(head, 0); err != nil || big.Uint32(head)&^1 != 0x377f0682 {
		return
	}
	var order binary.ByteOrder = binary.LittleEndian
	if head[3]&1 == 1 {
		order = big
	}
	var s0, s1 uint32
	add := func(b []byte) {
		for ; len(b) > 0; b = b[8:] {
			s0 += order.Uint32(b) + s1
			s1 += order.Uint32(b[4:]) + s0
		}
	}
	matches := func(sum []byte) bool { return s0 == big.Uint32(sum) && s1 == big.Uint32(sum[4:]) }
	pageSize := int(big.Uint32(head[8:]))
	add(head[:24])
	if !matches(head[24:]) || !validPageSize(pageSize) {
		return
	}
	m.pageSize, m.frames = pageSize, map[uint32]int64{}
	pending, frame := map[uint32]int64{}, make([]byte, frameHeaderSize+pageSize)
	for at := int64(walHeaderSize); ; at += int64(len(frame)) {
		if _, err := m.wal.ReadAt(frame, at); err != nil || string(frame[8:16]) != string(head[16:24]) {
			return
		}
		add(frame[:8])
		add(frame[frameHeaderSize:])
		if !matches(frame[16:]) {
			return
		}
		pending[big.Uint32(frame)] = at + frameHeaderSize
		if pages := big.Uint32(frame[4:]); pages != 0 {
			maps.Copy(m.frames, pending)
			clear(pending)
			m.pages = pages
		}
	}
}

// page returns nil if the page is not in the file, or cannot be read.
func (m *image) page(id uint32) []byte {
	if id == 0 || id > m.pages {
		return nil
	}
	from, at := m.file, int64(id-1)*int64(m.pageSize)
	if frame, ok := m.frames[id]; ok {
		from, at = m.wal, frame
	}
	p := make([]byte, m.pageSize)
	if _, err := from.ReadAt(p, at); err != nil {
		return nil
	}
	return p
}

// A rawRow is a row as stored.
type rawRow struct {
	id     int64
	hasID  bool
	values []driver.Value
}

// ends returns the first and last values of a row of edgepost's, if they are bytes.
func (r rawRow) ends() (key, stored []byte) {
	key, _ = r.values[0].([]byte)
	stored, _ = r.values[len(r.values)-1].([]byte)
	return key, stored
}

// cell reads a row, following its overflow pages.
func (m *image) cell(b []byte, hasID bool) (row rawRow, ok bool) {
	size, b := varint(b)
	maxLocal := (m.usable-12)*64/255 - 23
	if hasID {
		var id uint64
		id, b = varint(b)
		row, maxLocal = rawRow{id: int64(id), hasID: true}, m.usable-35
	}
	if b == nil || size > math.MaxInt32 {
		return row, false
	}
	total := int(size)
	local, link := total, 0
	if total > maxLocal {
		minLocal := (m.usable-12)*32/255 - 23
		if local, link = minLocal+(total-minLocal)%(m.usable-4), 4; local > maxLocal {
			local = minLocal
		}
	}
	if local+link > len(b) {
		return row, false
	}
	payload, next := b[:local:local], b[local:]
	for len(payload) < total {
		// The page is not claimed: a damaged link must not rob its true owner.
		p := m.page(big.Uint32(next))
		if p == nil || len(payload)/m.usable > int(m.pages) {
			return row, false
		}
		payload, next = append(payload, p[4:4+min(m.usable-4, total-len(payload))]...), p
	}
	row.values, ok = m.decode(payload)
	return row, ok
}

// decode splits a record into its values.
func (m *image) decode(record []byte) (values []driver.Value, ok bool) {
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
		values, body = append(values, m.value(kind, body[:n])), body[n:]
	}
	return values, len(body) == 0 && len(values) > 0
}

func (m *image) value(kind uint64, b []byte) driver.Value {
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
	switch big.Uint32(m.header[56:]) {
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

// varint returns SQLite's variable-length integer, and the rest of b, which
// is nil if b ends first.
func varint(b []byte) (v uint64, rest []byte) {
	for i, c := range b {
		if i == 8 {
			return v<<8 | uint64(c), b[9:]
		}
		v = v<<7 | uint64(c&0x7f)
		if c < 0x80 {
			return v, b[i+1:]
		}
	}
	return 0, nil
}
