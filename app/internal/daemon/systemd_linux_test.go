package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/storefile"
	"github.com/edgepost/edgepost/internal/testkit/disktest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

const ready, fed, stopping = "READY=1", "WATCHDOG=1", "STOPPING=1"

// supervisor stands where systemd would. Its socket is read all the time, since
// a sender blocks on a full one.
type supervisor struct {
	t     *testing.T
	addr  *net.UnixAddr
	heard chan string
}

// supervise takes an empty watchdog for none.
func supervise(t *testing.T, watchdogUsec string) *supervisor {
	t.Helper()
	s := &supervisor{t: t, heard: make(chan string, 1<<16)}
	// The test's own name would make the path too long for a socket.
	dir, err := os.MkdirTemp("", "notify") //nolint:usetesting
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	s.addr = &net.UnixAddr{Net: "unixgram", Name: filepath.Join(dir, "socket")}
	conn, err := net.ListenUnixgram(s.addr.Net, s.addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buf := make([]byte, 256); ; {
			n, err := conn.Read(buf)
			if err != nil {
				return
			}
			s.heard <- string(buf[:n])
		}
	}()
	t.Setenv("NOTIFY_SOCKET", s.addr.Name)
	t.Setenv("WATCHDOG_USEC", watchdogUsec)
	t.Setenv("WATCHDOG_PID", fmt.Sprint(os.Getpid()))
	return s
}

// await returns what came before state.
func (s *supervisor) await(state string) (before []string) {
	s.t.Helper()
	for ctx := wait.Context(s.t); ; {
		select {
		case got := <-s.heard:
			if got == state {
				return before
			}
			before = append(before, got)
		case <-ctx.Done():
			s.t.Fatalf("%s never came", state)
		}
	}
}

// sofar returns all that has been sent and not awaited.
func (s *supervisor) sofar() string {
	s.t.Helper()
	conn, err := net.DialUnix(s.addr.Net, nil, s.addr)
	if err != nil {
		s.t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write([]byte("mark")); err != nil {
		s.t.Fatal(err)
	}
	return strings.Join(s.await("mark"), " ")
}

func (s *supervisor) awaitFeeding() {
	s.t.Helper()
	s.sofar()
	for range 10 {
		s.await(fed)
	}
}

// settingsIn returns those of a node in dir, with more as pairs of a variable
// and its value.
func settingsIn(t *testing.T, dir string, more ...string) *settings.Settings {
	t.Helper()
	env := map[string]string{"DATA": dir, "LISTEN": "127.0.0.1:0"}
	for i := 0; i < len(more); i += 2 {
		env[more[i]] = more[i+1]
	}
	s, err := settings.Load(nil, func(name string) string { return env[strings.TrimPrefix(name, "EDGEPOST_")] })
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// start returns at READY, with a client that has not waited for anything else.
func (s *supervisor) start(role Role, set *settings.Settings) (node *client.Client, stop func()) {
	s.t.Helper()
	path := storefile.Path(set)
	stop = wait.Run(s.t, func(ctx context.Context) error { return Run(ctx, set, role, slog.New(slog.DiscardHandler)) })
	s.await(ready)
	addr, err := storefile.Address(path)
	if err != nil || addr == "" {
		s.t.Fatalf("ready with the address %q: %v", addr, err)
	}
	if node, err = client.New(client.Options{Addr: addr}); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(node.Close)
	return node, stop
}

// muteServer takes connections and never answers.
func muteServer(t *testing.T) (addr string) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l.Addr().String()
}

func onBothEngines(t *testing.T, test func(t *testing.T, engine string)) {
	for _, engine := range []string{storefile.SQLite, storefile.Bolt} {
		t.Run(engine, func(t *testing.T) { test(t, engine) })
	}
}

func TestANodeWithItsLinkDownIsReadyAndFeedsTheWatchdogWithoutWriting(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine string) {
		s, dir := supervise(t, "50000"), t.TempDir()
		node, stop := s.start(Node(), settingsIn(t, dir, "ENGINE", engine, "HUB", "nats://"+muteServer(t)))
		if _, err := node.Publish(t.Context(), outbox.Message{Subject: "a"}, ""); err != nil {
			t.Fatal(err)
		}
		if status, err := node.Status(t.Context()); err != nil || status.Link.State != "down" {
			t.Fatalf("the link is %+v: %v", status.Link, err)
		}
		// A probe that wrote would never let the files rest, while the start's own
		// writes end.
		wait.Until(t, "the files rest", func() bool {
			before := lastWrites(t, dir)
			s.awaitFeeding()
			return maps.Equal(before, lastWrites(t, dir))
		})
		stop()
		s.await(stopping)
	})
}

