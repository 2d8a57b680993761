package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app/postgres"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/transport"
)

func agedRecordRow() row {
	return row{
		name: "aged-record", title: "PostgreSQL's record of what was applied, with 2,000 nodes", once: true, lasts: 10 * time.Minute,
		columns:    []figure{rate, rateWhenNew, dedupBytes, idsSeen},
		contenders: []contender{{"edgepost-bolt", onBolt.agedRecord}},
		targets: []target{
			{"rate against a new record, with 5% for noise", quotient(value(ours, rate), value(ours, rateWhenNew)), atLeast, 0.95},
			{"bytes of the record, with its indexes", value(ours, dedupBytes), under, 5e6},
		},
	}
}

// The nodes of a made-up fleet take turns, with so many messages at a time.
const fleetNodes, fleetTurn = 2000, 10

// fromFleet returns message i of that fleet.
func fromFleet(i int) transport.Message {
	node := i / fleetTurn % fleetNodes
	id := ids.ID{Series: series, N: uint64(i/(fleetTurn*fleetNodes)*fleetTurn+i%fleetTurn) + 1}
	binary.LittleEndian.PutUint32(id.Series[:], uint32(node))
	return transport.Message{Subject: fullSubject, Headers: map[string]string{natsjs.MsgIDHeader: id.String(), "Edgepost-From": fmt.Sprint("node-", node)}}
}

// recording returns a node whose handler for PostgreSQL writes nothing but the record.
func (e engine[Tx]) recording(db *database) *fed[Tx] {
	pool, err := pgxpool.New(db.t.ctx, db.url)
	db.t.check(err)
	f := e.unstarted(db.t)
	db.t.check(postgres.Handle(f.node.app, pool, route, counting(&f.calls)))
	f.node.start()
	return f
}

func counting(calls *atomic.Int64) func(context.Context, pgx.Tx, inbox.Message) error {
	return func(context.Context, pgx.Tx, inbox.Message) error {
		calls.Add(1)
		return nil
	}
}

// agedRecord has a new record and one of ten million messages take turns.
func (e engine[Tx]) agedRecord(t *trial) {
	withDatabase(t, func(fresh *database) {
		withDatabase(t, func(aged *database) {
			young, old, history := e.recording(fresh), e.recording(aged), t.count(10_000_000)
			old.take(history, fromFleet)
			t.figures[dedupBytes] = float64(aged.number("SELECT pg_total_relation_size('edgepost_applied')"))
			t.figures[idsSeen] = float64(history)
			takeTurns(t, young, old, fromFleet)

			// A hub that has lost its store finds in the record what it need not apply.
			again, n := e.recording(aged), min(history, fleetNodes*fleetTurn)
			again.feed.send(0, n, fromFleet)
			until(func() bool {
				s := again.node.status().Inbox[route.Name]
				return s.Done+s.Duplicates == uint64(n)
			})
			t.expect("messages applied twice", int(again.calls.Load()), 0)
		})
	})
}
