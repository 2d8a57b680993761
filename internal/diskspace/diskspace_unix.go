//go:build linux || darwin || freebsd

package diskspace

import (
	"os"
	"syscall"
)

var fullErrnos = []error{syscall.ENOSPC, syscall.EDQUOT}

// Of measures the file system that holds f.
func Of(f *os.File) (free, total int64) {
	var s syscall.Statfs_t
	if err := syscall.Fstatfs(int(f.Fd()), &s); err != nil || s.Blocks == 0 {
		return Unknown, Unknown
	}
	// The fields' types differ between systems, and some are signed.
	bytes := func(blocks float64) int64 { return int64(min(max(blocks, 0)*float64(s.Bsize), Unknown)) }
	return bytes(float64(s.Bavail)), bytes(float64(s.Blocks))
}
