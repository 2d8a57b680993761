package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

const (
	receiptSubject = wire.Own + ".receipt"
	receiptRoute   = "_receipts"
)

// receiptLaneBeside names a lane for receipts that is none of the user's, whose
// policy could hold them back or drop them. Their own lane keeps them from
// waiting behind a backlog, and from leaving holes in the numbers that a hub's
// routes see.
func receiptLaneBeside(lanes []outbox.Lane) string {
	name := "receipts"
	for slices.ContainsFunc(lanes, func(l outbox.Lane) bool { return l.Name == name }) {
		name = "edgepost-" + name
	}
	return name
}

// Receipt says how a message ended in one route of one node.
type Receipt struct {
	Node  string `json:"node"`
	Route string `json:"route"`
	// State is done, dead or expired. A dead letter that is retried with
	// success turns its receipt to done.
	State inbox.State `json:"state"`
	Error string      `json:"error,omitempty"`
}

// receiptMessage is a receipt's payload.
type receiptMessage struct {
	ID string `json:"id"`
	Receipt
}

// Receipts returns those that have come for a message that asked for them.
// The latest hundred thousand or so are kept.
func (n *Node[Tx]) Receipts(ctx context.Context, id string) (receipts []Receipt, err error) {
	parsed, ok := ids.Parse(id)
	if !ok {
		return nil, fmt.Errorf("%w message ID %.80q: it should look like ep.<series>.<number>", store.ErrInvalid, id)
	}
	err = n.db.View(ctx, intx.Keys(n.db, func(keys store.Keys) (err error) {
		receipts, err = readReceipts(keys, parsed)
		return err
	}))
	return receipts, err
}

// WaitReceipt waits for a message's first receipt. It fails with
// [store.ErrConflict] if the message was dropped or became a dead letter here.
func (n *Node[Tx]) WaitReceipt(ctx context.Context, id string) (Receipt, error) {
	for tries := 1; ; tries++ {
		receipts, err := n.Receipts(ctx, id)
		if err != nil {
			return Receipt{}, err
		}
		if len(receipts) > 0 {
			return receipts[0], nil
		}
		switch m, err := n.outbox.Lookup(ctx, id); {
		case errors.Is(err, store.ErrNotFound): // it may have left history already
		case err != nil:
			return Receipt{}, err
		case m.State == outbox.Dead || m.State == outbox.Dropped:
			return Receipt{}, fmt.Errorf("%w: message %s is %s here, so no receipt will come", store.ErrConflict, id, m.State)
		case !m.Receipt:
			return Receipt{}, fmt.Errorf("%w call: message %s asked for no receipt", store.ErrInvalid, id)
		}
		if !backoff.Sleep(ctx, backoff.Delay(tries, 5*time.Millisecond, 250*time.Millisecond)) {
			return Receipt{}, ctx.Err()
		}
	}
}

// sendReceipt answers a message in the transaction that settles it.
func (n *Node[Tx]) sendReceipt(ctx context.Context, tx Tx, s inbox.Receipt) error {
	id, ours := ids.Parse(s.MessageID)
	if n.cfg.Role == "" || !ours {
		return nil
	}
	r := Receipt{Node: n.cfg.Name, Route: s.Route.Name, State: s.Outcome}
	if s.Err != nil {
		r.Error = oneLine(s.Err.Error())
	}
	if s.Route.Local {
		return n.keepReceipt(tx, id, r)
	}
	m := outbox.Message{Subject: receiptSubject, Lane: n.cfg.receiptLane()}
	if n.cfg.Role == RoleHub {
		m.Subject = s.Sender + "." + receiptSubject
	}
	var err error
	if m.Data, err = json.Marshal(receiptMessage{id.String(), r}); err != nil {
		return err
	}
	if _, err = n.outbox.Enqueue(ctx, tx, m); unfit(err) {
		n.cfg.Logger.Warn("a receipt cannot be sent", "id", id.String(), "error", err)
		return nil
	}
	return err
}

// takeReceipt is the handler of the route for receipts.
func (n *Node[Tx]) takeReceipt(_ context.Context, tx Tx, m inbox.Message) error {
	var r receiptMessage
	err := json.Unmarshal(m.Data, &r)
	if n.cfg.Role == RoleHub {
		r.Node = m.Sender
	}
	id, ok := ids.Parse(r.ID)
	final := r.State == inbox.Done || r.State == inbox.Dead || r.State == inbox.Expired
	if err != nil || !ok || !final || subject.CheckName(r.Node) != nil || subject.CheckName(r.Route) != nil {
		n.cfg.Logger.Warn("a malformed receipt is ignored", "subject", m.Subject)
		return nil
	}
	r.Error = oneLine(r.Error)
	return n.keepReceipt(tx, id, r.Receipt)
}

func (n *Node[Tx]) keepReceipt(tx Tx, id ids.ID, r Receipt) error {
	data, err := n.db.Data(tx)
	if err != nil {
		return err
	}
	return putReceipt(data.Keys(), id, r)
}

// expectReceipts notes in tx that this node asks for receipts. One that never
// does spares its link and its hub the readers for them.
func (n *Node[Tx]) expectReceipts(tx Tx) error {
	if n.takesReceipts.Load() {
		return nil
	}
	data, err := n.db.Data(tx)
	if err != nil {
		return err
	}
	data.Notify(n.receiptAsked)
	return data.Keys().Put(receiptsAskedKey, nil)
}

// watchReceipts adds the route for receipts once one has been asked for.
func (n *Node[Tx]) watchReceipts(ctx context.Context) {
	for failures := 0; !n.takesReceipts.Load(); {
		switch err := n.routeReceipts(ctx); {
		case ctx.Err() != nil:
			return
		case errors.Is(err, store.ErrNotFound):
			select {
			case <-n.receiptAsked:
			case <-ctx.Done():
			}
		case err != nil:
			if failures++; failures == 1 {
				n.cfg.Logger.Warn("the node cannot take receipts yet", "error", err)
			}
			backoff.Sleep(ctx, backoff.Delay(failures, time.Second, time.Minute))
		}
	}
}

func (n *Node[Tx]) routeReceipts(ctx context.Context) error {
	err := n.db.View(ctx, intx.Keys(n.db, func(keys store.Keys) error {
		_, err := keys.Get(receiptsAskedKey)
		return err
	}))
	if err != nil && !errors.Is(err, store.ErrCorrupt) {
		return err
	}
	route := inbox.Route{Name: receiptRoute, Subject: receiptSubject}
	if n.cfg.Role == RoleHub {
		route.Subject = "*." + receiptSubject
	}
	err = n.inbox.Handle(route, n.takeReceipt)
	n.takesReceipts.Store(err == nil)
	return err
}

// checkForFleet refuses what only makes sense with a role, or would pass for
// the node's own traffic.
func (c *Config) checkForFleet(m outbox.Message) error {
	first, rest, addressed := strings.Cut(m.Subject, ".")
	if c.Role == RoleHub {
		if !addressed && subject.Check(m.Subject) == nil {
			return fmt.Errorf("%w message: subject %q on a hub must start with a node's name or with all, as in all.%[2]s", store.ErrInvalid, m.Subject)
		}
		first, _, _ = strings.Cut(rest, ".")
	}
	switch {
	case first == wire.Own:
		return fmt.Errorf("%w message: subject %q is reserved, since nodes keep %s for themselves", store.ErrInvalid, m.Subject, wire.Own)
	case m.Receipt && c.Role == "":
		return fmt.Errorf("%w message: a receipt needs a way back, so give the node a Role", store.ErrInvalid)
	}
	return nil
}
