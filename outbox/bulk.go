package outbox

import (
	"context"

	"github.com/edgepost/edgepost/internal/layout"
)

// RetryAllDead makes every dead letter pending again, in the order of its key,
// and returns their number. Those that can only be dropped stay, and so do the
// later ones of their keys. It commits in steps, so the number holds after an
// error too.
func (o *Outbox[Tx]) RetryAllDead(ctx context.Context) (int, error) {
	return o.eachDead(ctx, (*ledger).reviveIfFirst)
}

// DropAllDead deletes every dead letter that has a fault of its own, and
// returns their number. Those that only waited behind one become pending, as
// with [Outbox.DropDead]. It commits in steps, so the number holds after an
// error too.
func (o *Outbox[Tx]) DropAllDead(ctx context.Context) (int, error) {
	return o.eachDead(ctx, func(l *ledger, b *book, d *deadLetter) (bool, error) {
		if !d.behind {
			return true, l.dropDead(b, d)
		}
		_, err := l.reviveIfFirst(b, d)
		return false, err
	})
}

// reviveIfFirst revives d if it can be sent, and no earlier message of its key
// is dead.
func (l *ledger) reviveIfFirst(b *book, d *deadLetter) (revived bool, err error) {
	if d.checkRetry(&l.cfg) != nil {
		return false, nil
	}
	earlier, err := l.deadBefore(&d.entry)
	if err != nil || earlier != 0 && d.replay == 0 {
		return false, err
	}
	return true, l.revive(b, d)
}

// A deadAction deals with one dead letter, and reports whether to count it.
type deadAction func(*ledger, *book, *deadLetter) (counted bool, err error)

// eachDead applies act to the dead letters of each lane in commit order. The
// relay waits meanwhile, so none can die again and be met twice.
func (c *core) eachDead(ctx context.Context, act deadAction) (count int, err error) {
	err = c.exclusively(ctx, func() error {
		if err := c.update(ctx, (*ledger).parkHeldCopies); err != nil {
			return err
		}
		for _, ln := range c.lanes {
			for next := uint64(1); next != 0; {
				var counted int
				err := c.update(ctx, func(l *ledger) (err error) {
					counted, next, err = l.stepOfDead(ln, next, act)
					return err
				})
				if err != nil {
					return err
				}
				count += counted
			}
		}
		return nil
	})
	return count, err
}

// stepOfDead applies act to one step of a lane's dead letters from the sequence
// first on. next is where the following step starts, or 0 after the last.
func (l *ledger) stepOfDead(ln *lane, first uint64, act deadAction) (counted int, next uint64, err error) {
	b, err := l.book(ln)
	if err != nil {
		return 0, 0, err
	}
	var (
		seqs []uint64
		step step
	)
	for e, err := range l.keys.Scan(placeKey(deadKeys, place{ln.number, first}), layout.End(laneKey(deadKeys, ln.number))) {
		if err != nil {
			return 0, 0, err
		}
		if !step.take(e.Value) {
			next = seqOf(e.Key)
			break
		}
		seqs = append(seqs, seqOf(e.Key))
	}
	for _, seq := range seqs {
		d, err := b.deadLetter(seq)
		if err != nil {
			return 0, 0, err
		}
		counts, err := act(l, b, d)
		if err != nil {
			return 0, 0, err
		}
		if counts {
			counted++
		}
	}
	return counted, next, nil
}
