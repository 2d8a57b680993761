// Package recipes shows GORM, sqlx and sqlc in one transaction with a message.
// Each of them works on the store's own handle, since a second SQLite library
// on the file would corrupt it.
//
// Each recipe goes both ways: Sell sends a message with a row, and Handle is a
// handler that writes a row in the transaction that edgepost gives it.
package recipes

import (
	"database/sql"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/outbox"
)

// Node is a node on an SQLite store.
type Node = app.Node[*sql.Tx]

func sold(sku string) outbox.Message {
	return outbox.Message{Subject: "sales.made", Data: []byte(sku)}
}
