// Package postgres delivers messages to a PostgreSQL database, once.
package postgres

import (
	"context"
	"errors"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
)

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
type Destination struct{ opts Options }

// New opens no file and no connection.
func New(opts Options) (*Destination, error) { return &Destination{opts: opts}, nil }

// Connect makes the connection, and the tables.
func (d *Destination) Connect(context.Context) error { return errors.ErrUnsupported }

// Deliver applies a batch.
func (d *Destination) Deliver(context.Context, []inbox.Message) error { return errors.ErrUnsupported }

// Close ends the connection.
func (d *Destination) Close() error { return nil }
