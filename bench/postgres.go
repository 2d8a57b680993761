package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/pgtest"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// A table is where the messages of a row of benchmarks go.
type table struct {
	name string
	// columns are those that the peers create, and edgepost too if it has a statement.
	columns string
	// statement is the route's sql, and insert is the same for the peers, who pass it values.
	statement, insert string
	values            func(id string, data []byte) []any
	// copied names the columns if bare pgx can use COPY in place of insert.
	copied []string
}

var (
	defaultTable = table{
		name: "edgepost_messages",
		columns: `id text, sender text, subject text, time timestamptz, received timestamptz, headers jsonb, data jsonb, bytes bytea,
			n bigint GENERATED ALWAYS AS IDENTITY`,
		insert: `INSERT INTO edgepost_messages(id, sender, subject, time, received, data) VALUES ($1, $2, $3, $4, $5, $6)`,
		values: func(id string, data []byte) []any {
			return []any{id, nodeName, nodeName + "." + subject, time.Now(), time.Now(), data}
		},
		copied: []string{"id", "sender", "subject", "time", "received", "data"},
	}
	ownTable = table{
		name:      "readings",
		columns:   `id text, node text, taken timestamptz, measured timestamp`,
		statement: `INSERT INTO readings VALUES (@id, @sender, @time, (@data::jsonb ->> 'time')::timestamp)`,
		insert:    `INSERT INTO readings VALUES ($1, $2, $3, ($4::jsonb ->> 'time')::timestamp)`,
		values:    func(id string, data []byte) []any { return []any{id, nodeName, time.Now(), data} },
	}
)

// rowsToInsert is what a quick contender inserts.
const rowsToInsert = 200_000

func postgresRows() []row {
	into := func(name, title string, to table) row {
		return row{
			name: name, title: title, binary: true, columns: []figure{rate, messages},
			contenders: []contender{
				{"edgepost-sqlite", to.measureHub(onSQLite.name)}, {"empty-sqlite", onSQLite.emptyBatches},
				{"edgepost-bolt", to.measureHub(onBolt.name)}, {"empty-bolt", onBolt.emptyBatches},
				{"bare-pgx", to.measureBare}, {"baseline-consumer", to.measureTextbook},
			},
			targets: []target{
				{"rate against the textbook consumer", ratio(rate, ours, "baseline-consumer"), atLeast, 10},
				{"rate against the slower of bare pgx and an empty handler", quotient(value(ours, rate), lowest(rate, "bare-pgx", "empty-E")), atLeast, 0.7},
			},
		}
	}
	return []row{
		into("postgres-table", "From a stream into PostgreSQL's default table", defaultTable),
		into("postgres-sql", "The same with a statement of the user's", ownTable),
		agedRecordRow(),
	}
}

// database is a new PostgreSQL server with its default settings.
type database struct {
	t    *trial
	url  string
	conn *pgx.Conn
}

// withDatabase ends the server afterwards, since its files lie outside the trial's folder.
func withDatabase(t *trial, work func(*database)) {
	server, err := pgtest.Launch()
	t.check(err)
	defer server.Close()
	db := &database{t: t, url: server.URL("postgres")}
	db.conn, err = pgx.Connect(t.ctx, db.url)
	t.check(err)
	work(db)
}

func (db *database) exec(format string, args ...any) {
	_, err := db.conn.Exec(db.t.ctx, fmt.Sprintf(format, args...))
	db.t.check(err)
}

func (db *database) number(query string) (n int) {
	db.t.check(db.conn.QueryRow(db.t.ctx, query).Scan(&n))
	return n
}

// report checks that the table has each of n messages once.
func (db *database) report(to table, n int, seconds float64) {
	db.t.expect("rows", db.number("SELECT count(*) FROM "+to.name), n)
	db.t.expect("IDs", db.number("SELECT count(DISTINCT id) FROM "+to.name), n)
	db.t.reportRate(n, seconds)
}

