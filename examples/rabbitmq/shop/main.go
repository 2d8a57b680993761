// Shop takes an order for each phone number on standard input. It commits the
// order together with the message that asks for an SMS, so there is never one
// without the other. It knows nothing of RabbitMQ: edgepost, which shares its
// database, takes the message from there.
package main

import (
	"bufio"
	"database/sql"
	"flag"
	"fmt"
	"log"
	"os"

	_ "modernc.org/sqlite"
)

var path = flag.String("db", "shop.db", "the shop's database, on which edgepost has run")

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	db, err := sql.Open("sqlite", *path+"?_txlock=immediate&_pragma=busy_timeout(10000)")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(`CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, phone TEXT NOT NULL)`); err != nil {
		return err
	}
	phones := bufio.NewScanner(os.Stdin)
	for phones.Scan() {
		if err := place(db, phones.Text()); err != nil {
			return err
		}
	}
	return phones.Err()
}

func place(db *sql.DB, phone string) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit, and does no harm
	var number int64
	err = tx.QueryRow(`INSERT INTO orders (phone) VALUES (?) RETURNING number`, phone).Scan(&number)
	if err != nil {
		return err
	}
	_, err = tx.Exec(`INSERT INTO edgepost_send (subject, data) VALUES ('sms.send', json_object('to', ?, 'text', ?))`,
		phone, fmt.Sprintf("Thank you for order %d.", number))
	if err != nil {
		return err
	}
	err = tx.Commit()
	if err != nil {
		return err
	}
	fmt.Printf("order %d is placed\n", number)
	return nil
}
