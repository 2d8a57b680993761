package engine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// sizeIfSame returns the size of the file at path, if it can show cheaply that
// this is the file of info. It asks for no times: once they have been read, Linux
// 6.13 and later stamp the next write exactly, and its sync must then write the
// inode too. That would slow every commit by up to a third.
func sizeIfSame(path string, info fs.FileInfo) (size int64, same bool) {
	const wanted = unix.STATX_INO | unix.STATX_SIZE
	var now unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, wanted, &now); err != nil || now.Mask&wanted != wanted {
		return 0, false
	}
	pinned := info.Sys().(*syscall.Stat_t)
	device := uint64(pinned.Dev) //nolint:unconvert // it has 32 bits on some processors
	return int64(now.Size), now.Ino == pinned.Ino && unix.Mkdev(now.Dev_major, now.Dev_minor) == device
}

// pathEvents is an inotify queue. The kernel adds an event before the call that
// causes it returns, so an empty queue proves that there was none.
type pathEvents struct{ fd int }

func openPathEvents() (*pathEvents, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &pathEvents{fd}, nil
}

// add does not open the file, so it cannot disturb SQLite's locks. A file that is
// removed or renamed over loses a link, which counts as a change of attributes.
func (e *pathEvents) add(path string) error {
	_, err := unix.InotifyAddWatch(e.fd, path, unix.IN_ATTRIB|unix.IN_MOVE_SELF)
	for dir := filepath.Dir(path); err == nil && dir != "/"; dir = filepath.Dir(dir) {
		_, err = unix.InotifyAddWatch(e.fd, dir, unix.IN_MOVE_SELF)
	}
	return err
}

// drain reports whether there may have been an event. Those that it has no room
// for are left to the next call.
func (e *pathEvents) drain() bool {
	var events [512]byte
	_, err := unix.Read(e.fd, events[:])
	return !errors.Is(err, unix.EAGAIN)
}

func (e *pathEvents) close() { _ = unix.Close(e.fd) }

// allocate claims n bytes of disk for f without writing them. The file system
// needs a little room for its own metadata, so allocate tries smaller sizes too.
func allocate(f *os.File, offset, n int64) (err error) {
	for ; n > 0; n -= 64 << 10 {
		if err = syscall.Fallocate(int(f.Fd()), 0, offset, n); err != syscall.ENOSPC && err != syscall.EINTR {
			break
		}
	}
	return err
}
