package main

import (
	"database/sql"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// The baselines: the patterns as they are usually taught, and no one's product.

func commitTextbook(t *trial, _ int) committer { return onSQLite.bare(t).committer(t) }

// drainTextbook polls, publishes one message, and deletes it.
func drainTextbook(t *trial, over path, n int) drainer {
	hub := startHub(t, 0)
	url, link := over.open(t, hub.server.URL())
	js, db := connect(t, url), openSQL(t)
	b := bareSQL(t, db)
	t.check(b.update(func(tx *sql.Tx) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = b.add(tx, messageID(i), t.payloads.at(i))
		}
		return err
	}))
	poll, err := db.Prepare(`SELECT seq, id, subject, data FROM outbox ORDER BY seq LIMIT 1`)
	t.check(err)
	remove, err := db.Prepare(`DELETE FROM outbox WHERE seq = ?`)
	t.check(err)
	return drainer{hub: hub, link: link, drain: func() {
		for range n {
			var seq int64
			var id, subject string
			var data []byte
			t.check(poll.QueryRow().Scan(&seq, &id, &subject, &data))
			_, err := js.Publish(t.ctx, subject, data, natsjs.WithMsgID(id))
			t.check(err)
			_, err = remove.Exec(seq)
			t.check(err)
		}
	}}
}

// inboxTextbook takes a transaction and an ack for each message. It fetches
// ahead, and does not wait for the acks.
func (e engine[Tx]) inboxTextbook(t *trial) {
	n := t.count(2000)
	hub, repeats := fillWithRepeats(t, n)
	b := e.bare(t)
	consumer, err := connect(t, hub.server.URL()).CreateConsumer(t.ctx, "UP",
		natsjs.ConsumerConfig{Durable: "inbox", AckPolicy: natsjs.AckExplicitPolicy})
	t.check(err)
	seconds := t.timed(func() {
		fetched, err := consumer.Messages()
		t.check(err)
		for i := range n + repeats {
			m, err := fetched.Next()
			t.check(err)
			t.check(b.update(func(tx Tx) error {
				if fresh, err := b.remember(tx, m.Headers().Get(natsjs.MsgIDHeader)); !fresh {
					return err
				}
				return b.state.bump(tx, i)
			}))
			t.check(m.Ack())
		}
	})
	t.expect("state writes", b.state.total(), n)
	t.figures[messages], t.figures[rate] = float64(n), float64(n)/seconds
}
