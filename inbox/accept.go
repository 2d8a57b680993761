package inbox

import (
	"errors"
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
		if cause := it.Headers[transport.OmittedHeader]; cause != "" && value != nil {
			tooLarge = errors.New(cause)
		}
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
