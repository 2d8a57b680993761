//go:build !linux

package bolt

func releasePages(uintptr, int64) {}
