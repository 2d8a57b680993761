package rowfile

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/edgepost/edgepost/app/internal/textfile"
	"github.com/edgepost/edgepost/internal/backoff"
)

const (
	// A file below smallFile is read only once. That suits those of /proc and
	// /sys too, which have no true size and are different at each read.
	smallFile = 1 << 20
	// quietTime is how long a file must have been left alone for a last line
	// with no line end to count as whole.
	quietTime = time.Second
)

// Source is a regular file that has been checked, or a pipe, which is checked
// row by row.
type Source struct {
	opts Options
	pipe io.Reader

	file *os.File
	// info is from before the check, and text is the part that was checked.
	info    fs.FileInfo
	text    *io.SectionReader
	longest Row
}

// Open reads a regular file to its end, in memory that does not grow with it.
// If a row cannot be read, it fails with a [*textfile.LineError].
func Open(ctx context.Context, r io.Reader, opts Options) (*Source, error) {
	file, ok := r.(*os.File)
	if !ok {
		return &Source{opts: opts, pipe: r}, nil
	}
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("it is a folder: name one file in it")
	case !info.Mode().IsRegular():
		return &Source{opts: opts, pipe: r}, nil
	}
	s := &Source{opts: opts, file: file, info: info}
	s.text, err = textOf(file, info.Size())
	if err != nil {
		return nil, err
	}
	return s, s.check(ctx)
}

// textOf starts where the file stands, as standard input may be part way through.
func textOf(file *os.File, size int64) (*io.SectionReader, error) {
	start, err := io.ReadAll(io.LimitReader(file, smallFile))
	if err != nil || len(start) < smallFile {
		return io.NewSectionReader(bytes.NewReader(start), 0, int64(len(start))), err
	}
	offset, err := file.Seek(-smallFile, io.SeekCurrent)
	return io.NewSectionReader(file, offset, max(size-offset, smallFile)), err
}

func (s *Source) check(ctx context.Context) error {
	var last Row
	for row, err := range s.Rows() {
		if err != nil {
			return &textfile.LineError{Number: row.Number, Err: err}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		last = row
		if len(row.Text) > len(s.longest.Text) {
			s.longest = row
		}
	}
	if !last.Unended || s.opts.format != formatCSV && closesItself(last.Text) {
		return nil
	}
	// A clock that is wrong must not make the wait longer.
	if !backoff.Sleep(ctx, min(quietTime-time.Since(s.info.ModTime()), quietTime)) {
		return ctx.Err()
	}
	if open, _ := OpenForWriting(s.file); open || s.Grown() {
		return &textfile.LineError{Number: last.Number, Err: errGrowing}
	}
	return nil
}

// closesItself reports whether a line is JSON that is whole with no line end.
func closesItself(line []byte) bool {
	text := bytes.TrimSpace(line)
	rest, closed := afterBrackets(text)
	return text[0] == '{' && closed && len(rest) == 0
}

// Rows reads the source. Of a file, it reads just the part that was checked.
func (s *Source) Rows() Rows {
	if s.pipe != nil {
		return s.opts.rows(s.pipe, false)
	}
	return s.opts.rows(&unshrunk{text: io.NewSectionReader(s.text, 0, s.text.Size()), left: s.text.Size()}, true)
}

// Longest returns a file's longest row. For a pipe it is empty.
func (s *Source) Longest() Row { return s.longest }

// Grown reports whether more has been written to a file than Rows reads.
func (s *Source) Grown() bool {
	if s.file == nil {
		return false
	}
	now, err := s.file.Stat()
	return err == nil && now.Size() > s.info.Size()
}

// unshrunk fails if a file has become shorter since it was checked. Otherwise the
// line at which it was cut would pass for a whole last line.
type unshrunk struct {
	text io.Reader
	left int64
}

func (u *unshrunk) Read(p []byte) (int, error) {
	n, err := u.text.Read(p)
	u.left -= int64(n)
	if errors.Is(err, io.EOF) && u.left > 0 {
		err = errors.New("the file was cut short while it was read")
	}
	return n, err
}
