// Package postgres delivers messages to a PostgreSQL database: into a table of its own,
// or through the user's statement. Package pgapply sees to it that each has its effect once.
package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/pgapply"
	"github.com/edgepost/edgepost/inbox"
)

// A connection that was idle for checkAfter must answer within checkTime. Servers and
// firewalls end idle connections, and that is no outage.
const checkAfter, checkTime = time.Second, 5 * time.Second

// Options say where rows go.
type Options struct {
	Endpoint bridge.Endpoint
	// SQL is run for each message. Without it messages go to the table edgepost_messages.
	SQL string
	// Scope names whose record of applied messages it is: the route's name on a hub,
	// and NODE/ROUTE on a node.
	Scope string
}

// Destination is a [bridge.Destination].
type Destination struct {
	address address
	// statement is nil for the default table.
	statement *statement
	applier   *pgapply.Applier

	// conn is nil or closed while there is no connection.
	conn     *pgconn.PgConn
	lastUsed time.Time
}

// New opens no file and no connection.
func New(opts Options) (*Destination, error) {
	addr, err := parseAddress(opts.Endpoint)
	if err != nil {
		return nil, err
	}
	if opts.SQL == "" {
		return &Destination{address: addr, applier: pgapply.New(opts.Scope, messagesTable)}, nil
	}
	s, err := parseStatement(opts.SQL)
	if err != nil {
		return nil, &bridge.SettingError{Key: "sql", Err: err}
	}
	return &Destination{address: addr, statement: s, applier: pgapply.New(opts.Scope)}, nil
}

// Connect makes the connection and the tables, and has the database check the statement.
func (d *Destination) Connect(ctx context.Context) error {
	if d.connected(ctx) {
		return nil
	}
	conn, err := d.address.connect(ctx)
	if err != nil {
		return pgapply.Explain(err)
	}
	err = d.prepare(ctx, conn)
	if err != nil {
		_ = pgapply.Close(conn) // The first error says more.
		return pgapply.Explain(err)
	}
	d.conn, d.lastUsed = conn, time.Now()
	return nil
}

func (d *Destination) connected(ctx context.Context) bool {
	if d.conn == nil || d.conn.IsClosed() {
		return false
	}
	if time.Since(d.lastUsed) < checkAfter {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	err := d.conn.Ping(ctx)
	if err != nil {
		_ = d.Close() // It is broken anyway.
	}
	return err == nil
}

func (d *Destination) prepare(ctx context.Context, conn *pgconn.PgConn) error {
	err := d.applier.Prepare(ctx, conn)
	if err != nil || d.statement == nil {
		return err
	}
	_, err = conn.Prepare(ctx, "", d.statement.text, d.statement.types())
	if err != nil {
		return fmt.Errorf("prepare the route's sql: %w", err)
	}
	return nil
}

// Deliver applies a batch up to the first message that the database refuses.
func (d *Destination) Deliver(ctx context.Context, batch []inbox.Message) error {
	defer func() { d.lastUsed = time.Now() }()
	return d.applier.Apply(ctx, d.conn, batch, d.write)
}

func (d *Destination) write(ctx context.Context, messages []inbox.Message) error {
	now, err := fallbackTime(ctx, d.conn, messages)
	switch {
	case err != nil:
		return &pgapply.Failure{Index: pgapply.NoMessage, Err: err}
	case d.statement == nil:
		return copyMessages(ctx, d.conn, messages, now)
	}
	return d.statement.run(ctx, d.conn, messages, now)
}

// Close ends the connection.
func (d *Destination) Close() error {
	if d.conn == nil {
		return nil
	}
	return pgapply.Close(d.conn)
}
