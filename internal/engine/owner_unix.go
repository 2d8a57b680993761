//go:build linux || darwin || freebsd

package engine

import (
	"os"
	"syscall"
)

func inheritOwner(path string, from os.FileInfo) {
	if s, ok := from.Sys().(*syscall.Stat_t); ok {
		_ = os.Chown(path, int(s.Uid), int(s.Gid)) // only root may, and only root needs to
	}
}
