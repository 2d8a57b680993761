package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store/sqlite"
	"github.com/edgepost/edgepost/transport/embedded"
)

// A publisher that retries gives the same event twice. The route knows it by
// a field of its payload.
func Example_eventID() {
	shop := openShop(`CREATE TABLE ledger(line)`)
	defer shop.close()

	route := inbox.Route{Name: "payments", Subject: "payments", EventID: inbox.JSONField("eventId")}
	check(shop.Handle(route, func(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO ledger VALUES (?)`, m.ID)
		return err
	}))

	shop.play(route,
		outbox.Message{Data: []byte(`{"eventId": "pay-1", "cents": 500}`)},
		outbox.Message{Data: []byte(`{"eventId": "pay-1", "cents": 500}`)},
		outbox.Message{Data: []byte(`{"eventId": "pay-2", "cents": 500}`)},
	)
	shop.print(`SELECT line FROM ledger`)
	// Output:
	// pay-1
	// pay-2
}

// Each message holds a whole state, so an older one must not overwrite a newer.
func Example_newestWins() {
	shop := openShop(`CREATE TABLE prices(sku PRIMARY KEY, price)`)
	defer shop.close()

	route := inbox.Route{Name: "prices", Subject: "prices", Versions: inbox.NewestWins}
	check(shop.Handle(route, func(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
		_, err := tx.ExecContext(ctx, `REPLACE INTO prices VALUES (?, ?)`, m.Key, string(m.Data))
		return err
	}))

	shop.play(route,
		outbox.Message{Key: "tea", Version: 7, Data: []byte("2.40")},
		outbox.Message{Key: "tea", Version: 5, Data: []byte("2.10")},
	)
	shop.print(`SELECT sku || ' costs ' || price FROM prices`)
	// Output: tea costs 2.40
}

// Each message is a step, so one that comes early waits for those before it.
func Example_strictVersions() {
	shop := openShop(`CREATE TABLE steps(step)`)
	defer shop.close()

	route := inbox.Route{Name: "orders", Subject: "orders", Versions: inbox.Strict}
	check(shop.Handle(route, func(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO steps VALUES (?)`, string(m.Data))
		return err
	}))

	shop.play(route,
		outbox.Message{Key: "order-9", Version: 3, Data: []byte("shipped")},
		outbox.Message{Key: "order-9", Version: 1, Data: []byte("placed")},
		outbox.Message{Key: "order-9", Version: 2, Data: []byte("paid")},
	)
	shop.print(`SELECT step FROM steps`)
	// Output:
	// placed
	// paid
	// shipped
}

// Two different events ask for the same thing, which must happen once.
func Example_businessKey() {
	shop := openShop(`CREATE TABLE vouchers(customer)`)
	defer shop.close()

	type order struct{ Customer string }
	route := inbox.Route{Name: "welcome", Subject: "orders"}
	check(shop.Handle(route, func(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
		o, err := inbox.Decode[order](m)
		if err != nil {
			return err
		}
		if err := m.Once("voucher/" + o.Customer); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO vouchers VALUES (?)`, o.Customer)
		return err
	}))

	shop.play(route,
		outbox.Message{Data: []byte(`{"order": 1, "customer": "c-17"}`)},
		outbox.Message{Data: []byte(`{"order": 2, "customer": "c-17"}`)},
	)
	shop.print(`SELECT customer FROM vouchers`)
	// Output: c-17
}

// The application's own unique constraint knows what was applied. What the
// handler wrote before it found out is undone.
func Example_alreadyApplied() {
	shop := openShop(`CREATE TABLE invoices(number PRIMARY KEY); CREATE TABLE sent(n); INSERT INTO sent VALUES (0)`)
	defer shop.close()

	route := inbox.Route{Name: "invoices", Subject: "invoices"}
	check(shop.Handle(route, func(ctx context.Context, tx *sql.Tx, m inbox.Message) error {
		if _, err := tx.ExecContext(ctx, `UPDATE sent SET n = n + 1`); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES (?)`, string(m.Data))
		if sqlite.IsDuplicate(err) {
			return inbox.ErrAlreadyApplied
		}
		return err
	}))

	shop.play(route, outbox.Message{Data: []byte("2041")}, outbox.Message{Data: []byte("2041")})
	shop.print(`SELECT n FROM sent`)
	// Output: 1
}

// The gateway takes the first attempt, and its answer is lost. The idempotency
// key lets it recognise the second.
func ExampleInbox_HandleOutside() {
	shop := openShop(`CREATE TABLE notified(text)`)
	defer shop.close()

	taken := map[string]bool{}
	sendSMS := func(key, text string) error {
		if taken[key] {
			return nil
		}
		taken[key] = true
		fmt.Println("SMS:", text)
		return os.ErrDeadlineExceeded
	}

	route := inbox.Route{Name: "sms", Subject: "sms", Backoff: time.Millisecond}
	check(shop.HandleOutside(route, func(ctx context.Context, m inbox.Message) error {
		if err := sendSMS(m.IdempotencyKey, string(m.Data)); err != nil {
			return err
		}
		return shop.db.Update(ctx, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO notified VALUES (?)`, fmt.Sprint("at attempt ", m.Attempt)); err != nil {
				return err
			}
			return shop.Inbox().Done(ctx, tx, m.Lease)
		})
	}))

	shop.play(route, outbox.Message{Data: []byte("your order is ready")})
	shop.print(`SELECT text FROM notified`)
	// Output:
	// SMS: your order is ready
	// at attempt 2
}

// shop is a node with a server of its own, so it receives what it sends.
type shop struct {
	*app.Node[*sql.Tx]
	db     *sqlite.DB
	server *embedded.Server
	dir    string
}

func openShop(schema string) *shop {
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	s := &shop{dir: dir}
	s.db, err = sqlite.Open(filepath.Join(dir, "shop.db"), sqlite.Options{})
	check(err)
	_, err = s.db.SQL().Exec(schema)
	check(err)
	s.server, err = embedded.Start(filepath.Join(dir, "nats"), embedded.Options{})
	check(err)
	s.Node, err = app.New(s.db, s.server, app.Config{Name: "shop", Logger: quiet})
	check(err)
	return s
}

// play publishes messages to a route, and runs the node until it is through.
func (s *shop) play(route inbox.Route, messages ...outbox.Message) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, m := range messages {
		m.Subject = route.Subject
		_, err := s.Publish(ctx, m)
		check(err)
	}
	go func() {
		defer cancel()
		for ; ; time.Sleep(5 * time.Millisecond) {
			status, err := s.Inbox().Status(ctx)
			if r := status.Routes[route.Name]; err != nil || r.Done+r.Duplicates+r.Dead == uint64(len(messages)) {
				return
			}
		}
	}()
	check(s.Run(ctx))
}

func (s *shop) print(query string) {
	var lines string
	check(s.db.SQL().QueryRow(`WITH result(line) AS (` + query + `) SELECT group_concat(line, char(10)) FROM result`).Scan(&lines))
	fmt.Println(lines)
}

func (s *shop) close() {
	check(s.server.Close())
	check(s.db.Close())
	check(os.RemoveAll(s.dir))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
