package rabbittest

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// MaxMessageSize is the largest body that the shared server takes.
const MaxMessageSize = 4 << 20

// shared is the server of a package's tests. It starts at its first use.
var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// Main runs a package's tests, and then ends the server that they have shared.
func Main(m *testing.M) {
	defer closeShared()
	m.Run()
}

func closeShared() {
	if shared.server != nil {
		shared.server.Close()
	}
}

// Shared returns the server of a package's tests. A test that stops it or raises an alarm
// must not be parallel, and must put it right before it ends.
func Shared(t testing.TB) *Server {
	t.Helper()
	shared.once.Do(func() {
		shared.server, shared.err = Launch(fmt.Sprintf("{max_message_size, %d}", MaxMessageSize))
	})
	checkLaunch(t, shared.err)
	return shared.server
}

// Start returns a server of the test's own, which ends with it.
func Start(t testing.TB) *Server {
	t.Helper()
	server, err := Launch()
	checkLaunch(t, err)
	t.Cleanup(server.Close)
	return server
}

func checkLaunch(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) {
		testprog.Missing(t, err.Error())
	}
	check(t, err)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Host is one test's virtual host. Its methods fail the test on an error.
type Host struct {
	// URL logs in as [User].
	Name, URL string
	Server    *Server

	t testing.TB
}

// VirtualHost returns an empty virtual host on the shared server.
func VirtualHost(t testing.TB) *Host {
	t.Helper()
	s := Shared(t)
	name, err := s.NewVirtualHost()
	check(t, err)
	return &Host{Name: name, URL: s.URL(name), Server: s, t: t}
}

// NewUser makes a user who has [Password] and may do nothing yet, and returns the name,
// and the URL that logs in to the host with it.
func (h *Host) NewUser() (name, url string) {
	h.t.Helper()
	name = h.Server.newName("user")
	check(h.t, h.Server.do(`ok = rabbit_auth_backend_internal:add_user(<<%q>>, <<%q>>, <<"test">>)`, name, Password))
	return name, strings.Replace(h.URL, User, name, 1)
}

// Permit sets a user's permissions, each a regular expression for names. "^$" allows none.
func (h *Host) Permit(user, configure, write, read string) {
	h.t.Helper()
	check(h.t, h.Server.permit(user, h.Name, configure, write, read))
}

// Connections counts those that the server has open to the host.
func (h *Host) Connections() int {
	h.t.Helper()
	value, err := h.Server.Eval("length(" + h.connections() + ")")
	check(h.t, err)
	n, err := strconv.Atoi(value)
	check(h.t, err)
	return n
}

// Disconnect closes every connection to the host, as an operator would.
func (h *Host) Disconnect() {
	h.t.Helper()
	check(h.t, h.Server.do(`[catch rabbit_networking:close_connection(C, "closed by the test") || C <- %s]`, h.connections()))
}

// connections is an expression for the processes of the host's connections.
func (h *Host) connections() string {
	return fmt.Sprintf(`[P || P <- rabbit_networking:local_connections(), (catch rabbit_reader:info(P, [vhost])) == [{vhost, <<%q>>}]]`, h.Name)
}
