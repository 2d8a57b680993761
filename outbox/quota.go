package outbox

import (
	"fmt"

	"github.com/edgepost/edgepost/store"
)

// maxCredit bounds what is appended between two exact counts, and with that
// the work of each count.
const maxCredit = 64 << 10

// limit is how much of the quota may be in use after an append to a lane.
func (c *core) limit(urgent bool) int64 {
	if urgent {
		return c.cfg.Quota
	}
	return c.cfg.Quota - c.cfg.Quota/64
}

// makeRoom fits size more bytes into b. It gives up the stale message that
// the new one replaces, then history, then, if the lane allows it, the lane's
// oldest messages. If that is not enough it drops no message at all.
func (l *ledger) makeRoom(b *book, size int64, stale *row) error {
	books, err := l.allBooks()
	if err != nil {
		return err
	}
	limit := l.limit(b.lane.Urgent)
	if own := b.lane.Quota; size > limit || own > 0 && size > own {
		return fmt.Errorf("message %w: its %d bytes are more than the quota allows lane %s", store.ErrTooLarge, size, b.lane.Name)
	}
	if stale != nil {
		size -= stale.cost
	}
	overOwn := func() int64 {
		if b.lane.Quota == 0 {
			return 0
		}
		return b.used() + size - b.lane.Quota
	}
	overAll := func() int64 { return totalUsed(books) + size - limit }

	l.credit = 0
	if overOwn() <= 0 && overAll() <= 0 {
		l.credit = l.creditAfter(books, max(0, size))
	}
	if err := l.giveUpHistory([]*book{b}, overOwn); err != nil {
		return err
	}
	if err := l.giveUpHistory(books, overAll); err != nil {
		return err
	}
	if over := max(overOwn(), overAll()); over > 0 {
		switch dropped, err := b.dropOldest(over, stale); {
		case err != nil:
			return err
		case !dropped && overOwn() > 0:
			return l.refuse(fmt.Errorf("lane %s is %w: %d bytes of its quota of %d are in use", b.lane.Name, store.ErrFull, b.used(), b.lane.Quota))
		case !dropped:
			return l.refuse(fmt.Errorf("the outbox is %w: %d bytes of its quota of %d hold dead letters and messages that the broker has not confirmed",
				store.ErrFull, totalUsed(books), l.cfg.Quota))
		}
	}
	if stale == nil {
		return nil
	}
	return b.drop(stale, &b.dropped.Replaced)
}

// refuse saves the lanes' counts, and returns the refusal. The caller may commit
// all the same, and history that was given up in vain would then be gone from
// the log and still be counted.
func (l *ledger) refuse(refusal error) error {
	if err := l.save(); err != nil {
		return err
	}
	return refusal
}

// checkCredit cancels the credit if the latest append, to a lane other than
// ln, was rolled back. The room that its transaction made went with it.
func (l *ledger) checkCredit(ln *lane) error {
	other := l.lastLane
	if l.lastLane = ln; other == nil || other == ln {
		return nil
	}
	last, err := l.data.Log(other.number).Last()
	if err != nil || last != other.tail.Load() {
		l.credit = 0
	}
	return err
}

// creditAfter is what any lane can take once size more bytes are in use.
func (l *ledger) creditAfter(books []*book, size int64) int64 {
	credit := l.limit(false) - totalUsed(books)
	for _, b := range books {
		if b.lane.Quota > 0 {
			credit = min(credit, b.lane.Quota-b.used())
		}
	}
	return min(maxCredit, credit-size)
}

func totalUsed(books []*book) (total int64) {
	for _, b := range books {
		total += b.used()
	}
	return total
}

// giveUpHistory prunes until over is no longer positive, or none is left.
func (l *ledger) giveUpHistory(books []*book, over func() int64) error {
	for over() > 0 {
		b := largestHistory(books)
		if b == nil {
			return nil
		}
		if err := l.confirm(b); err != nil {
			return err
		}
		if err := l.prune(b, 0, over()); err != nil {
			return err
		}
	}
	return nil
}
