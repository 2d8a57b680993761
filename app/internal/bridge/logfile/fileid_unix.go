//go:build unix

package logfile

import (
	"io/fs"
	"os"
	"syscall"
)

// openFlags keep a FIFO that has taken a file's place from blocking the open.
const openFlags = os.O_RDONLY | syscall.O_NONBLOCK

func idOf(info fs.FileInfo) fileID {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return fileID{}
	}
	return fileID{Device: uint64(stat.Dev), Inode: stat.Ino} //nolint:unconvert // Dev is narrower on some systems
}