func lastWrites(t *testing.T, dir string) map[string]int64 {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	times := map[string]int64{}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			t.Fatal(err)
		}
		times[entry.Name()] = info.ModTime().UnixNano()
	}
	return times
}

func TestAHubWithNoWatchdogSaysOnlyReadyAndStopping(t *testing.T) {
	s := supervise(t, "")
	hub, stop := s.start(Hub(), settingsIn(t, t.TempDir(), "NATS_LISTEN", "127.0.0.1:0"))
	if _, err := hub.Status(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := s.sofar(); got != "" {
		t.Errorf("while running it said %q", got)
	}
	stop()
	if got := s.sofar(); got != stopping {
		t.Errorf("at the end it said %q", got)
	}
}

func TestANodeThatCannotListenIsNeverReady(t *testing.T) {
	s := supervise(t, "50000")
	set := settingsIn(t, t.TempDir(), "HUB", "none", "LISTEN", muteServer(t))
	if err := Run(wait.Context(t), set, Node(), slog.New(slog.DiscardHandler)); err == nil {
		t.Fatal("it ran on a port that is taken")
	}
	if got := s.sofar(); got != "" {
		t.Errorf("it said %q", got)
	}
}

func TestANodeOnAFullDiskFeedsTheWatchdog(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine string) {
		s, dir := supervise(t, "50000"), disktest.Small(t, 64<<20)
		node, _ := s.start(Node(), settingsIn(t, dir, "ENGINE", engine, "HUB", "none"))
		disktest.Fill(t, dir)
		wait.Until(t, "the node is full", func() bool {
			_, err := node.Publish(t.Context(), outbox.Message{Subject: "a", Data: make([]byte, 512<<10)}, "")
			return errors.Is(err, store.ErrFull)
		})
		s.awaitFeeding()
	})
}

func TestTheWatchdogIsFedOnlyAfterAProbeThatFindsLife(t *testing.T) {
	s := supervise(t, "")
	var log strings.Builder
	manager := &systemd{log: slog.New(slog.NewTextHandler(&log, nil))}
	asked, answers := make(chan struct{}, 1), make(chan error)
	stop := wait.Run(t, func(ctx context.Context) error {
		manager.feedWatchdog(ctx, time.Millisecond, func(ctx context.Context) error {
			asked <- struct{}{}
			select {
			case err := <-answers:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		return nil
	})
	<-asked
	if got := s.sofar(); got != "" {
		t.Errorf("while the probe hung it said %q", got)
	}
	for _, c := range []struct {
		answer error
		want   string
	}{{nil, fed}, {store.ErrCorrupt, ""}, {store.ErrCorrupt, ""}, {nil, fed}, {fmt.Errorf("disk %w", store.ErrFull), fed}} {
		answers <- c.answer
		<-asked
		if got := s.sofar(); got != c.want {
			t.Errorf("after %v it said %q, want %q", c.answer, got, c.want)
		}
	}
	stop()
	if strings.Count(log.String(), "\n") != 2 {
		t.Errorf("want a line for the failure and one for its end, got:\n%s", &log)
	}
}
