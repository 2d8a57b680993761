package app

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// A part is a feature that runs beside the outbox and the inbox. It uses them
// as a user's program could, and the node calls it through these four hooks, any
// of which may be nil. Parts are called in the order in which they were added.
type part[Tx any] struct {
	// run works until ctx ends, or returns nil once it has nothing more to do.
	// An error stops the node.
	run func(ctx context.Context) error
	// enqueued acts in the transaction that [Node.Enqueue] has just added m to.
	// An error fails that call, and its caller rolls tx back.
	enqueued func(ctx context.Context, tx Tx, id string, m outbox.Message) error
	// died acts in the transaction that makes an inbound message dead or expired.
	// An error undoes the transaction, and pauses the route.
	died func(ctx context.Context, tx Tx, s inbox.Settlement) error
	// status amends a status in which the link, outbox and inbox are filled in.
	status func(s *Status)
}

// add is called before the node runs or enqueues.
func (n *Node[Tx]) add(p part[Tx]) {
	n.parts = append(n.parts, p)
	if p.died != nil {
		n.inbox.OnDeadLetter(p.died)
	}
}

// Go has run work beside the node, each time that the node runs: it gets a context that
// ends when the node stops, and an error from it stops the node. It fails with
// [store.ErrConflict] if the node is running already.
func (n *Node[Tx]) Go(run func(ctx context.Context) error) error {
	if n.running.Load() {
		return fmt.Errorf("%w: node %s is running already, so add this before Run", store.ErrConflict, n.cfg.Name)
	}
	n.add(part[Tx]{run: run})
	return nil
}

// DB returns the database that [New] was given.
func (n *Node[Tx]) DB() store.DB[Tx] { return n.db }

// Link returns the link that [New] was given, which may be nil.
func (n *Node[Tx]) Link() transport.Link { return n.link }

// Config returns the node's settings, with what its name and role decide filled in.
func (n *Node[Tx]) Config() Config { return n.cfg }
