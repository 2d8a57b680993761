package inbox

import (
	"cmp"
	"context"
	"fmt"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// Put gives messages to a route that is [Route.Direct], in tx. Each stands for the whole
// state of its key, and replaces the key's earlier message. That one is skipped, even if
// it is a dead letter. If a handler has it, the new one waits for that attempt to end.
//
// Put stores the first messages, until the route's MaxBacklog or the quota keeps one out.
// It returns how many, and fails with [store.ErrFull] or [store.ErrTooLarge] if that is
// none. After an error tx must be rolled back.
func (in *Inbox[Tx]) Put(ctx context.Context, tx Tx, route string, messages []transport.Message) (stored int, err error) {
	r, err := in.routes.named(route)
	if err != nil {
		return 0, err
	}
	if !r.cfg.Direct {
		return 0, fmt.Errorf("%w: route %s is not Direct, so no message can be put into it", store.ErrConflict, route)
	}
	var refusal error
	err = in.db.within(ctx, tx, r, func(t *txn) error {
		q := measureQuota(t, &in.routes)
		for ; stored < len(messages); stored++ {
			if refusal = putOne(t, q, localItem(r, messages[stored])); refusal != nil {
				break
			}
		}
		return nil
	})
	if err != nil || stored == 0 {
		return 0, cmp.Or(err, refusal)
	}
	return stored, nil
}

func putOne(t *txn, q quota, it *item) error {
	if limit := t.route.cfg.MaxBacklog; t.counts.log.backlog() >= uint64(limit) {
		return fmt.Errorf("route %s is %w: its backlog is at the limit of %d messages", t.route.cfg.Name, store.ErrFull, limit)
	}
	it.ident.source = fromPut
	value, earlier := it.encode(), replaceable(t, it)
	if earlier != nil {
		q.share += earlier.cost // Dead letters that fill the quota must not keep their successors out.
	}
	if err := q.tooLarge(value); err != nil {
		return err
	}
	if err := q.makeRoom(value); err != nil {
		return err
	}
	// To make room may have evicted the earlier one.
	if earlier != nil && t.log.find(earlier.msg.Seq) != nil {
		t.settler.finish(earlier, true)
	}
	addFresh(t, it, value)
	t.guards.latest.note(it)
	return nil
}

// replaceable returns the earlier message of an item's key, if that can be skipped now.
// The queue skips one that is fresh, and one that is out gives way when it fails.
func replaceable(t *txn, it *item) *item {
	earlier := t.log.find(t.guards.latest.seq(it))
	if earlier == nil || earlier.msg.Key != it.msg.Key || earlier.phase == fresh || earlier.state() == Processing {
		return nil
	}
	return earlier
}
