package inbox

import (
	"fmt"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// crowdsOut reports whether the reader is to hold an item's sender back for the
// length of its backlog.
func crowdsOut(t *txn, it *item) bool {
	if t.counts.log.backlog() < uint64(t.route.cfg.MaxBacklog) || !t.route.bySender() {
		return false
	}
	a := t.log.accounts.of(it.msg.Sender)
	passes := it.urgent() && t.log.turns.deserves(it, a)
	return a.backlog >= t.route.longBacklog() && !passes
}

// heldBacklog is the backlog up to which the backfill fetches for one sender. It
// is the same for all, so that each gets as much of the handlers' time.
func heldBacklog(t *txn) uint64 {
	return max(uint64(t.route.cfg.MaxBacklog)/max(t.counts.holds, 1), t.route.longBacklog())
}

// fitsShare reports whether a sender may have need more bytes. The first half of
// the route's room is anyone's. Beyond that a sender may hold the square of the
// part that is free, and three times that with an urgent message. So each sender that
// gets stuck takes less than the one before: a hundred still leave a hundredth.
func fitsShare(t *txn, q *quota, a account, need uint64, urgent bool) bool {
	room, used := roomForMessages(t, q), t.counts.log.bytes
	subtract(&used, t.counts.accounts.expired)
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

// roomForMessages returns the route's share less the records that do not give way
// to a message. Event IDs beyond half of the share do.
func roomForMessages(t *txn, q *quota) uint64 {
	mem, room := &t.counts.memory, q.share
	kept := mem.bytes + t.counts.repeatBytes
	subtract(&kept, mem.eventBytes-min(mem.eventBytes, q.share/2))
	subtract(&room, kept)
	return room
}

func shareError(t *txn, sender string, a account) error {
	return fmt.Errorf("the inbox is %w for sender %s, which holds %d bytes in route %s, of a quota of %d: %s",
		store.ErrFull, sender, a.bytes, t.route.cfg.Name, t.route.env.cfg.Quota, remedy(&t.counts))
}

// whyHeld returns what a sender that is held back waits for, or nil if it has
// room. That is room for many messages, since each read of the stream has a cost.
func whyHeld(t *txn, q *quota, h *hold) error {
	a := t.log.accounts.of(h.sender)
	if !fitsShare(t, q, a, h.need+a.bytes/16, false) {
		return shareError(t, h.sender, a)
	}
	if a.backlog > heldBacklog(t)/2 || !backlogHasEased(t, backfillLimit(t.route)) {
		return backlogError(t.route)
	}
	return nil
}

// backfillLimit is the route's backlog at which the backfill stops for all senders.
// It is below readerLimit, since the next alarm lies in the reader's way.
func backfillLimit(r *route) uint64 { return uint64(r.cfg.MaxBacklog) * 3 / 2 }

// readerLimit is the route's backlog at which its reader stops. That is MaxBacklog
// itself unless some sender is, or is about to be, held back.
func readerLimit(t *txn, b transport.Batch) uint64 {
	limit := uint64(t.route.cfg.MaxBacklog)
	if b.Kept && t.route.bySender() && (t.counts.holds > 0 || t.log.turns.crowded()) {
		return 2 * limit
	}
	return limit
}

// backlogHasEased reports whether a backlog that had reached limit is low enough
// to fetch again. To wait for that saves a commit for each message that leaves.
func backlogHasEased(t *txn, limit uint64) bool {
	return t.counts.log.backlog() < limit-limit/8
}
