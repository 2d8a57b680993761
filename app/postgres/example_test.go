package postgres_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/postgres"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store/bolt"
)

// Each sale lowers the stock once, though nothing in the table could tell a repeat.
func ExampleHandle() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	check(err)
	defer pool.Close()
	_, err = pool.Exec(ctx, `CREATE TABLE stock AS SELECT 'tea' AS sku, 10 AS n`)
	check(err)

	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	db, err := bolt.Open(filepath.Join(dir, "shop.db"), bolt.Options{})
	check(err)
	defer db.Close()
	// This node has no link, and takes its own message. It stops when that is settled.
	node, err := app.New(db, nil, app.Config{Name: "shop"})
	check(err)
	node.Inbox().OnSettle(func(context.Context, *bbolt.Tx, inbox.Settlement) error {
		stop()
		return nil
	})

	route := inbox.Route{Name: "stock", Subject: "sales.>", Local: true}
	err = postgres.Handle(node, pool, route, func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
		_, err := tx.Exec(ctx, `UPDATE stock SET n = n - 1 WHERE sku = $1`, string(m.Data))
		return err
	})
	check(err)
	_, err = node.Publish(ctx, outbox.Message{Subject: "sales.till-7", Data: []byte("tea")})
	check(err)
	check(node.Run(ctx))

	var left int
	check(pool.QueryRow(context.Background(), `SELECT n FROM stock`).Scan(&left))
	fmt.Println(left, "left") // 9 left
}

func ExampleSchema() {
	fmt.Print(postgres.Schema("shop"))
	// Output:
	// CREATE TABLE IF NOT EXISTS edgepost_applied (key uuid PRIMARY KEY, used bigint NOT NULL, scope text NOT NULL, numbers bytea) WITH (fillfactor = 50);
	// GRANT SELECT, INSERT, UPDATE, DELETE ON edgepost_applied TO "shop";
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
