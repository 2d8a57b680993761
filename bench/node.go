package main

import (
	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// node is edgepost as a library, with its default settings.
type node[Tx any] struct {
	app   *app.Node[Tx]
	state state[Tx]
	t     *trial
	db    store.DB[Tx]
}

func (e engine[Tx]) node(t *trial, link transport.Link, role app.Role) *node[Tx] {
	n := &node[Tx]{t: t}
	n.db, n.state = e.store(t)
	name := nodeName
	if role != app.RoleNode {
		name = "receiver"
	}
	var err error
	n.app, err = app.New(n.db, link, app.Config{Name: name, Role: role, Logger: t.log})
	t.check(err)
	return n
}

// dial returns a link that is up. It names its streams, as the binary does.
func dial(t *trial, url string, opts jetstream.Options) *jetstream.Link {
	opts.Streams = []jetstream.StreamConfig{{Name: "UP"}, {Name: "DOWN"}}
	link, err := jetstream.Dial(url, opts)
	t.check(err)
	_, err = link.Session(t.ctx)
	t.check(err)
	return link
}

func (n *node[Tx]) start() { go func() { n.t.check(n.app.Run(n.t.ctx)) }() }

func (n *node[Tx]) enqueue(tx Tx, i int) error {
	_, err := n.app.Enqueue(n.t.ctx, tx, outbox.Message{Subject: subject, Data: n.t.payloads.at(i)})
	return err
}

// write is the unit of work: a state row and message number i.
func (n *node[Tx]) write(row, i int) func(Tx) error {
	return func(tx Tx) error {
		if err := n.state.bump(tx, row); err != nil {
			return err
		}
		return n.enqueue(tx, i)
	}
}

// write is the same two writes with no edgepost.
func (b bare[Tx]) write(t *trial, row, i int) func(Tx) error {
	return func(tx Tx) error {
		if err := b.state.bump(tx, row); err != nil {
			return err
		}
		return b.add(tx, messageID(i), t.payloads.at(i))
	}
}

func (n *node[Tx]) status() app.Status {
	s, err := n.app.Status(n.t.ctx)
	n.t.check(err)
	return s
}
