package pgtest

import (
	"fmt"
	"net"
)

// The backends take turns, so that whatever relies on a session shows.
const bouncerSettings = `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = trust
auth_file = %s
pool_mode = transaction
server_round_robin = 1
min_pool_size = 2
`

// Bouncer is a PgBouncer in transaction mode, in front of all of a server's databases.
type Bouncer struct{ program *program }

// LaunchBouncer starts a [Bouncer]. Without PgBouncer it fails with [ErrNotInstalled].
func (s *Server) LaunchBouncer() (*Bouncer, error) {
	p, err := newProgram("pgbouncer", "pgbouncer")
	if err != nil {
		return nil, err
	}
	b := &Bouncer{program: p}
	err = b.start(s.Address())
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Bouncer) start(server string) error {
	users, err := b.program.writeFile("users", []byte(`"postgres" ""`+"\n"))
	if err != nil {
		return err
	}
	_, serverPort, _ := net.SplitHostPort(server)
	_, port, _ := net.SplitHostPort(b.program.address)
	settings, err := b.program.writeFile("pgbouncer.ini", fmt.Appendf(nil, bouncerSettings, serverPort, port, users))
	if err != nil {
		return err
	}
	b.program.args = []string{settings}
	return b.program.start()
}

// URL returns the superuser's way into a database.
func (b *Bouncer) URL(database string) string { return b.program.url(database) }

// Close ends the bouncer, and removes its files.
func (b *Bouncer) Close() { b.program.remove() }
