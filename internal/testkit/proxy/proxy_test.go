package proxy_test

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/proxy"
)

// start returns a proxy to a server that echoes, and counts what each of its
// connections brought.
func start(t *testing.T) (*proxy.Proxy, <-chan int64) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	got := make(chan int64, 8)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				n, _ := io.Copy(conn, conn)
				got <- n
			}()
		}
	}()
	return proxy.Start(t, listener.Addr().String()), got
}

func dial(t *testing.T, p *proxy.Proxy) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.URL(), "nats://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func echo(conn net.Conn, n int, patience time.Duration) error {
	_, err := conn.Write(make([]byte, n))
	if err = errors.Join(err, conn.SetDeadline(time.Now().Add(patience))); err == nil {
		_, err = io.ReadFull(conn, make([]byte, n))
	}
	return err
}

func TestACutComesAfterExactlySoManyBytes(t *testing.T) {
	p, got := start(t)
	p.CutAfter(7)
	if err := echo(dial(t, p), 100, time.Minute); err == nil {
		t.Error("all came back")
	}
	if n := <-got; n != 7 {
		t.Errorf("the server got %d bytes", n)
	}
	if err := echo(dial(t, p), 100, time.Minute); err != nil {
		t.Errorf("the next connection: %v", err)
	}
}

func TestACutOnTheWayDownComesAfterThatByte(t *testing.T) {
	p, _ := start(t)
	p.CutDownAfter(7)
	conn := dial(t, p)
	if _, err := conn.Write(make([]byte, 100)); err != nil {
		t.Fatal(err)
	}
	if got, _ := io.ReadAll(conn); len(got) != 7 {
		t.Errorf("the client got %d bytes", len(got))
	}
}

func TestABlackHoleStaysSilentForItsConnections(t *testing.T) {
	p, _ := start(t)
	conn := dial(t, p)
	if err := echo(conn, 1, time.Minute); err != nil {
		t.Fatal(err)
	}
	p.Blackhole()
	p.Accept()
	if err := echo(conn, 1, 200*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want silence", err)
	}
	if err := echo(dial(t, p), 1, time.Minute); err != nil {
		t.Errorf("a new connection: %v", err)
	}
}

func TestDelayAndRateAddUp(t *testing.T) {
	p, _ := start(t)
	p.Delay(100 * time.Millisecond)
	p.Rate(10_000)
	began := time.Now()
	if err := echo(dial(t, p), 3000, time.Minute); err != nil || time.Since(began) < 480*time.Millisecond {
		t.Errorf("it took %v: %v", time.Since(began), err)
	}
}

func TestADelayedConnectCostsARoundTrip(t *testing.T) {
	p, _ := start(t)
	p.Delay(100 * time.Millisecond)
	p.DelayConnects()
	began := time.Now()
	if err := echo(dial(t, p), 1, time.Minute); err != nil || time.Since(began) < 400*time.Millisecond {
		t.Errorf("it took %v: %v", time.Since(began), err)
	}
}

func TestACutLosesWhatIsOnItsWay(t *testing.T) {
	p, got := start(t)
	conn := dial(t, p)
	if err := echo(conn, 1, time.Minute); err != nil {
		t.Fatal(err)
	}
	p.Delay(time.Hour)
	if err := echo(conn, 100, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want silence", err)
	}
	p.Cut()
	if n := <-got; n != 1 || p.Bytes() != 2 {
		t.Errorf("the server got %d bytes, and %d were counted", n, p.Bytes())
	}
}
