package logfile

import (
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
)

// maxStreams covers the places at which one visit reads: the file's start, its first
// text and the position, and one to spare.
const maxStreams = 4

// An archive is a rotated file that gzip has compressed. It is read as the file that it
// holds, so a track finds it by its contents, as it does a copy.
type archive struct {
	packedSize int64
	// trailer has the checksum and the size of the contents. An archive never changes, so
	// this is enough to know it again without unpacking it.
	trailer uint64
	// checked is set once it has been unpacked to its end, and flaw says what that found.
	checked bool
	flaw    error
	// unpacker is kept between the visits that read it.
	unpacker *unpacker
}

// archiveAt returns nil if the file cannot be read, or is not gzip.
func archiveAt(path string, size int64) *archive {
	file, err := os.OpenFile(path, openFlags, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	var trailer [8]byte
	if _, err := gzip.NewReader(file); err != nil {
		return nil
	}
	if _, err := file.ReadAt(trailer[:], size-int64(len(trailer))); err != nil {
		return nil
	}
	return &archive{packedSize: size, trailer: binary.LittleEndian.Uint64(trailer[:])}
}

func (a *archive) size() int64 { return int64(a.trailer >> 32) }

// check says why the archive does not hold what its trailer says.
func (a *archive) check(file *os.File) error {
	if a.checked {
		return a.flaw
	}
	a.checked = true
	var size int64
	text, err := gzip.NewReader(io.NewSectionReader(file, 0, a.packedSize))
	if err == nil {
		size, err = io.Copy(io.Discard, text)
	}
	if err != nil {
		a.flaw = cannotUnpack(err)
	} else if size != a.size() {
		a.flaw = errors.New("it holds several gzip files, or 4 GiB or more: unpack it")
	}
	return a.flaw
}

// cannotUnpack does not wrap its cause, since an early end is no sign of a rotation here.
func cannotUnpack(err error) error {
	return fmt.Errorf("it cannot be unpacked: %s", cause(err).Error())
}

// An unpacker reads an archive's contents at any offset. Since gzip reads only forwards,
// it keeps a stream at each of the latest places.
type unpacker struct {
	// file is set anew each time that the archive is opened.
	file *os.File
	// streams end with the one that was used last.
	streams []*stream
}

// A stream unpacks a file from its start, and keeps the latest bytes.
type stream struct {
	owner *unpacker
	// taken counts the compressed bytes.
	taken int64
	text  *gzip.Reader
	kept  window
}

// ReadAt fills all of data, or fails.
func (u *unpacker) ReadAt(data []byte, offset int64) (int, error) {
	s, nearest := &stream{owner: u}, int64(math.MinInt64)
	for _, other := range u.streams {
		if at := other.kept.offset; at <= offset && at > nearest {
			s, nearest = other, at
		}
	}
	u.streams = slices.DeleteFunc(u.streams, func(other *stream) bool { return other == s })
	// The tail before a position is often read next.
	if err := s.keep(max(offset-maxTail, s.kept.offset), offset+int64(len(data))); err != nil {
		return 0, cannotUnpack(err)
	}
	u.streams = append(u.streams[max(len(u.streams)+1-maxStreams, 0):], s)
	return copy(data, s.kept.from(cursor{Offset: offset})), nil
}

// Read gives gzip the compressed bytes.
func (s *stream) Read(data []byte) (int, error) {
	n, err := s.owner.file.ReadAt(data, s.taken)
	s.taken += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

// keep drops the bytes before from, and unpacks those up to to.
func (s *stream) keep(from, to int64) (err error) {
	if s.text == nil {
		if s.text, err = gzip.NewReader(s); err != nil {
			return err
		}
	}
	end := s.kept.offset + int64(len(s.kept.data))
	if _, err := io.CopyN(io.Discard, s.text, max(from-end, 0)); err != nil {
		return err
	}
	left := s.kept.from(cursor{Offset: min(from, end)})
	s.kept = window{offset: from, data: append(left, make([]byte, max(to-from-int64(len(left)), 0))...)}
	_, err = io.ReadFull(s.text, s.kept.data[len(left):])
	return err
}
