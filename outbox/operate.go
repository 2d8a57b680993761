package outbox

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/store"
)

// Park makes a pending message a dead letter, so that its lane goes on. Later
// messages with its key follow it. If the link had it already, it may have
// arrived all the same.
func (o *Outbox[Tx]) Park(ctx context.Context, id string) error {
	return o.exclusively(ctx, func() error {
		return o.update(ctx, func(l *ledger) error {
			b, r, err := l.find(id)
			if err != nil {
				return err
			}
			if r.state != Pending {
				return fmt.Errorf("%w: message %s is %s, and only a pending one can be parked", store.ErrConflict, id, r.state)
			}
			return l.park(b, r.row, deadLetter{cause: "an operator parked it"})
		})
	})
}

// RetryDead makes a dead letter pending again, together with those that only
// waited behind it. They keep their IDs and their key's order, so it fails
// with [store.ErrConflict] while an earlier one of the key is dead.
func (o *Outbox[Tx]) RetryDead(ctx context.Context, id string) error {
	return o.release(ctx, id, func(l *ledger, b *book, d *deadLetter) error {
		if err := d.checkRetry(&l.cfg); err != nil {
			return fmt.Errorf("dead letter %s can only be dropped: %w", id, err)
		}
		switch earlier, err := l.deadBefore(&d.entry); {
		case err != nil:
			return err
		case earlier != 0 && d.replay == 0:
			list, err := readSeries(l.keys, b.lane.number)
			if err != nil {
				return err
			}
			return fmt.Errorf("%w: dead letter %v has the same key and comes first; retry or drop that one", store.ErrConflict, list.id(earlier))
		}
		if err := l.parkLaterCopies(d); err != nil {
			return err
		}
		return l.revive(b, d)
	})
}

// DropDead deletes a dead letter, and counts it as dropped. Those that only
// waited behind it become pending.
func (o *Outbox[Tx]) DropDead(ctx context.Context, id string) error {
	return o.release(ctx, id, (*ledger).dropDead)
}

// checkRetry says why d can never be sent.
func (d *deadLetter) checkRetry(cfg *Config) error {
	if !d.whole() {
		return fmt.Errorf("%w: it is damaged", store.ErrConflict)
	}
	// EnqueueDead lets in what must never reach the link.
	return d.check(cfg)
}

func (l *ledger) dropDead(b *book, d *deadLetter) error {
	if d.replay == 0 {
		list, err := readSeries(l.keys, b.lane.number)
		if err != nil {
			return err
		}
		b.dropped.Dead++
		b.untold = withHole(b.untold, list, d.seq, d.seq)
	}
	return b.removeDead(d)
}

// release applies fn to a dead letter, and then revives its followers in
// steps. Should that be cut short, the rest stay dead letters.
func (c *core) release(ctx context.Context, id string, fn func(*ledger, *book, *deadLetter) error) error {
	return c.exclusively(ctx, func() error {
		var (
			ln   *lane
			key  string
			more bool
		)
		err := c.update(ctx, func(l *ledger) error {
			b, seq, err := l.locate(id)
			if err != nil {
				return err
			}
			d, err := b.deadLetter(seq)
			if err != nil {
				return err
			}
			if d == nil {
				return fmt.Errorf("dead letter %s %w", id, store.ErrNotFound)
			}
			if err := fn(l, b, d); err != nil {
				return err
			}
			ln, key = b.lane, d.Key
			more, err = l.reviveFollowers(ln, key)
			return err
		})
		for err == nil && more {
			err = c.update(ctx, func(l *ledger) (err error) {
				more, err = l.reviveFollowers(ln, key)
				return err
			})
		}
		return err
	})
}

// reviveFollowers revives a step of the key's first dead letters, up to one
// that has a fault of its own.
func (l *ledger) reviveFollowers(ln *lane, key string) (more bool, err error) {
	b, err := l.book(ln)
	if err != nil {
		return false, err
	}
	seqs, err := l.deadOfKey(place{lane: ln.number}, key, stepRecords)
	if err != nil {
		return false, err
	}
	var size int64
	for _, seq := range seqs {
		d, err := b.deadLetter(seq)
		switch {
		case err != nil:
		case d == nil: // lost to damage
			err = l.keys.Delete(behindKey(place{ln.number, seq}, key))
		case !d.behind:
			return false, nil
		default:
			size += d.cost
			err = l.revive(b, d)
		}
		if err != nil || size > stepBytes {
			return true, err
		}
	}
	return len(seqs) == stepRecords, nil
}

// revive puts a dead letter back in its place if the relay has not passed
// that, and otherwise into a lane for copies.
func (l *ledger) revive(b *book, d *deadLetter) error {
	if err := b.removeDead(d); err != nil {
		return err
	}
	rec := d.entry.encode()
	if d.seq > b.sent && d.replay == 0 {
		return b.putBack(d.seq, rec)
	}
	if d.replay != 0 {
		return l.appendCopy(replayLog, rec)
	}
	if err := l.appendCopy(retryLog, rec); err != nil {
		return err
	}
	if d.Key != "" {
		b.retrying = l.numbered(retryLog).tail.Load()
	}
	return nil
}

func (l *ledger) appendCopy(number uint16, rec []byte) error {
	b, err := l.book(l.numbered(number))
	if err != nil {
		return err
	}
	l.credit = 0
	return b.append(rec)
}
