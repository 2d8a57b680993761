package outbox

import (
	"context"

	"github.com/edgepost/edgepost/internal/layout"
)

// RetryAllDead makes every dead letter pending again, in the order of its key.
// It leaves, and counts as refused, those that can only be dropped and the later
// ones of their keys. It commits in steps, so the counts hold after an error too.
func (o *Outbox[Tx]) RetryAllDead(ctx context.Context) (retried, refused int, err error) {
	retried, met, err := o.eachDead(ctx, (*ledger).reviveIfFirst)
	return retried, met - retried, err
}

// DropAllDead deletes every dead letter that has a fault of its own. Those that
// only waited behind one become pending, as with [Outbox.DropDead]. It commits in
// steps, so the count holds after an error too.
func (o *Outbox[Tx]) DropAllDead(ctx context.Context) (dropped int, err error) {
	dropped, _, err = o.eachDead(ctx, func(l *ledger, b *book, d *deadLetter) (bool, error) {
		if !d.behind {
			return true, l.dropDead(b, d)
		}
		_, err := l.reviveIfFirst(b, d)
		return false, err
	})
	return dropped, err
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

// eachDead applies act to the dead letters of each lane in commit order, and
// returns how many it counted of all that it met. The relay waits meanwhile, so
// none can die again and be met twice.
func (c *core) eachDead(ctx context.Context, act deadAction) (counted, met int, err error) {
	err = c.exclusively(ctx, func() error {
		if err := c.update(ctx, (*ledger).parkHeldCopies); err != nil {
			return err
		}
		for _, ln := range c.lanes {
			for after := uint64(0); ; {
				var (
					seqs []uint64
					n    int
				)
				err := c.update(ctx, func(l *ledger) (err error) {
					if seqs, err = l.stepOfDead(place{ln.number, after + 1}); err != nil {
						return err
					}
					n, err = l.applyToDead(ln, seqs, act)
					return err
				})
				if err != nil {
					return err
				}
				if len(seqs) == 0 {
					break
				}
				counted, met, after = counted+n, met+len(seqs), seqs[len(seqs)-1]
			}
		}
		return nil
	})
	return counted, met, err
}

// stepOfDead returns the sequences of one step of a lane's dead letters.
func (l *ledger) stepOfDead(from place) (seqs []uint64, err error) {
	var step step
	for e, err := range l.keys.Scan(placeKey(deadKeys, from), layout.End(laneKey(deadKeys, from.lane))) {
		if err != nil {
			return nil, err
		}
		if !step.take(e.Value) {
			break
		}
		seqs = append(seqs, seqOf(e.Key))
	}
	return seqs, nil
}

func (l *ledger) applyToDead(ln *lane, seqs []uint64, act deadAction) (counted int, err error) {
	b, err := l.book(ln)
	if err != nil {
		return 0, err
	}
	for _, seq := range seqs {
		d, err := b.deadLetter(seq)
		if err != nil {
			return 0, err
		}
		counts, err := act(l, b, d)
		if err != nil {
			return 0, err
		}
		if counts {
			counted++
		}
	}
	return counted, nil
}
