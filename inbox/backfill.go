package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
)

const (
	// backfillTurn is how many messages a sender may fetch while another could.
	backfillTurn = 2048
	// keepRead is how long a read stays open for a sender that has no room.
	keepRead = 10 * time.Second
	// A search that finds no room among over manyHolds senders is followed by
	// searchPause, or stuck senders would slow each commit of the others.
	manyHolds, searchPause = 8, 100 * time.Millisecond
)

// errTurnOver ends a backfill's read with nothing wrong.
var errTurnOver = errors.New("the sender's turn is over")

// backfill fetches what a route's reader has passed over, for one sender at a
// time and for each in turn.
type backfill[Tx any] struct {
	w   worker[Tx]
	sub *subscription
	// sender is being read, or was last. Its hold stood at pos when it was last
	// stored or read here, and taken counts the messages of its turn.
	sender string
	pos    transport.Position
	taken  int
	// next is whose turn comes, if a read ended for that.
	next *hold
}

func (f *backfill[Tx]) run(ctx context.Context, link transport.Link) {
	activity, by := &f.w.route.activity, byBackfill-f.sub.index
	defer activity.stall(by, nil)
	for failures := 0; ctx.Err() == nil; {
		switch err := f.read(ctx, link); {
		case ctx.Err() != nil, errors.Is(err, errTurnOver):
			activity.stall(by, nil)
			failures = 0
			continue
		case errors.Is(err, transport.ErrClosed):
			<-ctx.Done()
		case errors.Is(err, transport.ErrDown):
			activity.stall(by, nil) // The status shows the link's own state.
			failures = 0
		default:
			activity.stall(by, fmt.Errorf("fetch what was held back of sender %s: %w", f.sender, err))
			f.w.abortIfClosed(ctx, err)
		}
		failures++
		backoff.Sleep(ctx, pauseAfter(failures))
	}
}

// read serves the next sender that has room, until its turn is over.
func (f *backfill[Tx]) read(ctx context.Context, link transport.Link) (err error) {
	h := f.next
	if h == nil {
		if h, err = f.awaitRoom(ctx); err != nil {
			return err
		}
	}
	f.sender, f.pos, f.taken, f.next = h.sender, h.pos, 0, nil
	session, err := link.Session(ctx)
	if err != nil {
		return err
	}
	r := f.w.route
	q := transport.Query{
		Name: f.sub.readerName(r) + "~held", Filter: subject.Join(f.sub.prefix, senderFilter(r.cfg.Subject, h.sender)),
		After: h.pos, AllowOmitted: true,
	}
	return session.Read(ctx, q, func(b transport.Batch) error { return f.take(ctx, b) })
}

// awaitRoom returns the hold of the next sender that has room.
func (f *backfill[Tx]) awaitRoom(ctx context.Context) (*hold, error) {
	for ctx.Err() == nil {
		next, held, err := f.search(ctx)
		switch {
		case next != nil || err != nil:
			return next, err
		case held == 0:
			f.w.route.activity.stall(byBackfill-f.sub.index, nil)
			await(ctx, f.sub.held, forever)
			continue
		case held > manyHolds:
			backoff.Sleep(ctx, searchPause)
		}
		if !await(ctx, f.sub.heldRoom, time.Minute) {
			// Messages that nobody takes must expire too, to give way.
			if err := f.w.change(ctx, func(t *txn) { t.queue.next() }); err != nil {
				return nil, err
			}
		}
	}
	return nil, ctx.Err()
}

// search looks at the holds in turn, that of f.sender last. It returns the first
// that has room, or else how many there are.
func (f *backfill[Tx]) search(ctx context.Context) (next *hold, held int, err error) {
	err = f.w.db.view(ctx, f.w.route, func(t *txn) error {
		hs := openHolds(t, f.sub)
		all := hs.list("", -1)
		later := slices.IndexFunc(all, func(h *hold) bool { return h.sender > f.sender })
		held, all = len(all), slices.Concat(all[max(later, 0):], all[:max(later, 0)])
		if held == 0 {
			return nil
		}
		q := measureQuota(t, f.w.db.routes)
		if i := slices.IndexFunc(all, func(h *hold) bool { return whyHeld(t, &q, h) == nil }); i >= 0 {
			next = all[i]
		}
		return nil
	})
	return next, held, err
}

