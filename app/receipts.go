package app

import (
	"context"

	"github.com/edgepost/edgepost/app/internal/receipts"
	"github.com/edgepost/edgepost/inbox"
)

// Receipt says how a message ended in one route of one node.
type Receipt struct {
	Node  string `json:"node"`
	Route string `json:"route"`
	// State is done, dead or expired. A dead letter that is retried with
	// success turns its receipt to done.
	State inbox.State `json:"state"`
	Error string      `json:"error,omitempty"`
}

// Receipts returns those that have come for a message that asked for them.
// The latest hundred thousand or so are kept.
func (n *Node[Tx]) Receipts(ctx context.Context, id string) (all []Receipt, err error) {
	stored, err := n.receipts.List(ctx, id)
	for _, r := range stored {
		all = append(all, Receipt(r))
	}
	return all, err
}

// WaitReceipt waits for a message's first receipt. It fails with
// [store.ErrConflict] if the message was dropped or became a dead letter here.
func (n *Node[Tx]) WaitReceipt(ctx context.Context, id string) (Receipt, error) {
	r, err := n.receipts.Wait(ctx, id)
	return Receipt(r), err
}

func (n *Node[Tx]) addReceipts(lane string) {
	n.receipts = receipts.New(n.db, n.outbox, n.inbox, receipts.Options{
		Node: n.cfg.Name, Hub: n.cfg.Role == RoleHub, Lane: lane, Logger: n.cfg.Logger,
	})
	p := part[Tx]{
		enqueued: n.receipts.Expect,
		status:   func(s *Status) { n.receipts.HideRoute(s.Inbox, s.Link.State == "up") },
	}
	if n.link != nil && n.cfg.Role != "" {
		p.run = n.receipts.Run
	}
	n.add(p)
}
