package recipes

import (
	"context"
	"database/sql"
	_ "embed" // for the schema

	"github.com/edgepost/edgepost/examples/recipes/queries"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store/sqlite"
)

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate

//go:embed schema.sql
var schema string

// SQLC keeps sales with the code that sqlc made of queries.sql.
type SQLC struct {
	db   *sqlite.DB
	node *Node
}

// NewSQLC makes the table.
func NewSQLC(db *sqlite.DB, node *Node) (*SQLC, error) {
	_, err := db.SQL().Exec(schema)
	return &SQLC{db, node}, err
}

// Sell commits a sale and its message.
func (s *SQLC) Sell(ctx context.Context, sku string) error {
	return s.db.Update(ctx, func(tx *sql.Tx) error {
		if err := queries.New(tx).AddSale(ctx, sku); err != nil {
			return err
		}
		_, err := s.node.Enqueue(ctx, tx, sold(sku))
		return err
	})
}

// Handle records a sale that was made elsewhere.
func (s *SQLC) Handle(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
	return queries.New(tx).AddSale(ctx, string(m.Data))
}
