package recipes

import (
	"context"
	"database/sql"

	"github.com/jmoiron/sqlx"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store/sqlite"
)

const insertSale = `INSERT INTO sales (sku) VALUES (:sku)`

// SQLX keeps sales with sqlx.
type SQLX struct {
	db   *sqlx.DB
	node *Node
}

// NewSQLX gives sqlx the name "sqlite3" only to choose its placeholders.
func NewSQLX(db *sqlite.DB, node *Node) (*SQLX, error) {
	x := sqlx.NewDb(db.SQL(), "sqlite3")
	_, err := x.Exec(schema)
	return &SQLX{x, node}, err
}

// Sell commits a sale and its message.
func (s *SQLX) Sell(ctx context.Context, sku string) error {
	tx, err := s.db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.NamedExec(insertSale, Sale{SKU: sku}); err != nil {
		return err
	}
	if _, err := s.node.Enqueue(ctx, tx.Tx, sold(sku)); err != nil {
		return err
	}
	return tx.Commit()
}

// Handle records a sale that was made elsewhere.
func (s *SQLX) Handle(_ context.Context, tx *sql.Tx, m inbox.Message) error {
	x := &sqlx.Tx{Tx: tx, Mapper: s.db.Mapper}
	_, err := x.NamedExec(insertSale, Sale{SKU: string(m.Data)})
	return err
}
