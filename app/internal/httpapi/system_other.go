//go:build !unix

package httpapi

import (
	"net"
	"syscall"
)

// descriptorLimit returns 0, since the system sets none.
func descriptorLimit() uint64 { return 0 }

// awaitBytes and hasBytes report false, since only Unix lets a read look ahead.
func awaitBytes(net.Conn) bool { return false }
func hasBytes(net.Conn) bool   { return false }

// bornPrivate does nothing, because only Linux gives an unbound socket a mode.
func bornPrivate(_, _ string, _ syscall.RawConn) error { return nil }
