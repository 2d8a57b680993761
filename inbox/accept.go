package inbox

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// accept drops the duplicates among items and stores the rest, until a limit
// stops it or the transaction has done enough. It returns how many it dealt
// with, and which limit that was.
func (t *txn) accept(items []*item) (n int, limit error) {
	t.tidy(len(items))
	share, numbers := t.share(), t.numbering()
	defer numbers.flush()
	for _, it := range items {
		if t.backlog() >= uint64(t.MaxBacklog) {
			return n, t.backlogError()
		}
		var value []byte
		if t.takes(it.Subject) {
			value = it.encode()
		}
		tooLarge := t.tooLarge(share, value)
		if tooLarge != nil {
			value = emptied(it, tooLarge).encode()
		}
		err := t.makeRoom(&share, value)
		if err != nil {
			t.next() // Messages that nobody takes must expire too, to give way.
			err = t.makeRoom(&share, value)
		}
		if t.steps >= maxSteps {
			return n, nil
		}
		if err != nil {
			return n, err
		}
		t.latest = t.latest.max(it.place())
		if tooLarge != nil && !t.knows(it, numbers) {
			t.add(value) // Its ID is not noted, so that a rewind can bring it in.
		} else {
			t.acceptOne(it, value, numbers)
		}
		n++
	}
	return n, nil
}

// acceptOne stores value, unless it is nil or the message is a duplicate.
func (t *txn) acceptOne(it *item, value []byte, numbers *numbering) {
	// Even the node's own traffic is noted, or its numbers would count as missing.
	id, numbered := ids.Parse(it.MessageID)
	redelivered := numbered && numbers.see(t.trusted(it), id, it.Headers[wire.Dropped], it.place())
	switch {
	case value == nil:
	case redelivered:
		t.duplicates++
	default:
		t.addUnlessRepeat(it, value, it.source == fromUser || !numbered)
	}
}

// addUnlessRepeat stores a message, or with byEvent skips it if its event is known.
func (t *txn) addUnlessRepeat(it *item, value []byte, byEvent bool) {
	if byEvent {
		if earlier := t.noteEvent(it, t.end); earlier.found {
			t.skipRepeat(it, earlier)
			return
		}
	}
	t.countAbsence(it)
	t.add(value)
}

// knows reports whether acceptOne would skip a message, and notes nothing.
func (t *txn) knows(it *item, numbers *numbering) bool {
	if id, numbered := ids.Parse(it.MessageID); numbered && numbers.of(t.trusted(it), id.Series).has(id.N) {
		return true
	}
	_, event := t.recallEvent(it)
	return event.found
}

// trusted returns the sender that a series belongs to. A header will not do:
// only some of a series' messages carry it.
func (r *route) trusted(it *item) string {
	if r.cfg.SenderInSubject {
		return it.Sender
	}
	return ""
}

func (r *route) backlogError() error {
	return fmt.Errorf("fetching waits until the backlog is under its limit of %d messages", r.MaxBacklog)
}

// Wants reports whether a local route takes messages on the subject.
func (in *Inbox[Tx]) Wants(subject string) bool {
	for _, r := range in.all() {
		if r.Local && r.takes(subject) {
			return true
		}
	}
	return false
}

// Deliver gives the local routes a message that this node enqueues in tx. It
// fails with [store.ErrFull] if the quota is used up, and with
// [store.ErrTooLarge] if it could never hold the message. After any error tx
// must be rolled back.
func (in *Inbox[Tx]) Deliver(ctx context.Context, tx Tx, m transport.Message) error {
	for _, r := range in.all() {
		if !r.Local || !r.takes(m.Subject) {
			continue
		}
		if err := in.within(ctx, tx, r, func(t *txn) error { return t.deliver(m) }); err != nil {
			return fmt.Errorf("deliver %s to route %s: %w", m.Subject, r.Name, err)
		}
	}
	return nil
}

func (t *txn) deliver(m transport.Message) error {
	if t.closed.Load() {
		return errClosed
	}
	it := newItem(m)
	if it.Sender = t.cfg.Name; it.ID == "" {
		it.ID, it.source = rand.Text(), fromPlace
	}
	t.identify(it, int64(t.clock.Now()))
	t.tidy(1)
	value, share := it.encode(), t.share()
	if err := t.tooLarge(share, value); err != nil {
		return err
	}
	if err := t.makeRoom(&share, value); err != nil {
		return err
	}
	// Nothing resends a local message, so only its event ID can repeat.
	t.addUnlessRepeat(it, value, it.source == fromUser)
	return nil
}
