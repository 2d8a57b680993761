package inbox

import "context"

// A route is inherited if its ledger ends after the field watched. The release
// that wrote it stored IDs and keys as they were written, and CloudEvents
// without their source, so recallEvent and findAggregate look for those names
// too. It kept no index of expired dead letters, and no note of which events
// are yet to be applied, so both are made up for once.

// catchUp does that, in bounded transactions.
func (in *Inbox[Tx]) catchUp(ctx context.Context, r *route) error {
	for from := uint64(1); from != 0; {
		err := in.update(ctx, r, func(t *txn) error {
			from = t.catchUp(from)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// catchUp returns the Seq to go on from, or 0 at the end.
func (t *txn) catchUp(from uint64) (next uint64) {
	var size uint64
	for _, seq := range t.page(from, maxSteps, false) {
		if size > bulkBytes {
			break
		}
		next = seq + 1
		it, _ := t.read(seq)
		if it == nil {
			continue
		}
		if size += it.cost; it.state() == Expired {
			t.put(t.key(tagExpired, "", seq), nil)
		}
		if it.source == fromUser {
			t.noteUnapplied(it)
		}
	}
	t.behind = next != 0
	return next
}

// noteUnapplied runs before the route is registered, so it cannot know whether
// the route is global.
func (t *txn) noteUnapplied(it *item) {
	for _, scope := range []string{it.Sender, ""} {
		name := memoEvent + string(it.source) + scoped(scope, it.ID)
		if m := t.recall(name); m.found && !m.damaged && !m.normalised {
			m.n = it.Seq
			t.putMemo(name, m)
			return
		}
	}
}
