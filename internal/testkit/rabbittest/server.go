// Package rabbittest runs RabbitMQ for tests and benchmarks, on loopback only.
//
// A boot takes seconds, so a package's tests share one server: they call [VirtualHost],
// and TestMain calls [Main]. A benchmark calls [Launch].
//
// The server is Debian's, or the one on the PATH. EDGEPOST_TEST_RABBITMQ names another
// directory that holds rabbitmq-server, such as the bin of a conda environment.
package rabbittest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// ErrNotInstalled is wrapped by an error that says what to install.
var ErrNotInstalled = errors.New("rabbitmq-server is not installed")

// User and Password may do everything, in every virtual host.
const (
	User     = "tester"
	Password = "rabbit-s3cret"
)

// These are Erlang terms, because reading the newer format takes a second of each boot.
// The limits are such that a busy machine raises no alarm of its own.
const configuration = `[{rabbit, [
  {tcp_listeners, [{"127.0.0.1", %s}]},
  {default_user, <<"` + User + `">>}, {default_pass, <<"` + Password + `">>},
  {vm_memory_high_watermark, ` + memoryLimit + `}, {disk_free_limit, ` + diskLimit + `},
  {log, [{file, [{level, warning}]}]}%s
]}].
`

// Server is a RabbitMQ node with a data directory of its own.
type Server struct {
	script, dir string
	// A restart keeps the addresses: of AMQP, of epmd, and of Erlang's distribution.
	address, epmdAddress, distAddress string
	claims                            []io.Closer
	epmd, sweeper                     *exec.Cmd

	mu sync.Mutex
	// node is nil while the server is down. It reads expressions, and writes answers.
	node        *exec.Cmd
	expressions io.WriteCloser
	answers     *bufio.Reader
	names       int
}

// Launch makes and starts a server. Each setting is a term for the application rabbit,
// such as "{max_message_size, 65536}". Without RabbitMQ it fails with [ErrNotInstalled].
func Launch(settings ...string) (*Server, error) {
	script, err := find()
	if err != nil {
		return nil, err
	}
	s := &Server{script: script}
	err = s.create(settings)
	if err == nil {
		err = s.startSweeper()
	}
	if err == nil {
		err = s.startEPMD()
	}
	if err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// find prefers Debian's own script to the one on its PATH, which runs the system's service.
func find() (script string, err error) {
	candidates := []string{"/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server"}
	if dir := os.Getenv("EDGEPOST_TEST_RABBITMQ"); dir != "" {
		return exec.LookPath(filepath.Join(dir, "rabbitmq-server"))
	}
	for _, candidate := range candidates {
		if script, err := exec.LookPath(candidate); err == nil {
			return script, nil
		}
	}
	return "", fmt.Errorf("%w: apt-get install rabbitmq-server", ErrNotInstalled)
}

func (s *Server) create(settings []string) (err error) {
	for _, address := range []*string{&s.address, &s.epmdAddress, &s.distAddress} {
		reserved, claim, err := testprog.Reserve()
		if err != nil {
			return err
		}
		*address, s.claims = reserved, append(s.claims, claim)
	}
	s.dir, err = os.MkdirTemp("", "rabbittest")
	if err != nil {
		return err
	}
	more := strings.Join(append([]string{""}, settings...), ",\n  ")
	return os.WriteFile(filepath.Join(s.dir, "rabbitmq.config"), fmt.Appendf(nil, configuration, port(s.address), more), 0o600)
}

func port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

// Address returns the host and port of AMQP.
func (s *Server) Address() string { return s.address }

// URL returns the way into a virtual host as [User]. The host "/" is there from the start.
func (s *Server) URL(virtualHost string) string {
	return "amqp://" + User + ":" + Password + "@" + s.address + "/" + strings.ReplaceAll(virtualHost, "/", "%2F")
}

// Close ends the server, and removes its files.
func (s *Server) Close() {
	s.killNode()
	kill(s.epmd)
	for _, claim := range s.claims {
		claim.Close()
	}
	os.RemoveAll(s.dir)
	kill(s.sweeper)
}
