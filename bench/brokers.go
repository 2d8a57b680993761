package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/outbox"
)

// brokerBatch is how many messages a bare client sends, or acknowledges, at a time. It is a route's batch.
const brokerBatch = 1000

// otherBroker is a new Kafka or RabbitMQ, with one empty topic or queue.
type otherBroker interface {
	// routeKeys and sourceKeys are the lines of a [[route]] and of a [[source]] that reach it.
	routeKeys() string
	sourceKeys() string
	// send is the bare client's way out. Each message has the headers that a route would give it.
	send(n int)
	// receive is the bare client's way in. It fails unless it gets n messages, in order.
	receive(n int)
	// expectEmpty fails if anything is left after receive.
	expectEmpty()
	close()
}

// brokerBench is the two rows for one kind of topic or queue.
type brokerBench struct {
	name, title string
	count       int
	start       func(*trial) otherBroker
}

func brokerRows() (rows []row) {
	for _, b := range []brokerBench{
		{"kafka", "a Kafka topic", 200_000, startKafka},
		{"rabbitmq-classic", "a classic queue of RabbitMQ", 100_000, startRabbitMQ("classic")},
		{"rabbitmq-quorum", "a quorum queue of RabbitMQ", 100_000, startRabbitMQ("quorum")},
	} {
		rows = append(rows, b.outRow(), b.inRow())
	}
	return rows
}

func (b brokerBench) outRow() row {
	return row{
		name: b.name + "-out", title: "From a stream into " + b.title, binary: true, columns: []figure{rate, messages},
		contenders: slices.Concat(onEach(ours, b.measureRoute), []contender{
			{"empty-sqlite", onSQLite.emptyBatches}, {"empty-bolt", onBolt.emptyBatches}, {"bare-client", b.measureSending},
		}),
		targets: []target{
			{"rate against the slower of the bare client and an empty handler", quotient(value(ours, rate), lowest(rate, "bare-client", "empty-E")), atLeast, 0.7},
		},
	}
}

func (b brokerBench) inRow() row {
	return row{
		name: b.name + "-in", title: "From " + b.title + " into the outbox", binary: true, columns: []figure{rate, peakMB, messages},
		contenders: slices.Concat(onEach(ours, b.measureSource), []contender{
			{"enqueue-sqlite", onSQLite.enqueueFromMemory}, {"enqueue-bolt", onBolt.enqueueFromMemory}, {"bare-client", b.measureReceiving},
		}),
		targets: []target{
			{"rate against the slower of the bare client and bare enqueues", quotient(value(ours, rate), lowest(rate, "bare-client", "enqueue-E")), atLeast, 0.7},
		},
	}
}

// with runs work on a new broker, and reports the rate for the seconds that it returns.
func (b brokerBench) with(t *trial, work func(other otherBroker, n int) (seconds float64)) {
	other, n := b.start(t), t.count(b.count)
	defer other.close()
	t.reportRate(n, work(other, n))
}

// measureRoute times the binary from its start.
func (b brokerBench) measureRoute(engine string) func(*trial) {
	return func(t *trial) {
		b.with(t, func(other otherBroker, n int) float64 {
			hub, config := fillWithJSON(t, n), fmt.Appendf(nil, "[[route]]\nname = %q\nsubject = '>'\n%s", route.Name, other.routeKeys())
			seconds := t.timed(func() {
				d := launch(t, "hub", engine, "--nats", hub, "--config", t.file(config))
				d.await(func(s status) bool { return s.Inbox[route.Name].Done >= n })
			})
			other.receive(n)
			other.expectEmpty()
			return seconds
		})
	}
}

func (b brokerBench) measureSending(t *trial) {
	b.with(t, func(other otherBroker, n int) float64 {
		seconds := t.timed(func() { other.send(n) })
		other.receive(n)
		return seconds
	})
}

// measureSource times the binary from its start.
func (b brokerBench) measureSource(engine string) func(*trial) {
	return func(t *trial) {
		b.with(t, func(other otherBroker, n int) float64 {
			other.send(n)
			config := fmt.Appendf(nil, "[[source]]\nname = 'in'\nsubject = %q\n%s", subject, other.sourceKeys())
			var d *daemon
			seconds := t.timed(func() {
				d = startDaemon(t, engine, "--hub", "none", "--config", t.file(config))
				t.figures[peakMB] = d.peakMemory(func() { d.await(func(s status) bool { return s.Sources["in"].Taken >= n }) })
			})
			t.expect("messages in the outbox", d.kept(), n)
			return seconds
		})
	}
}

func (b brokerBench) measureReceiving(t *trial) {
	b.with(t, func(other otherBroker, n int) float64 {
		other.send(n)
		return t.timed(func() { other.receive(n) })
	})
}

// enqueueFromMemory is a source with no broker: it commits what one would, in steps as large as a source's.
func (e engine[Tx]) enqueueFromMemory(t *trial) {
	const step = 2000
	n, node := t.count(200_000), e.node(t, nil, app.RoleNode)
	origin := map[string]string{"Origin-From": nodeName, "Origin-Subject": nodeName + "." + subject}
	t.reportRate(n, t.timed(func() {
		for from := 0; from < n; from += step {
			t.check(node.db.Update(t.ctx, func(tx Tx) (err error) {
				for i := from; i < min(from+step, n) && err == nil; i++ {
					_, err = node.app.Enqueue(t.ctx, tx, outbox.Message{
						Subject: subject, Data: t.payloads.line(i), Headers: origin, Event: messageID(i), Time: time.Now(),
					})
				}
				return err
			}))
		}
	}))
	t.expect("messages in the outbox", int(node.status().Outbox.Pending), n)
}

// eachHeader gives the headers that a route sends with message i.
func eachHeader(i int, set func(name, value string)) {
	set("Edgepost-Id", messageID(i))
	set("Edgepost-Subject", nodeName+"."+subject)
	set("Edgepost-From", nodeName)
	set(timeHeader, time.Now().UTC().Format(timeLayout))
}

func (t *trial) expectLine(i int, data []byte) {
	if want := t.payloads.line(i); string(data) != string(want) {
		t.Fatalf("message %d is %q, want %q", i, data, want)
	}
}
