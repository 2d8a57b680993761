package kafka

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestAReadLastsWhileBytesComeAndEndsWithSilence(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := &patientConn{conn: near}
		defer conn.Close()
		go func() {
			for range 5 {
				time.Sleep(9 * time.Second)
				_, _ = far.Write([]byte{1})
			}
		}()
		start := time.Now()
		_ = conn.SetReadDeadline(start.Add(10 * time.Second))
		n, err := io.ReadFull(conn, make([]byte, 6))
		if took := time.Since(start); n != 5 || !errors.Is(err, os.ErrDeadlineExceeded) || took != 55*time.Second {
			t.Errorf("%d bytes came in %v: %v", n, took, err)
		}
	})
}
