package app

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/edgepost/edgepost/app/internal/receipts"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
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

// Unanswered lists, by name, the nodes from which a hub's command has no receipt.
// It counts the nodes of [Node.Fleet], and those in enrolled, which says since when
// each is. A command to all asks those that the hub knew at its commit. The list is
// nil if the command asked for no receipts, or is older than those that are kept.
func (n *Node[Tx]) Unanswered(ctx context.Context, id string, enrolled map[string]time.Time) ([]string, error) {
	fleet := map[string]time.Time{}
	maps.Copy(fleet, enrolled)
	for _, m := range n.presence.Members() {
		if since, ok := fleet[m.Name]; !ok || m.FirstContact.Before(since) {
			fleet[m.Name] = m.FirstContact
		}
	}
	return n.receipts.Unanswered(ctx, id, fleet)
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

// PassOver records that a node will not read a hub's command any more, as a dead
// receipt in that node's name. The keys are those of a transaction on the node's
// store. It reports false if the command has a receipt from the node already. One
// that the node sends later takes its place.
func (n *Node[Tx]) PassOver(keys store.Keys, id, node, reason string) (bool, error) {
	if err := subject.CheckName(node); err != nil {
		return false, fmt.Errorf("%w node: %w", store.ErrInvalid, err)
	}
	return receipts.PassOver(keys, id, node, reason)
}
