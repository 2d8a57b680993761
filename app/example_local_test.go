package app_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store/sqlite"
)

// A lateBroker stands for any outside system. It is down at the first call.
type lateBroker struct {
	up       bool
	received chan inbox.Message
}

func (b *lateBroker) Send(_ context.Context, batch []inbox.Message) error {
	if !b.up {
		b.up = true
		fmt.Println("the broker is down")
		return errors.New("connection refused")
	}
	for _, m := range batch {
		b.received <- m
	}
	return nil
}

// With a local lane and no link, a node is an outbox in front of any outside
// system. The route takes each message in the transaction that enqueues it, and
// sends it at least once, so pass its ID on for the receiver to drop repeats.
func Example_localLane() {
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	db, err := sqlite.Open(filepath.Join(dir, "shop.db"), sqlite.Options{})
	check(err)
	defer db.Close()
	_, err = db.SQL().ExecContext(ctx, `CREATE TABLE orders(sku TEXT)`)
	check(err)
	cfg := app.Config{Name: "shop"}
	cfg.Outbox.Lanes = []outbox.Lane{{Name: "default", Local: true}}
	node, err := app.New(db, nil, cfg)
	check(err)

	broker := &lateBroker{received: make(chan inbox.Message, 2)}
	check(node.HandleBatch(inbox.Route{Name: "broker", Subject: "orders.>", Local: true},
		func(ctx context.Context, batch []inbox.Message) error {
			if err := broker.Send(ctx, batch); err != nil {
				return inbox.Unavailable(err) // The route waits, and no attempt counts.
			}
			return nil
		}))

	for _, sku := range []string{"tea", "jam"} {
		check(db.Update(ctx, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO orders(sku) VALUES (?)`, sku); err != nil {
				return err
			}
			_, err := node.Enqueue(ctx, tx, outbox.Message{Subject: "orders.created", Data: []byte(sku)})
			return err
		}))
	}

	go func() {
		defer stop()
		for range 2 {
			m := <-broker.received
			fmt.Printf("%s %s, at attempt %d\n", m.Subject, m.Data, m.Attempt)
		}
	}()
	check(node.Run(ctx))
	// Output:
	// the broker is down
	// orders.created tea, at attempt 1
	// orders.created jam, at attempt 1
}
