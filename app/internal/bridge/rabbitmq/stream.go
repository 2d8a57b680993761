package rabbitmq

import (
	"bufio"
	"net"
	"sync"
	"time"
)

// gatherSize is how many bytes of a round go in one write.
const gatherSize = 32 << 10

// A steadyStream leaves it to the client's reader alone to end a connection.
//
// The client would renew its read deadline on the goroutine that sends heartbeats. Under
// an alarm that one is stuck in a write, and a living broker would pass for a dead one.
// And after a failed write the client would close the channels for notices on another
// goroutine, while its reader may be sending on them.
type steadyStream struct {
	conn net.Conn
	gate *gate

	mu sync.Mutex
	// gathered is made at the first call of gather, and is empty unless gathering.
	gathered  *bufio.Writer
	gathering bool
}

func (s *steadyStream) Read(p []byte) (int, error) {
	s.gate.pass()
	_ = s.conn.SetReadDeadline(time.Now().Add(heartbeat * 3 / 2)) // The read fails as well.
	return s.conn.Read(p)
}

// Write hides a failure, which the next read meets too, after the broker's last words.
func (s *steadyStream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathering {
		_, _ = s.gathered.Write(p)
	} else {
		_, _ = s.conn.Write(p)
	}
	return len(p), nil
}

// gather joins the writes that publish makes, which must wait for no answer. The client
// makes one for each message, and that costs both ends a system call.
func (s *steadyStream) gather(publish func()) {
	s.mu.Lock()
	if s.gathered == nil {
		s.gathered = bufio.NewWriterSize(s.conn, gatherSize)
	}
	s.gathering = true
	s.mu.Unlock()

	publish()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.gathering = false
	_ = s.gathered.Flush()
}

func (s *steadyStream) Close() error { return s.conn.Close() }
