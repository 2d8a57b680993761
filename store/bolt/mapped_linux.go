package bolt

import "syscall"

// releasePages changes no byte, since the map is shared and read-only. A failure
// only leaves the pages where they were.
func releasePages(start uintptr, size int64) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, uintptr(size), syscall.MADV_DONTNEED)
}
