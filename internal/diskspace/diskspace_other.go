//go:build !linux && !darwin && !freebsd && !windows

package diskspace

import (
	"os"
	"syscall"
)

var fullErrnos = []error{syscall.ENOSPC, syscall.EDQUOT}

// Of cannot measure a file system here.
func Of(*os.File) (free, total int64) { return Unknown, Unknown }
