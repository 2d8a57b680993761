package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/record"
)

// lifetimes keeps a message's life from growing. A TTL counts running time, which
// misses the time that the node was off, idle before a crash, or a backup on a
// shelf. So a message goes out with the time that it has left by its true age, where
// that is less. The receiver then keeps it as expired, and no clock deletes anything.
//
// Uptime gives the true age within a boot. Across boots only dates can, and they may
// be wrong, so there a message's first sending goes by running time alone, unless
// the store was restored or Config.StrictTTL is set.
type lifetimes struct {
	opened   time.Duration // messages up to this running time are from earlier runs
	restored time.Duration // messages before this running time came with a backup
	taken    int64         // when that backup was made, in Unix milliseconds, or 0 if that is not known
	// marked means that the store had a backup's mark when it was opened.
	marked bool
}

// open finds out whether the store is a backup, or once was one.
func (l *lifetimes) open(ctx context.Context, s *storage) error {
	var mark *backup.Mark
	err := s.view(ctx, func(t *txn) error {
		stored, err := optional(t.keys, restoredKey())
		if err != nil {
			return err
		}
		r := record.Read(stored)
		l.opened, l.restored, l.taken = t.now, time.Duration(r.Int()), r.Int()
		mark, err = backup.Read(t.keys)
		return err
	})
	if err != nil || mark == nil {
		return err
	}
	l.marked, l.restored, l.taken = true, l.opened+1, 0
	if !mark.Guessed && !mark.Taken.IsZero() {
		l.taken = mark.Taken.UnixMilli()
	}
	return nil
}

// unmark replaces a backup's mark with what later runs need to know. It waits for
// Run, so that after a start that failed the next one still tells of the restore.
func (l *lifetimes) unmark(ctx context.Context, s *storage) error {
	if !l.marked {
		return nil
	}
	var w record.Writer
	w.Int(int64(l.restored))
	w.Int(l.taken)
	return s.update(ctx, func(t *txn) error {
		return errors.Join(t.keys.Put(restoredKey(), w), t.keys.Delete(backup.Key))
	})
}

// birth is what the sender needs to find a message's true age.
type birth struct {
	stamp clock.Stamp // the machine's clocks at the enqueue
	// byDate says that dates count if the message is from another boot.
	byDate bool
	// least is the age that it had in a backup, if it came with one.
	least time.Duration
}

// birthOf takes whether an earlier run may have sent the message.
func (l *lifetimes) birthOf(cfg *Config, e *entry, again bool) birth {
	b := birth{stamp: clock.Stamp{Date: e.enqueued}}
	if e.stamp.Boot != 0 {
		b.stamp.Boot, b.stamp.Uptime = e.stamp.Boot, e.stamp.Uptime+e.enqueued-e.stamp.Date
	}
	b.byDate = e.at <= l.opened && (again || cfg.StrictTTL || e.at < l.restored)
	if e.at < l.restored && l.taken != 0 {
		b.least = time.UnixMilli(l.taken).Sub(time.UnixMilli(e.enqueued))
	}
	return b
}

// timeLeft returns what is left of the item's TTL at the running time now. It is
// nothing if the item's age must go by dates, and they cannot be right.
func (d *dating) timeLeft(it *item, now time.Duration) time.Duration {
	left, born := it.deadline-now, it.birth.stamp
	if born.Boot == d.now.Boot && born.Uptime <= d.now.Uptime {
		return min(left, it.msg.TTL-time.Duration(d.now.Uptime-born.Uptime)*time.Millisecond)
	}
	if !it.birth.byDate {
		return left
	}
	// Dates that show less than the age which is already known are wrong.
	then, today, known := d.timeOf(born), d.timeOf(d.now), max(it.msg.TTL-left, it.birth.least)
	if then.IsZero() || today.IsZero() || today.Sub(then) < known-dateSlack-known/1000 {
		return 0
	}
	return it.msg.TTL - max(known, today.Sub(then))
}

// dateSlack is how far two dates may be out against each other, with both clocks
// counting as right.
const dateSlack = 20 * time.Second
