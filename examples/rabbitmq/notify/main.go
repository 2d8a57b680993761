// Notify sends an SMS for each row that edgepost puts into its database.
//
// Edgepost has dropped RabbitMQ's repeats by then. No transaction covers an SMS,
// though: if notify dies between the send and its record, the row is still there
// at the next start. So each request carries the message's ID as its idempotency
// key, and the gateway drops that repeat.
package main

import (
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	_ "modernc.org/sqlite"
)

var (
	path    = flag.String("db", "notify.db", "the service's database, on which edgepost has run")
	gateway = flag.String("gateway", "http://127.0.0.1:8025", "the SMS gateway")
	crash   = flag.Bool("crash", false, "die between the first send and its record, to make a duplicate")
)

var (
	client     = http.Client{Timeout: 10 * time.Second}
	errRefused = errors.New("the gateway refuses this SMS")
)

func main() {
	flag.Parse()
	db, err := sql.Open("sqlite", *path+"?_pragma=busy_timeout(10000)")
	if err != nil {
		log.Fatal(err)
	}
	for {
		switch err := sendNext(db); {
		case errors.Is(err, sql.ErrNoRows):
			time.Sleep(100 * time.Millisecond)
		case err != nil:
			log.Print(err) // The row stays, and is tried again.
			time.Sleep(time.Second)
		}
	}
}

// sendNext holds no transaction during the send, which would lock edgepost out.
func sendNext(db *sql.DB) error {
	var seq int64
	var id, sms string
	err := db.QueryRow(`SELECT seq, id, data FROM edgepost_receive ORDER BY seq LIMIT 1`).Scan(&seq, &id, &sms)
	if err != nil {
		return err
	}
	err = post(id, sms) // The ID is the request's Idempotency-Key.
	if errors.Is(err, errRefused) {
		_, err = db.Exec(`UPDATE edgepost_receive SET error = ? WHERE seq = ?`, err.Error(), seq) // a dead letter
		return err
	}
	if err != nil {
		return err
	}
	if *crash {
		log.Print("crashing between the send and its record")
		os.Exit(1)
	}
	_, err = db.Exec(`DELETE FROM edgepost_receive WHERE seq = ?`, seq) // the record that it was sent
	return err
}

func post(key, sms string) error {
	req, err := http.NewRequest(http.MethodPost, *gateway, strings.NewReader(sms))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", key)
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusBadRequest:
		return errRefused
	}
	return fmt.Errorf("the gateway answered %s", resp.Status)
}
