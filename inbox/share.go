package inbox

import (
	"fmt"

	"github.com/edgepost/edgepost/store"
)

// overShare returns why a sender may not store a message that needs so many
// bytes, or nil. A route needs to hold the sender back for that.
func overShare(t *txn, q *quota, it *item, need uint64) error {
	sender := it.msg.Sender
	a := t.log.accounts.of(sender)
	if !fitsShare(t, q, a, need, it.urgent()) {
		return shareError(t, sender, a)
	}
	full := t.counts.log.backlog() >= uint64(t.route.cfg.MaxBacklog) && a.backlog >= t.route.longBacklog()
	if full && !(it.urgent() && t.log.turns.deserves(it, a)) {
		return backlogError(t.route)
	}
	return nil
}

// fitsShare reports whether a sender may have need more bytes. The first half of
// the route's room is anyone's. Beyond that a sender may hold the square of the
// part that is free, and three times that with an urgent message. So each sender that
// gets stuck takes less than the one before: a hundred still leave a hundredth.
func fitsShare(t *txn, q *quota, a account, need uint64, urgent bool) bool {
	mem, room := &t.counts.memory, q.share
	// Event IDs beyond half of the share are forgotten to make room.
	subtract(&room, mem.bytes-min(mem.eventBytes, mem.bytes)+min(mem.eventBytes, q.share/2)+t.counts.repeatBytes)
	used := t.counts.accounts.bytes
	if used == 0 || used+need <= room/2 {
		return true
	}
	if a.messages == 0 {
		return used+need <= room || !q.large(need)
	}
	free := float64(room - min(used, room))
	limit := free * free / float64(max(room, 1))
	if urgent {
		limit *= 3
	}
	return float64(a.bytes+need) <= limit && used+need <= room
}

func shareError(t *txn, sender string, a account) error {
	return fmt.Errorf("the inbox is %w for sender %s, which holds %d bytes in route %s, of a quota of %d: %s",
		store.ErrFull, sender, a.bytes, t.route.cfg.Name, t.route.env.cfg.Quota, remedy(&t.counts.log))
}

// whyHeld returns what a sender that is held back waits for, or nil if it has
// room. That is room for many messages, since each read of the stream has a cost.
func whyHeld(t *txn, q *quota, h *hold) error {
	if a := t.log.accounts.of(h.sender); !fitsShare(t, q, a, h.need+a.bytes/16, false) {
		return shareError(t, h.sender, a)
	}
	if !backlogHasEased(t, uint64(t.route.cfg.MaxBacklog)) {
		return backlogError(t.route)
	}
	return nil
}

// backlogHasEased reports whether a backlog that had reached limit is low enough
// to fetch again. To wait for that saves a commit for each message that leaves.
func backlogHasEased(t *txn, limit uint64) bool {
	return t.counts.log.backlog() < limit-limit/8
}
