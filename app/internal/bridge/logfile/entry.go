package logfile

import (
	"io/fs"
	"time"
)

// A fileID is only a hint: numbers are reused, and on some file systems they change
// at each mount. The zero value gives no hint.
type fileID struct{ Device, Inode uint64 }

func (id fileID) is(other fileID) bool { return id == other && id.Inode != 0 }

// A status is what tells that a file has changed.
type status struct {
	id       fileID
	size     int64
	modified int64
	mode     fs.FileMode
}

// An entry is a file in one state. When the file changes, it gets a new entry.
type entry struct {
	path   string
	status status
	// matched is set if the pattern matches the path.
	matched bool
	// origin is the path under which its name says that it was written. It is empty for
	// a file that is listed only since a track has led to it.
	origin string
	// stamp is what rotation added to the name.
	stamp string
	// A compressed file either has an archive, and then the size of its contents, or is
	// packed, and cannot be read.
	archive *archive
	packed  bool

	// since is when the file was first seen in this state, and made when this entry was.
	since, made time.Time
	// glance is of the file's start, from before anything else was learnt of the file.
	// While it holds, the file has not been truncated since.
	glance *digest
	// err says why the file cannot be opened or read, and refusal why it cannot be understood.
	err, refusal error
	// drained is set once every whole row has been read, and waiting says what is left.
	drained bool
	waiting string
	synced  bool
	// textAt is an offset, behind some NULs, at which there is text.
	textAt int64
}

func (e *entry) rotated() bool { return e.origin != e.path }

// storedSize returns the size that the file system gives.
func (e *entry) storedSize() int64 {
	if e.archive != nil {
		return e.archive.packedSize
	}
	return e.status.size
}

// trailer returns 0 for a file that is no archive.
func (e *entry) trailer() uint64 {
	if e.archive == nil {
		return 0
	}
	return e.archive.trailer
}

func (e *entry) quiet() bool { return e.made.Sub(e.since) >= quietTime }
