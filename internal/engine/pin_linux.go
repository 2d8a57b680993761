package engine

import (
	"io/fs"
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
