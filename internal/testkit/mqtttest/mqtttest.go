// Package mqtttest runs Mosquitto for tests, on loopback.
package mqtttest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// Start runs a broker at address, with further lines of configuration, until stop is
// called or the test ends. It keeps nothing for the next one.
func Start(t testing.TB, address string, config ...string) (stop func()) {
	t.Helper()
	program := testprog.Path(t, "mosquitto")
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(address)
	file := filepath.Join(t.TempDir(), "mosquitto.conf")
	text := fmt.Appendf(nil, "user %s\nmax_queued_messages 0\nset_tcp_nodelay true\nlistener %s 127.0.0.1\nallow_anonymous true\n%s\n",
		me.Username, port, strings.Join(config, "\n"))
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(program, "-c", file) //nolint:noctx // stop ends it
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(stop)
	wait.Until(t, "mosquitto listens", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		return err == nil && conn.Close() == nil
	})
	return stop
}

// RefuseV5 makes a [Front] stand for a broker that has only MQTT 3.1.1.
func RefuseV5(version byte) bool { return version == 5 }

// Front returns the address of a relay to a broker, which hangs up on each
// CONNECT whose version it is told to refuse.
func Front(t testing.TB, broker string, refuse func(version byte) bool) string {
	t.Helper()
	const versionAt = 8 // in a CONNECT of under 128 bytes
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(near net.Conn) {
		defer near.Close()
		in := bufio.NewReader(near)
		if start, err := in.Peek(versionAt + 1); err != nil || refuse(start[versionAt]) {
			return
		}
		far, err := new(net.Dialer).DialContext(t.Context(), "tcp", broker)
		if err != nil {
			return
		}
		defer far.Close()
		go func() {
			_, _ = io.Copy(far, in)
			if tcp, ok := far.(*net.TCPConn); ok {
				_ = tcp.CloseWrite()
			}
		}()
		_, _ = io.Copy(near, far)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go relay(near)
		}
	}()
	return listener.Addr().String()
}
