package logfile

import (
	"bytes"
	"cmp"
	"errors"
	"hash/crc64"
	"io"
	"os"
)

const (
	// headSize is how much of a file's first rows its position has a digest of.
	headSize = 1 << 10
	// A position keeps up to maxTail bytes, and fewer where many files share tailBudget.
	minTail, maxTail, tailBudget = 256, 4 << 10, 2 << 20
	// chunkSize is how much is read at a time.
	chunkSize = 256 << 10
)

// A digest stands for a run of bytes.
type digest struct {
	Size int
	Sum  uint64
}

func digestOf(data []byte) digest {
	return digest{Size: len(data), Sum: crc64.Checksum(data, crc64.MakeTable(crc64.ECMA))}
}

// starts reports whether data starts with the bytes that d stands for.
func (d digest) starts(data []byte) bool { return len(data) >= d.Size && digestOf(data[:d.Size]) == d }

// errChanged means that a path no longer has the file that was listed.
var errChanged = errors.New("the file has just been rotated")

// A content is an open file. It keeps its first error, and reads nothing from then on.
type content struct {
	file *os.File
	// unpacker and trailer are set for an archive.
	unpacker *unpacker
	trailer  uint64
	size     int64
	err      error
}

// open returns the entry's file, having taken or checked the glance at it.
func open(e *entry) *content {
	c := &content{err: e.err}
	if c.err != nil {
		return c
	}
	c.file, c.err = os.OpenFile(e.path, openFlags, 0)
	if errors.Is(c.err, os.ErrNotExist) {
		c.err = errChanged
	}
	if c.err != nil {
		return c
	}
	info, err := c.file.Stat()
	switch {
	case err != nil:
		c.err = err
	case idOf(info) != e.status.id, info.Size() < e.storedSize():
		c.err = errChanged
	case e.archive != nil:
		c.unpacker, c.trailer, c.size = cmp.Or(e.archive.unpacker, &unpacker{}), e.trailer(), e.status.size
		c.unpacker.file = c.file
		c.checkGlance(e)
	default:
		c.size = info.Size()
		c.checkGlance(e)
	}
	return c
}

func (c *content) checkGlance(e *entry) {
	start := c.read(0, min(e.status.size, headSize))
	switch {
	case c.err != nil:
	case e.glance == nil:
		e.glance = new(digestOf(bytes.TrimRight(start, "\x00")))
	case !e.glance.starts(start):
		c.err = errChanged
	}
}

// close notes in the entry why the file cannot be read, and reports whether it has changed instead.
func (c *content) close(e *entry) (changed bool) {
	if c.file != nil {
		_ = c.file.Close() // it was only read
	}
	if errors.Is(c.err, errChanged) {
		return true
	}
	e.err = cause(c.err)
	return false
}

// read returns the bytes between two offsets, or as many as there are.
func (c *content) read(from, to int64) []byte {
	if to = min(to, c.size); c.err != nil || to <= from {
		return nil
	}
	data := make([]byte, to-from)
	var text io.ReaderAt = c.file
	if c.unpacker != nil {
		text = c.unpacker
	}
	if _, c.err = text.ReadAt(data, from); errors.Is(c.err, io.EOF) {
		c.err = errChanged
	}
	if c.err != nil {
		return nil
	}
	return data
}

// firstText returns the offset of the first byte that is not NUL, or else to.
func (c *content) firstText(from, to int64) int64 {
	for size := int64(headSize); from < to && c.err == nil; from, size = from+size, chunkSize {
		data := c.read(from, min(from+size, to))
		if bytes.Count(data, []byte{0}) < len(data) {
			return from + int64(len(data)-len(bytes.TrimLeft(data, "\x00")))
		}
	}
	return to
}

func (p *position) tailStart() int64 { return p.At.Offset - int64(len(p.Tail)) }

func (c *content) hasHead(p *position) bool {
	return p.Head.starts(c.read(p.Start, p.Start+int64(p.Head.Size)))
}

// holds reports whether the file has what was read up to p.
func (c *content) holds(p *position) bool {
	// The position of an ignored archive has no tail, so only the trailer can tell.
	if p.Trailer != 0 && (p.Trailer == c.trailer || len(p.Tail) == 0) {
		return p.Trailer == c.trailer
	}
	return c.size >= p.At.Offset && c.hasHead(p) && bytes.Equal(c.read(p.tailStart(), p.At.Offset), p.Tail)
}

// isPartOf reports whether the file is a start of what was read up to p, as far as p can tell.
func (c *content) isPartOf(p *position) bool {
	return c.size > p.Start && c.size < p.At.Offset && (p.tailStart() <= p.Start || c.hasHead(p)) &&
		bytes.HasPrefix(p.Tail, c.read(p.tailStart(), c.size))
}

// isCopyOf reports whether the file is a whole or unfinished copy of another.
func (c *content) isCopyOf(other *content) bool {
	same := func(from, to int64) bool { return bytes.Equal(c.read(from, to), other.read(from, to)) }
	return c.size <= other.size && same(0, min(c.size, maxTail)) && same(max(c.size-maxTail, 0), c.size)
}

// headEnd returns where the digest of the file's start ends once enough has been read.
// It goes beyond the header, which many files share.
func (p *position) headEnd() int64 {
	if p.Layout == nil {
		return p.Start + headSize
	}
	return max(p.Start, p.Layout.Body.Offset) + headSize
}

// moveTo sets the cursor. head has the bytes from p.Start, and tail those before the cursor.
func (p *position) moveTo(at cursor, head, tail []byte) {
	p.At, p.Tail, p.Glance = at, bytes.Clone(tail), digest{}
	p.Head = digestOf(head[:min(int64(len(head)), max(at.Offset-p.Start, 0))])
}

// jump moves p to a cursor that was not reached by reading rows.
func (c *content) jump(p *position, at cursor, tailSize int64) {
	p.moveTo(at, c.read(p.Start, p.headEnd()), c.read(max(at.Offset-tailSize, 0), at.Offset))
	p.Seen = at.Offset
}

// lastLineEnd returns the cursor behind the last whole line before an offset.
func (c *content) lastLineEnd(lines splitter, from cursor, to int64) cursor {
	for w := (window{offset: from.Offset}); w.offset < to && c.err == nil; w.offset += chunkSize {
		w.data = c.read(w.offset, min(w.offset+chunkSize, to))
		for at := 0; ; {
			end := lines.indexEnd(w.data[at:])
			if end < 0 {
				break
			}
			at += end
			isCR := bytes.HasPrefix(w.data[at:], lines.cr)
			if isCR || !from.AfterCR || from.Offset != w.offset+int64(at) {
				from.Lines++
			}
			at += lines.unit
			from.Offset, from.AfterCR = w.offset+int64(at), isCR
		}
	}
	return from
}
