//go:build !linux && !darwin && !freebsd && !windows

package engine

import (
	"os"
	"syscall"
)

var fullErrnos = []error{syscall.ENOSPC, syscall.EDQUOT}

func diskSpace(*os.File) (free, total int64) { return unknownSpace, unknownSpace }

func inheritOwner(string, os.FileInfo) {}
