package outbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

// Enqueue adds m to tx and returns its ID. The message exists if and only if
// tx commits; after a rollback its ID means nothing and is given out again.
//
// It fails with [store.ErrInvalid], [store.ErrTooLarge] or [store.ErrFull]
// before it changes any message.
func (o *Outbox[Tx]) Enqueue(ctx context.Context, tx Tx, m Message) (string, error) {
	if err := m.check(&o.cfg); err != nil {
		return "", err
	}
	ln, err := o.laneFor(m)
	if err != nil {
		return "", err
	}
	return o.add(ctx, tx, func(l *ledger) (ids.ID, error) { return l.enqueue(ln, m) })
}

// EnqueueDead keeps m as a dead letter, however unfit it is, and returns its
// ID. It is for a caller who took m over from someone it can no longer tell
// that Enqueue refused it.
func (o *Outbox[Tx]) EnqueueDead(ctx context.Context, tx Tx, m Message, cause error) (string, error) {
	ln, err := o.laneFor(m)
	if err != nil {
		ln = o.numbered(defaultLog)
	}
	m.KeepLatest = false
	return o.add(ctx, tx, func(l *ledger) (ids.ID, error) {
		b, err := l.book(ln)
		if err != nil {
			return ids.ID{}, err
		}
		id, err := l.enqueueCounted(b, m)
		if err != nil {
			return id, err
		}
		r, _, err := b.row(b.last)
		if err != nil {
			return id, err
		}
		return id, l.park(b, r, deadLetter{cause: fmt.Sprint(cause)})
	})
}

func (o *Outbox[Tx]) add(ctx context.Context, tx Tx, put func(*ledger) (ids.ID, error)) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	var id ids.ID
	err := o.within(tx, func(l *ledger) (err error) {
		// The store lets one transaction write at a time, but goroutines may
		// share that one.
		o.appending.Lock()
		defer o.appending.Unlock()
		if id, err = put(l); err != nil {
			return err
		}
		l.data.Notify(o.wakeRelay)
		return l.save()
	})
	if err != nil {
		return "", fmt.Errorf("enqueue: %w", err)
	}
	return id.String(), nil
}

func (c *core) laneFor(m Message) (*lane, error) {
	name := m.Lane
	for i := 0; name == "" && i < len(c.cfg.Lanes); i++ {
		if subject.MatchAny(c.cfg.Lanes[i].Subjects, m.Subject) {
			name = c.cfg.Lanes[i].Name
		}
	}
	if name == "" {
		return c.numbered(defaultLog), nil
	}
	var known []string
	for _, ln := range c.lanes {
		if ln.offered && ln.Name == name {
			return ln, nil
		} else if ln.offered {
			known = append(known, ln.Name)
		}
	}
	return nil, fmt.Errorf("%w message: lane %.80q is not one of %s", store.ErrInvalid, name, strings.Join(known, ", "))
}

// enqueue writes nothing but the message while it can: as long as the log
// ends where the last append left it, and there is credit.
func (l *ledger) enqueue(ln *lane, m Message) (ids.ID, error) {
	log := l.data.Log(ln.number)
	last, err := log.Last()
	if err != nil {
		return ids.ID{}, err
	}
	if err := l.checkCredit(ln); err != nil {
		return ids.ID{}, err
	}
	if last >= ln.first && last == ln.tail.Load() && !m.KeepLatest {
		e := l.newEntry(ln, last+1, m)
		if rec := e.encode(); cost(rec) <= l.credit {
			if err := log.Put(last+1, rec); err != nil {
				return ids.ID{}, err
			}
			l.credit -= cost(rec)
			ln.tail.Store(last + 1)
			l.watchExpiry(&e)
			return e.id, nil
		}
	}
	b, err := l.book(ln)
	if err != nil {
		return ids.ID{}, err
	}
	return l.enqueueCounted(b, m)
}

// enqueueCounted appends with exact figures in hand.
func (l *ledger) enqueueCounted(b *book, m Message) (ids.ID, error) {
	ln := b.lane
	e := l.newEntry(ln, b.last+1, m)
	rec := e.encode()
	stale, err := b.replaceable(m)
	if err != nil {
		return e.id, err
	}
	if err := l.makeRoom(b, cost(rec), stale); err != nil {
		return e.id, err
	}
	if e.id.N == 1 {
		if err := l.keys.Put(placeKey(seriesKeys, e.origin), ln.series[:]); err != nil {
			return e.id, err
		}
	}
	if err := b.append(rec); err != nil {
		return e.id, err
	}
	// Only the write proves that the transaction's snapshot is the latest.
	if b.last <= ln.spent.Load() {
		l.wentBack.Store(true)
		wake(l.wakeUpkeep) // which ends Run
		return e.id, errWentBack
	}
	l.watchExpiry(&e)
	return e.id, b.markLatest(&e)
}

// errWentBack keeps a new message from getting the ID of one that was sent, for
// which the broker would drop it. SQLite's online restore leaves no other sign.
var errWentBack = fmt.Errorf("%w: the database must be opened again: it went back to an earlier state while it was open; stop the node before you restore a backup", store.ErrClosed)

func (l *ledger) newEntry(ln *lane, seq uint64, m Message) entry {
	return entry{
		Message: m,
		id:      ids.ID{Series: ln.series, N: seq - ln.first + 1},
		at:      l.now,
		date:    l.date(),
		origin:  place{ln.number, seq},
	}
}
