//go:build unix

package httpapi

import (
	"errors"
	"net"
	"runtime"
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

// bornPrivate sets a socket's mode before it is bound, so that there is no
// moment in which a loose umask lets others connect. Only Linux gives an
// unbound socket a mode.
func bornPrivate(_, _ string, conn syscall.RawConn) error {
	if runtime.GOOS != "linux" && runtime.GOOS != "android" {
		return nil
	}
	var chmod error
	err := conn.Control(func(fd uintptr) { chmod = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmod)
}
