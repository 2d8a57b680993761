// Package natstest runs real NATS servers for tests, on loopback. It knows
// nothing of the link, so that tests can check the link against it.
package natstest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// patience is how long anything may take on a busy machine.
const patience = 30 * time.Second

// Options set a server up. The zero value is an open one with JetStream.
type Options struct {
	// Config is the text of a NATS configuration file.
	Config string
	// Adjust has the last word on the server's options, at each start.
	Adjust func(*server.Options)
	// Client is what the test's own connection needs, such as credentials.
	Client []nats.Option
}

// Server is a NATS server that keeps its port and its folder through
// restarts. Its methods fail the test if they cannot do their job.
type Server struct {
	t       testing.TB
	opts    Options
	dir     string
	address netip.AddrPort
	running *server.Server
	conn    *nats.Conn
}

// Start runs a server until the test ends.
func Start(t testing.TB, opts Options) *Server {
	t.Helper()
	s := &Server{t: t, opts: opts, dir: filepath.Join(t.TempDir(), "nats"), address: netip.MustParseAddrPort(testprog.Address(t))}
	t.Cleanup(s.Stop)
	s.Restart()
	return s
}

// URL is where clients connect. It stays the same while the server is stopped.
func (s *Server) URL() string { return "nats://" + s.address.String() }

// NATS returns the server that is running, or nil.
func (s *Server) NATS() *server.Server { return s.running }

// Stop shuts the server down, if it is running.
func (s *Server) Stop() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Restart stops the server if it is running, and starts it again.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	// A process that is being forked holds a copy of every socket for a moment.
	deadline := time.Now().Add(patience)
	for !s.start() {
		if time.Now().After(deadline) {
			s.t.Fatalf("the NATS server did not start on %v", s.address)
		}
	}
}

func (s *Server) start() bool {
	s.t.Helper()
	opts := &server.Options{}
	if s.opts.Config != "" {
		s.check(opts.ProcessConfigString(s.opts.Config))
	}
	opts.Host, opts.Port = s.address.Addr().String(), int(s.address.Port())
	opts.JetStream, opts.StoreDir = true, s.dir
	opts.NoLog, opts.NoSigs = true, true
	if opts.JetStreamMaxStore <= 0 {
		// Streams reserve their limits, which a small disk would not cover.
		opts.JetStreamMaxStore = 1 << 40
	}
	if s.opts.Adjust != nil {
		s.opts.Adjust(opts)
	}
	srv, err := server.NewServer(opts)
	s.check(err)
	srv.Start()
	if !srv.ReadyForConnections(patience / 6) {
		srv.Shutdown()
		return false
	}
	s.running = srv
	return true
}

// Snapshot copies the server's folder for Restore. A running server is
// stopped for that and started again, which breaks its connections.
func (s *Server) Snapshot() string {
	s.t.Helper()
	snapshot := filepath.Join(s.t.TempDir(), "snapshot")
	s.whileStopped(func() error { return os.CopyFS(snapshot, os.DirFS(s.dir)) })
	return snapshot
}

// Restore puts a snapshot back, so that the server loses all that it has
// acknowledged since. A running server is stopped and started again.
func (s *Server) Restore(snapshot string) {
	s.t.Helper()
	s.whileStopped(func() error {
		return errors.Join(os.RemoveAll(s.dir), os.CopyFS(s.dir, os.DirFS(snapshot)))
	})
}

func (s *Server) whileStopped(f func() error) {
	s.t.Helper()
	wasRunning := s.running != nil
	s.Stop()
	s.check(f())
	if wasRunning {
		s.Restart()
	}
}

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("test NATS server: %v", err)
	}
}

// StartInstalled runs the system's nats-server, which is often years old.
func StartInstalled(t testing.TB) (url string) {
	t.Helper()
	program, dir := testprog.Path(t, "nats-server"), t.TempDir()
	cmd := exec.CommandContext(t.Context(), program, "-a", "127.0.0.1", "-p", "-1", "-js", "-sd", dir, "--ports_file_dir", dir)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // reports the kill
	var ports struct{ Nats []string }
	wait.Until(t, "the server listens", func() bool {
		text, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("nats-server_%d.ports", cmd.Process.Pid)))
		return err == nil && json.Unmarshal(text, &ports) == nil
	})
	return ports.Nats[0]
}
