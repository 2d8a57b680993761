package enrol

import (
	"bufio"
	"io"
	"time"

	"github.com/edgepost/edgepost/internal/wake"
)

// A stream of the server stores all that has queued up before it delivers or
// answers anything. A node with thousands of messages on their way would leave each
// route one batch for every so many, and keep other nodes' alarms waiting. So the
// gate lets a client's messages through in strides, one for each answer to it.
const (
	strideMessages, strideBytes = 512, 512 << 10
	// strideWait ends the wait for an answer, since not every publish gets one.
	strideWait = 250 * time.Millisecond
)

// strider paces one client's publishes.
type strider struct {
	answered        chan struct{}
	messages, bytes int
}

func newStrider() *strider { return &strider{answered: make(chan struct{}, 1)} }

// watch returns a writer for the server's answers, which passes them on to client.
func (s *strider) watch(client io.Writer) io.Writer { return watchedWriter{client, s.answered} }

type watchedWriter struct {
	w     io.Writer
	wrote chan struct{}
}

func (w watchedWriter) Write(b []byte) (int, error) {
	wake.Up(w.wrote)
	return w.w.Write(b)
}

// step counts a publish that went to w. At the end of a stride, it waits until the
// server has answered since the stride before.
func (s *strider) step(w *bufio.Writer, p payload) error {
	if len(p.reply) == 0 {
		return nil
	}
	s.messages, s.bytes = s.messages+1, s.bytes+p.total
	if s.messages < strideMessages && s.bytes < strideBytes {
		return nil
	}
	s.messages, s.bytes = 0, 0
	if err := w.Flush(); err != nil {
		return err
	}
	select {
	case <-s.answered:
	case <-time.After(strideWait):
	}
	return nil
}
