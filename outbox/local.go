package outbox

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// A message of a local lane is never pending: the transaction that enqueues it hands it
// to the local routes. The lane stores only dead letters.

// handOver gives a message to the local routes, in the transaction that it is bound to.
type handOver func(Lane, transport.Message) error

// OnLocal sets the way to the node's local routes, before the outbox is used. An app.Node
// sets its own. fn gets each message of a local lane in the transaction that enqueues
// it, and a dead letter of [Outbox.EnqueueDead], of any lane, in the one that retries it.
// It must not use the outbox, and if it refuses m it must leave no trace in tx.
func (o *Outbox[Tx]) OnLocal(fn func(ctx context.Context, tx Tx, lane Lane, m transport.Message) error) {
	o.onLocal = fn
}

// LaneOf returns the lane that takes m, with its defaults filled in.
func (o *Outbox[Tx]) LaneOf(m Message) (Lane, error) {
	ln, err := o.laneFor(m)
	if err != nil {
		return Lane{}, err
	}
	return ln.cfg, nil
}

// handOverIn binds the function of OnLocal to tx.
func (o *Outbox[Tx]) handOverIn(ctx context.Context, tx Tx) handOver {
	return func(l Lane, m transport.Message) error {
		switch {
		case o.onLocal != nil:
			return o.onLocal(ctx, tx, l, m)
		case l.Local:
			return fmt.Errorf("%w message: lane %s is local, and the outbox has no way to local routes: use an app.Node, or call OnLocal", store.ErrInvalid, l.Name)
		}
		return nil
	}
}

// enqueueLocal hands m over, unless it has to wait behind a dead letter of its key.
func (o *Outbox[Tx]) enqueueLocal(t *txn, ln *lane, m Message, to handOver) (ids.ID, error) {
	if m.Key != "" {
		_, held, err := intx.First(intx.Under(t.keys, aggregateKey(behindKeys, ln.number, m.Key)))
		if err != nil {
			return ids.ID{}, err
		}
		if held {
			return o.appendDead(t, ln, m, causeBehind, true)
		}
	}
	m.Time = o.TimeOf(m)
	id := ids.ID{Series: ln.handed.Series, N: ln.handed.N + 1}
	if err := to(ln.cfg, m.Wire(t.cfg.Name, id.String())); err != nil {
		return id, err
	}
	ln.handed = id
	return id, nil
}

// checkLocal refuses what a local lane cannot do.
func checkLocal(l Lane, m *Message) error {
	if l.Local && m.Receipt {
		return fmt.Errorf("%w message: lane %s is local, and a receipt comes only from another node", store.ErrInvalid, l.Name)
	}
	return nil
}

// handOverDead gives the local routes a dead letter that they have never been offered.
func (o *Outbox[Tx]) handOverDead(t *txn, ln *lane, d *entry) error {
	m, dating := d.msg, o.times.look()
	if m.Time.IsZero() {
		m.Time = dating.timeOf(d.stamp)
	}
	if err := checkLocal(ln.cfg, &m); err != nil {
		return err
	}
	return t.handOver(ln.cfg, m.wire(t.cfg.Name, d.id.String(), d.deadline()-t.now))
}

// removeLocalStub deletes the stub of a local lane's dead letter that is gone. Otherwise
// only a relay would ever get past it, and the node may have none.
func removeLocalStub(lt *laneTxn, d *entry) error {
	if !lt.lane.cfg.Local || !d.unoffered || d.seq <= lt.state.sent {
		return nil
	}
	lt.state.bytes -= cost(stub)
	return lt.log.Delete(d.seq, d.seq)
}
