package inbox

import (
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// maxOffered bounds the messages that one transaction stores, since the
// application's writes wait for it.
const maxOffered = 2 * maxSteps

// errSpent means that a transaction has done enough, and the next one goes on.
var errSpent = errors.New("the transaction has done enough")

// intake stores a stream's items in one transaction, and drops the duplicates.
type intake struct {
	t     *txn
	quota quota
	// offered counts the calls of store.
	offered int
}

// openIntake readies a route for so many items. The caller closes the intake.
func openIntake(t *txn, routes *registry, items int) *intake {
	t.guards.prune(min(items, maxOffered))
	return &intake{t: t, quota: measureQuota(t, routes)}
}

func (in *intake) close() { in.t.guards.series.flush() }

// arrival is an item with what would be stored of it.
type arrival struct {
	it *item
	// stored is it, or what stands in for it if it is too large. Value is the
	// encoding of that, or nil if the route does not take the subject.
	stored *item
	value  []byte
}

func (in *intake) prepare(it *item) arrival {
	if !in.t.route.takes(it.msg.Subject) {
		return arrival{it: it}
	}
	a := arrival{it, it, it.encode()}
	tooLarge := in.quota.tooLarge(a.value)
	if cause := it.msg.Headers[transport.OmittedHeader]; cause != "" {
		tooLarge = errors.New(cause)
	}
	if tooLarge != nil {
		a.stored = emptied(it, tooLarge)
		a.value = a.stored.encode()
	}
	return a
}

// overShare returns an error if an arrival would take its sender past its share of the quota.
func (in *intake) overShare(a arrival) error {
	t, sender := in.t, a.it.msg.Sender
	fits := func() bool {
		return fitsShare(t, &in.quota, t.log.accounts.of(sender), roomFor(a.value), a.it.urgent())
	}
	if a.value == nil || !t.route.bySender() || fits() {
		return nil
	}
	t.queue.next() // Messages that nobody takes must expire too, to give way.
	if fits() {
		return nil
	}
	over := shareError(t, sender, t.log.accounts.of(sender))
	t.route.warnHeld.Do(func() { t.route.warn("a sender's messages wait in the stream, and other senders go on", "error", over) })
	return over
}

// store stores an arrival unless it is a duplicate. It fails with the limit that
// keeps it out, or with errSpent.
func (in *intake) store(a arrival, maxBacklog uint64) error {
	t := in.t
	if t.counts.log.backlog() >= maxBacklog {
		return backlogError(t.route)
	}
	in.offered++
	if in.offered > maxOffered {
		return errSpent
	}
	full := in.quota.makeRoom(a.value)
	if full != nil {
		t.queue.next() // Messages that nobody takes must expire too, to give way.
		full = in.quota.makeRoom(a.value)
	}
	if t.log.spent() {
		return errSpent
	}
	if full != nil {
		return full
	}
	t.counts.memory.latest = t.counts.memory.latest.max(a.it.pos())
	switch {
	case a.value == nil: // The numbers of the node's own traffic must not count as missing.
		t.guards.series.see(a.it)
	case a.stored != a.it && !t.guards.knows(a.it): // No guard notes it, so that a rewind can bring it in.
		addFresh(t, a.stored, a.value)
	default:
		acceptOne(t, a.it, a.value)
	}
	return nil
}

// acceptOne stores an item as value, unless a guard skips it.
func acceptOne(t *txn, it *item, value []byte) {
	sum := &t.counts.totals
	v, first := t.guards.onArrival(it, t.counts.log.end)
	if v != pass {
		sum.duplicates++
		if v == sameEvent {
			t.notifier.repeat(it, first)
		}
		return
	}
	if it.ident.absent != "" {
		sum.withoutField, sum.missingField = sum.withoutField+1, it.ident.absent
		t.route.warnAbsent.Do(func() {
			t.route.warn("messages lack a field that their route needs to find repeats; check its name", "missing", sum.missingField, "messages", sum.withoutField)
		})
	}
	addFresh(t, it, value)
}

func addFresh(t *txn, it *item, value []byte) {
	t.log.add(it, value)
	if t.route.mode == claimed && t.route.cfg.Versions == Strict {
		t.data.Notify(t.route.claims)
	}
}

// emptied returns what stands in for a message that is too large: a dead letter
// to be, without the payload. It has no version, so that to drop it does not
// make a strict route skip the message when it is read again.
func emptied(it *item, cause error) *item {
	short := func(s string) string { return s[:min(len(s), 256)] }
	m := Message{ID: short(it.msg.ID), Subject: short(it.msg.Subject), Sender: short(it.msg.Sender), Time: it.msg.Time}
	if short(it.msg.Key) == it.msg.Key {
		m.Key = it.msg.Key
	}
	if to, asked := it.addressee(); asked {
		m.MessageID, m.Headers = to.messageID, map[string]string{wire.ID: to.messageID, wire.Receipt: "1"}
	}
	fault := fmt.Sprintf("%v, drop this dead letter, which has no payload, and rewind the route to sequence %d", cause, it.streamSeq)
	return &item{msg: m, ident: identity{source: fromPosition, fault: fault}, streamSeq: it.streamSeq, emptied: true}
}

func backlogError(r *route) error {
	return expected{fmt.Errorf("fetching waits until the backlog is under its limit of %d messages", r.cfg.MaxBacklog)}
}
