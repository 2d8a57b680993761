//go:build linux || darwin || freebsd

package engine

import (
	"os"
	"syscall"
)

var fullErrnos = []error{syscall.ENOSPC, syscall.EDQUOT}

// diskSpace measures the file system that holds f.
func diskSpace(f *os.File) (free, total int64) {
	var s syscall.Statfs_t
	if err := syscall.Fstatfs(int(f.Fd()), &s); err != nil || s.Blocks == 0 {
		return unknownSpace, unknownSpace
	}
	// The fields' types differ between systems, and some are signed.
	bytes := func(blocks float64) int64 { return int64(min(max(blocks, 0)*float64(s.Bsize), unknownSpace)) }
	return bytes(float64(s.Bavail)), bytes(float64(s.Blocks))
}

func inheritOwner(path string, from os.FileInfo) {
	if s, ok := from.Sys().(*syscall.Stat_t); ok {
		_ = os.Chown(path, int(s.Uid), int(s.Gid)) // only root may, and only root needs to
	}
}