// fillWithJSON returns the URL of a broker with n readings as a node sends them.
func fillWithJSON(t *trial, n int) string {
	hub, url := startHubApart(t, 100*time.Millisecond)
	for i := range n {
		header := nats.Header{timeHeader: {time.Now().UTC().Format(timeLayout)}}
		m := &nats.Msg{Subject: fullSubject, Header: header, Data: t.payloads.line(i)}
		_, err := hub.js.PublishMsgAsync(m, natsjs.WithMsgID(messageID(i)), natsjs.WithStallWait(time.Minute))
		t.check(err)
	}
	<-hub.js.PublishAsyncComplete()
	return url
}

// measureHub times the binary from its start.
func (to table) measureHub(engine string) func(*trial) {
	return func(t *trial) {
		withDatabase(t, func(db *database) {
			n := t.count(rowsToInsert)
			hub, config := fillWithJSON(t, n), fmt.Sprintf("[[route]]\nname = %q\nsubject = '>'\nto = %q\n", route.Name, db.url)
			if to.statement != "" {
				db.exec("CREATE TABLE %s(%s)", to.name, to.columns)
				config += fmt.Sprintf("sql = %q\n", to.statement)
			}
			db.report(to, n, t.timed(func() {
				d := launch(t, "hub", engine, "--nats", hub, "--config", t.file([]byte(config)))
				d.await(func(s status) bool { return s.Inbox[route.Name].Done >= n })
			}))
		})
	}
}

// emptyBatches is a hub's route with a handler that does nothing.
func (e engine[Tx]) emptyBatches(t *trial) {
	n := t.count(rowsToInsert)
	node := e.node(t, dial(t, fillWithJSON(t, n), jetstream.Options{}), app.RoleHub)
	var calls atomic.Int64
	t.check(node.app.HandleBatch(inbox.Route{Name: route.Name, Subject: ">"}, func(_ context.Context, batch []inbox.Message) error {
		calls.Add(int64(len(batch)))
		return nil
	}))
	seconds := t.timed(func() {
		node.start()
		node.awaitDone(&calls, n)
	})
	t.reportRate(n, seconds)
}

// measureBare inserts from memory, a thousand rows to a transaction.
func (to table) measureBare(t *trial) {
	withDatabase(t, func(db *database) {
		n := t.count(rowsToInsert)
		db.exec("CREATE TABLE %s(%s)", to.name, to.columns)
		db.report(to, n, t.timed(func() {
			for from := 0; from < n; from += 1000 {
				var rows [][]any
				for i := from; i < min(from+1000, n); i++ {
					rows = append(rows, to.values(messageID(i), t.payloads.line(i)))
				}
				t.check(to.insertAll(t.ctx, db.conn, rows))
			}
		}))
	})
}

func (to table) insertAll(ctx context.Context, conn *pgx.Conn, rows [][]any) error {
	if to.copied != nil {
		_, err := conn.CopyFrom(ctx, pgx.Identifier{to.name}, to.copied, pgx.CopyFromRows(rows))
		return err
	}
	var batch pgx.Batch
	for _, values := range rows {
		batch.Queue(to.insert, values...)
	}
	return conn.SendBatch(ctx, &batch).Close()
}

// measureTextbook takes a statement, which is a transaction, and an ack for each
// message. It fetches ahead, and does not wait for the acks.
func (to table) measureTextbook(t *trial) {
	withDatabase(t, func(db *database) {
		n := t.count(10_000)
		db.exec("CREATE TABLE %s(%s, PRIMARY KEY (id))", to.name, to.columns)
		consumer, err := connect(t, fillWithJSON(t, n)).CreateConsumer(t.ctx, "UP",
			natsjs.ConsumerConfig{Durable: "rows", AckPolicy: natsjs.AckExplicitPolicy})
		t.check(err)
		db.report(to, n, t.timed(func() {
			fetched, err := consumer.Messages()
			t.check(err)
			for range n {
				m, err := fetched.Next()
				t.check(err)
				_, err = db.conn.Exec(t.ctx, to.insert+" ON CONFLICT DO NOTHING", to.values(m.Headers().Get(natsjs.MsgIDHeader), m.Data())...)
				t.check(err)
				t.check(m.Ack())
			}
		}))
	})
}
