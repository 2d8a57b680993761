//go:build unix

package httpapi

import (
	"errors"
	"net"
	"syscall"
)

// descriptorLimit returns how many files the process may have open, or 0.
func descriptorLimit() uint64 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 0
	}
	return uint64(limit.Cur) //nolint:unconvert // it is signed on FreeBSD
}

// readable reports whether a read would return at once, with bytes or without.
func readable(fd uintptr) bool {
	var first [1]byte
	_, _, err := syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK)
	return !errors.Is(err, syscall.EAGAIN)
}

// awaitBytes waits until c is readable, and reads nothing. It reports false if
// it could not, and leaves it to the next read to say why.
func awaitBytes(c net.Conn) bool {
	raw, err := c.(syscall.Conn).SyscallConn()
	return err == nil && raw.Read(readable) == nil
}

// hasBytes reports whether c is readable.
func hasBytes(c net.Conn) (has bool) {
	raw, err := c.(syscall.Conn).SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { has = readable(fd) }) // a closed one has none
	}
	return has
}
