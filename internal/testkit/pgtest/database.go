package pgtest

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// quick spares a test the disk. A crash of the server alone still loses only what it would otherwise.
var quick = []string{"fsync=off", "full_page_writes=off", "shared_buffers=32MB", "max_connections=200"}

// shared is the server of a package's tests, and its bouncer. Each starts at its first use.
var shared struct {
	mu      sync.Mutex
	server  *Server
	bouncer *Bouncer
}

// Main runs a package's tests, and then ends the server that they have shared.
func Main(m *testing.M) {
	defer CloseShared()
	m.Run()
}

// CloseShared is for a TestMain that cannot call [Main].
func CloseShared() {
	if shared.bouncer != nil {
		shared.bouncer.Close()
	}
	if shared.server != nil {
		shared.server.Close()
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) {
		testprog.Missing(t, err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Start returns a server that lasts until the test ends. See [Launch] for the settings.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := Launch(append(settings, quick...)...)
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

// DB is one test's database. Its methods fail the test on an error.
type DB struct {
	// URL logs in as the superuser.
	Name, URL string

	t testing.TB
}

// Database returns an empty database on the shared server. The options are those of CREATE DATABASE.
func Database(t testing.TB, options ...string) *DB {
	t.Helper()
	return sharedServer(t).Database(t, options...)
}

func sharedServer(t testing.TB) *Server {
	t.Helper()
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.server == nil {
		s, err := Launch(quick...)
		check(t, err)
		shared.server = s
	}
	return shared.server
}

// Database returns an empty database on s.
func (s *Server) Database(t testing.TB, options ...string) *DB {
	t.Helper()
	name, err := s.NewDatabase(wait.Context(t), strings.Join(options, " "))
	check(t, err)
	return &DB{Name: name, URL: s.URL(name), t: t}
}

// BouncerURL leads to a database of the shared server through a [Bouncer].
func (db *DB) BouncerURL() string {
	db.t.Helper()
	server := sharedServer(db.t)
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.bouncer == nil {
		b, err := server.LaunchBouncer()
		check(db.t, err)
		shared.bouncer = b
	}
	return shared.bouncer.URL(db.Name)
}

// Exec runs statements as the superuser.
func (db *DB) Exec(sql string) {
	db.t.Helper()
	db.Rows(sql)
}

// Rows runs statements as the superuser, on a new connection, and returns the rows of
// the last. Each has its values as text, with | between them, and NULL for none.
func (db *DB) Rows(sql string) []string {
	db.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), wait.Patience)
	defer cancel()
	conn, err := pgconn.Connect(ctx, db.URL+"?client_encoding=UTF8&timezone=UTC")
	check(db.t, err)
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		db.t.Fatalf("%s: %v", sql, err)
	}
	var rows []string
	for _, row := range results[len(results)-1].Rows {
		values := make([]string, len(row))
		for i, value := range row {
			values[i] = string(value)
			if value == nil {
				values[i] = "NULL"
			}
		}
		rows = append(rows, strings.Join(values, "|"))
	}
	return rows
}

// Value is [DB.Rows] with a space between the rows.
func (db *DB) Value(sql string) string {
	db.t.Helper()
	return strings.Join(db.Rows(sql), " ")
}
