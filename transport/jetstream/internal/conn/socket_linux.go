package conn

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// backlog returns how many written bytes the peer's TCP has not acknowledged,
// and whether it has stopped answering. Both are zero where that is not known.
func (s *socket) backlog() (bytes int, unanswered bool) {
	conn, ok := s.Conn.(syscall.Conn)
	if !ok {
		return 0, false
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = raw.Control(func(fd uintptr) { // fails only on a closed socket
		bytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			unanswered = info.Retransmits > 1 || info.Probes > 1
		}
	})
	return bytes, unanswered
}
