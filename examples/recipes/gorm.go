package recipes

import (
	"context"
	"database/sql"

	gormsqlite "gorm.io/driver/sqlite"
	"gorm.io/gorm"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store/sqlite"
)

// Sale is a row of the table sales.
type Sale struct {
	ID  int64
	SKU string
}

// GORM keeps sales with GORM.
type GORM struct {
	orm  *gorm.DB
	node *Node
}

// NewGORM takes only the dialect from gorm.io/driver/sqlite. That package links
// mattn/go-sqlite3, but opens nothing with it when it is given a Conn.
func NewGORM(db *sqlite.DB, node *Node) (*GORM, error) {
	orm, err := gorm.Open(gormsqlite.New(gormsqlite.Config{Conn: db.SQL()}))
	if err != nil {
		return nil, err
	}
	return &GORM{orm, node}, orm.AutoMigrate(&Sale{})
}

// Sell commits a sale and its message. With Config.PrepareStmt, ConnPool is a
// *gorm.PreparedStmtTX, whose field Tx is the *sql.Tx.
func (g *GORM) Sell(ctx context.Context, sku string) error {
	return g.orm.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&Sale{SKU: sku}).Error; err != nil {
			return err
		}
		_, err := g.node.Enqueue(ctx, tx.Statement.ConnPool.(*sql.Tx), sold(sku))
		return err
	})
}

// Handle records a sale that was made elsewhere.
func (g *GORM) Handle(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
	session := g.orm.WithContext(ctx) // a copy, so the next line changes no other
	session.Statement.ConnPool = tx
	return session.Create(&Sale{SKU: string(m.Data)}).Error
}
