package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/join"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/deflated"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// exchanged is how many messages each node of a crowd sends, and gets. They are
// enough to fill both windows of a compressed stream.
const exchanged = 40

// crowd is a hub's enrolled nodes. They are the library, all in this process.
type crowd struct {
	fleet *fleet
	// commands counts what the nodes have handled, and the others their connections.
	commands, handshakes, compressed atomic.Int64
}

// measureHubMemory links nodes to a hub, uses each link both ways, and leaves
// them linked. Either all links must be compressed, or none.
func measureHubMemory(engine string, nodes int, compressed bool) func(*trial) {
	return func(t *trial) {
		c, n := &crowd{fleet: startFleet(t, engine, loopback)}, t.count(nodes)
		hub := c.fleet.hub
		t.figures[emptyMB] = hub.memory()
		t.figures[peakMB] = hub.peakMemory(func() {
			c.gather(n, func(*app.Node[*bbolt.Tx]) {})
			for i := range exchanged {
				hub.post("publish/all."+subject, t.payloads.at(i))
				until(func() bool { return int(c.commands.Load()) >= (i+1)*n })
			}
			time.Sleep(t.lasting(20 * time.Second))
		})
		t.figures[restingMB], t.figures[linkedNodes] = hub.memory(), float64(n)

		t.expect("messages in the stream", c.fleet.streams.stored(), exchanged*n)
		t.expect("commands handled", int(c.commands.Load()), exchanged*n)
		t.expect("connections", int(c.handshakes.Load()), n)
		if !compressed {
			n = 0
		}
		t.expect("compressed connections", int(c.compressed.Load()), n)
	}
}

// gather joins n nodes. prepare is called with each before it runs.
func (c *crowd) gather(n int, prepare func(*app.Node[*bbolt.Tx])) {
	const atOnce = 8
	var joining sync.WaitGroup
	for first := range atOnce {
		joining.Go(func() {
			for i := first; i < n; i += atOnce {
				c.join(fmt.Sprint("node", i), prepare)
			}
		})
	}
	joining.Wait()
}

// join enrols and starts a node, and returns when the hub has its readings.
func (c *crowd) join(name string, prepare func(*app.Node[*bbolt.Tx])) {
	t := c.fleet.t
	file, err := join.Read(c.fleet.enrol(name))
	t.check(err)
	link, err := file.Dial(join.Options{Link: jetstream.Options{Logger: t.log, NATS: []nats.Option{c.countHandshakes}}})
	t.check(err)
	db, _ := onBolt.store(t)
	cfg := file.Config()
	cfg.Logger = t.log
	node, err := app.New(db, link, cfg)
	t.check(err)
	t.check(node.Handle(inbox.Route{Name: "default", Subject: ">"}, func(context.Context, *bbolt.Tx, inbox.Message) error {
		c.commands.Add(1)
		return nil
	}))
	t.check(db.Update(t.ctx, func(tx *bbolt.Tx) (err error) {
		for i := 0; i < exchanged && err == nil; i++ {
			_, err = node.Enqueue(t.ctx, tx, outbox.Message{Subject: subject, Data: t.payloads.at(i)})
		}
		return err
	}))
	prepare(node)
	go func() { t.check(node.Run(t.ctx)) }()
	t.check(node.Flush(t.ctx))
}

func (c *crowd) countHandshakes(o *nats.Options) error {
	verify := o.TLSConfig.VerifyConnection
	o.TLSConfig.VerifyConnection = func(s tls.ConnectionState) error {
		c.handshakes.Add(1)
		if s.NegotiatedProtocol == deflated.Protocol {
			c.compressed.Add(1)
		}
		return verify(s)
	}
	return nil
}