// take stores a batch, in as many transactions as the sender's share needs.
func (f *backfill[Tx]) take(ctx context.Context, b transport.Batch) error {
	r := f.w.route
	items := streamItems(r, b, f.sub.prefix)
	for {
		var p refill
		err := f.w.db.update(ctx, r, func(t *txn) (err error) {
			p, err = f.step(t, b, items)
			return err
		})
		if err != nil {
			return err
		}
		logRemoved(r, b.Position.Stream, b.Removed)
		r.activity.stall(byBackfill-f.sub.index, nil)
		items, b.Reset, b.Removed = items[p.taken:], false, 0
		f.pos, f.taken = p.pos, f.taken+p.taken
		switch {
		case p.over:
			return errTurnOver
		case len(items) == 0:
			return nil
		case p.limit != nil && f.taken == 0:
			await(ctx, f.sub.heldRoom, time.Second) // A search does not see that the whole quota is full.
		}
		if err := f.awaitNextTurn(ctx); err != nil {
			return err
		}
	}
}

// awaitNextTurn returns nil if the next turn is the same sender's, and comes soon
// enough to keep the read and its batch.
func (f *backfill[Tx]) awaitNextTurn(ctx context.Context) (err error) {
	soon, cancel := context.WithTimeoutCause(ctx, keepRead, errTurnOver)
	defer cancel()
	if f.next, err = f.awaitRoom(soon); err != nil {
		return cmp.Or(context.Cause(soon), err)
	}
	if f.next.sender != f.sender {
		return errTurnOver
	}
	f.next, f.taken = nil, 0
	return nil
}

// refill is what one transaction made of a backfill's batch.
type refill struct {
	// The hold stands at pos, behind the first taken items, unless it is over.
	pos   transport.Position
	taken int
	over  bool
	// limit is what stopped the transaction, if the sender must wait for room.
	limit error
}

// step stores as many items as the sender has room and turn for, and moves its hold.
func (f *backfill[Tx]) step(t *txn, b transport.Batch, items []*item) (p refill, err error) {
	hs := openHolds(t, f.sub)
	h := hs.of(f.sender)
	if h == nil || !sameStream(h.pos, f.pos) || h.pos.Seq != f.pos.Seq {
		return p, errTurnOver // The reader has started again, and has ended the hold.
	}
	before := *h
	if b.Reset {
		h.pos = startOf(b, items)
	}
	in := openIntake(t, f.w.db.routes, len(items))
	defer in.close()
	var need uint64
	p.taken, need, p.limit = f.accept(in, h, items)
	switch {
	case p.taken == len(items):
		h.pos, h.need = b.Position, 0
	case items[p.taken].streamSeq > h.passed.any:
		h.passed.any = 0 // The reader has yet to meet this one, and all before it are taken.
	case p.taken > 0:
		h.stopBefore(items[p.taken-1].position(b.Position), items[p.taken], need)
	default:
		h.stopBefore(h.pos, items[0], need)
	}
	t.counts.totals.removed += b.Removed
	if *h != before || h.isOver() {
		hs.save(h)
	}
	p.pos, p.over = h.pos, h.isOver()
	return p, nil
}

// accept returns how many items it dealt with and, if a limit stopped it, that
// limit and the room that the next item needs.
func (f *backfill[Tx]) accept(in *intake, h *hold, items []*item) (taken int, need uint64, limit error) {
	t := in.t
	for n, it := range items {
		if it.streamSeq > h.passed.any || f.taken+n >= backfillTurn && t.counts.holds > 1 {
			return n, 0, nil
		}
		if mayComeEarly(it) && t.guards.series.has(it) {
			continue
		}
		a := in.prepare(it)
		if limit = in.overShare(a); limit == nil {
			limit = in.store(a, uint64(t.route.cfg.MaxBacklog))
		}
		if errors.Is(limit, errSpent) {
			return n, 0, nil
		} else if limit != nil {
			return n, roomFor(a.value), limit
		}
	}
	return len(items), 0, nil
}
