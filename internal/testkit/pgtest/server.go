// Package pgtest runs PostgreSQL and PgBouncer for tests and benchmarks, on loopback
// only. Under root they run as the user nobody, since neither will run as root.
//
// A package's tests share one server: they call [Database], and TestMain calls [Main].
// A test that crashes a server has its own, from [Start]. A benchmark calls [Launch].
package pgtest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// CertificateUser logs in with a client certificate for that name, once a test has made the role.
const CertificateUser = "certified"

// The superuser postgres needs no password, and every other login does.
const loginRules = `host all postgres 127.0.0.1/32 trust
hostssl all ` + CertificateUser + ` 127.0.0.1/32 trust clientcert=verify-ca
host all all 127.0.0.1/32 scram-sha-256
`

// Server is a PostgreSQL server with a data directory of its own.
type Server struct {
	program   *program
	databases atomic.Int64
}

// Launch makes and starts a server. Each setting has the form "fsync=off", and the
// others keep PostgreSQL's defaults. Without PostgreSQL it fails with [ErrNotInstalled].
func Launch(settings ...string) (*Server, error) {
	p, err := newProgram("postgres", "postgresql")
	if err != nil {
		return nil, err
	}
	s := &Server{program: p}
	err = s.create(settings)
	if err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) create(settings []string) error {
	p := s.program
	data := filepath.Join(p.dir, "data")
	initdb := p.command(filepath.Join(filepath.Dir(p.path), "initdb"),
		"-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	host, port, _ := net.SplitHostPort(p.address)
	p.args = []string{"-D", data, "-h", host, "-p", port, "-k", ""}
	for _, setting := range settings {
		p.args = append(p.args, "-c", setting)
	}
	_, err := p.writeFile("data/pg_hba.conf", []byte(loginRules))
	return err
}

// Address returns the server's host and port, which a restart keeps.
func (s *Server) Address() string { return s.program.address }

// URL returns the superuser's way into a database.
func (s *Server) URL(database string) string { return s.program.url(database) }

// NewDatabase makes an empty database, and returns its name. The options, which may be
// empty, are those of CREATE DATABASE.
func (s *Server) NewDatabase(ctx context.Context, options string) (string, error) {
	name := "db" + strconv.FormatInt(s.databases.Add(1), 10)
	return name, execute(ctx, s.URL("postgres"), "CREATE DATABASE "+name+" TEMPLATE template0 "+options)
}

// Crash ends the server with no checkpoint. What it has not written to its log is lost.
func (s *Server) Crash() { s.program.stop(syscall.SIGQUIT) }

// Restart starts a server that has crashed, and returns once it takes queries.
func (s *Server) Restart() error { return s.program.start() }

// ServeTLS restarts the server with a certificate, which is also the authority for those
// of clients.
func (s *Server) ServeTLS(certFile, keyFile string) error {
	for setting, file := range map[string]string{"ssl_cert_file": certFile, "ssl_ca_file": certFile, "ssl_key_file": keyFile} {
		pem, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		path, err := s.program.writeFile(setting, pem)
		if err != nil {
			return err
		}
		s.program.args = append(s.program.args, "-c", setting+"="+path, "-c", "ssl=on")
	}
	s.program.stop(syscall.SIGINT)
	return s.Restart()
}

// Close ends the server, and removes its files.
func (s *Server) Close() { s.program.remove() }

func execute(ctx context.Context, url, sql string) error {
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).Close()
}
