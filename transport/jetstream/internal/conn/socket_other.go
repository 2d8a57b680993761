//go:build !linux

package conn

// backlog knows nothing: only Linux is asked what a socket has yet to deliver.
func (s *socket) backlog() (bytes int, unanswered bool) { return 0, false }
