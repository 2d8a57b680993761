// Prices is a till that sells each item named on standard input, at the price that
// its hub has set. The prices are in the till's own database, so it sells through
// an outage, and the hub hears of those sales afterwards.
package main

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/join"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite"
)

var (
	joinFile = flag.String("join", "till.join", `the file from "edgepost fleet enroll"`)
	path     = flag.String("db", "till.db", "the till's database")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	enrolment, err := join.Read(*joinFile)
	if err != nil {
		return err
	}
	link, err := enrolment.Dial(join.Options{}) // succeeds while offline
	if err != nil {
		return err
	}
	defer link.Close()
	db, err := sqlite.Open(*path, sqlite.Options{})
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.SQL().Exec(`CREATE TABLE IF NOT EXISTS sales (item TEXT, cents INTEGER)`); err != nil {
		return err
	}
	node, err := app.New(db, link, enrolment.Config())
	if err != nil {
		return err
	}
	prices, err := shadow.New(node)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		till{node, prices}.serve(ctx)
	}()
	return node.Run(ctx)
}

type till struct {
	node   *app.Node[*sql.Tx]
	prices *shadow.Shadow[*sql.Tx]
}

// serve sells until standard input ends.
func (t till) serve(ctx context.Context) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		s := sale{Item: lines.Text()}
		switch err := t.node.DB().Update(ctx, func(tx *sql.Tx) error { return t.sell(ctx, tx, &s) }); {
		case errors.Is(err, store.ErrNotFound):
			fmt.Println(s.Item, "has no price")
		case err != nil:
			fmt.Println(s.Item, "is not sold:", err)
		default:
			fmt.Println("sold", s.Item, "for", s.Cents)
		}
	}
}

type sale struct {
	Item  string `json:"item"`
	Cents int    `json:"cents"`
}

// sell reads the price, records the sale and announces it, all in one transaction.
// The till knows nothing of regions: the hub has worked out which price is its own.
func (t till) sell(ctx context.Context, tx *sql.Tx, s *sale) error {
	price, err := t.prices.Desired(tx, "price."+s.Item)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(price, &s.Cents); err != nil {
		return err
	}
	if _, err := tx.Exec(`INSERT INTO sales VALUES (?, ?)`, s.Item, s.Cents); err != nil {
		return err
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	_, err = t.node.Enqueue(ctx, tx, outbox.Message{Subject: "sales", Data: data})
	return err
}
