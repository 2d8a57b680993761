package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wire"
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

// staysLocal reports whether a dead letter of ln is for the local routes alone.
func staysLocal(ln *lane, d *entry) bool { return d.local || d.unoffered && ln.cfg.Local }

// handOverDead gives the local routes a dead letter that they have never been offered.
// If it only waited behind another and they can never take it, that becomes its cause.
func (o *Outbox[Tx]) handOverDead(t *txn, lt *laneTxn, d *entry) error {
	m, l, dating := d.msg, lt.lane.cfg, o.times.look()
	if m.Time.IsZero() {
		m.Time = dating.timeOf(d.stamp)
	}
	l.Local = staysLocal(lt.lane, d)
	refusal := checkLocal(l, &m)
	if refusal == nil {
		refusal = t.handOver(l, m.wire(t.cfg.Name, d.id.String(), d.deadline()-t.now))
	}
	if !d.behind || !wire.Unsendable(refusal) {
		return refusal
	}
	d.cause, d.behind = refusal.Error(), false
	rec := d.encodeDead()
	lt.state.deadBytes += deadCost(rec) - d.cost
	return cmp.Or(t.keys.Put(seqKey(deadKeys, lt.lane.number, d.seq), rec), refusal)
}

// updateWhatFits runs a transaction that revives up to limit dead letters. A local route
// may never have room for a whole step, so a refusal halves the limit, down to least.
func (o *Outbox[Tx]) updateWhatFits(ctx context.Context, least int, fn func(t *txn, limit int) error) error {
	for limit := stepRecords; ; limit /= 2 {
		err := o.storage.update(ctx, func(t *txn) error { return fn(t, limit) })
		if limit <= least || !errors.Is(err, store.ErrFull) {
			return err
		}
	}
}

// removeLocalStub deletes the stub of a local lane's dead letter that is gone. Otherwise
// only a relay would ever get past it, and the node may have none.
func removeLocalStub(lt *laneTxn, d *entry) error {
	if !staysLocal(lt.lane, d) || d.seq <= lt.state.sent {
		return nil
	}
	lt.state.bytes -= cost(stub)
	return lt.log.Delete(d.seq, d.seq)
}
