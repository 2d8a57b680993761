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
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

const (
	// maxVisit is how many messages a sender may fetch while another could.
	maxVisit = 2048
	// keepRead is how long a read stays open for a sender that has no room.
	keepRead = 10 * time.Second
	// A search that finds no room among over manyHolds senders is followed by
	// searchPause, or stuck senders would slow each commit of the others.
	manyHolds, searchPause = 8, 100 * time.Millisecond
)

// errVisitOver ends a backfill's read with nothing wrong.
var errVisitOver = errors.New("the visit to the sender is over")

// backfill fetches what a route's reader has passed over, and visits one
// sender after the other for that.
type backfill[Tx any] struct {
	w   worker[Tx]
	sub *subscription
	// sender is being read, or was last. Its hold stood at pos when it was last
	// stored or read here, and taken counts the messages of this visit.
	sender string
	pos    transport.Position
	taken  int
	// next is whom to visit, if a read ended for that.
	next *hold
}

// reporter is what the backfill's stalls are noted under.
func (f *backfill[Tx]) reporter() int { return byBackfill - f.sub.index }

func (f *backfill[Tx]) run(ctx context.Context, link transport.Link) {
	activity, by := &f.w.route.activity, f.reporter()
	defer activity.stall(by, nil)
	for failures := 0; ctx.Err() == nil; {
		switch err := f.read(ctx, link); {
		case ctx.Err() != nil, errors.Is(err, errVisitOver):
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

// read serves the next sender that has room, for one visit.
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
			f.w.route.activity.stall(f.reporter(), nil)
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

// search looks at the holds in order, that of f.sender last. It returns the first
// that has room, or else how many there are.
func (f *backfill[Tx]) search(ctx context.Context) (next *hold, held int, err error) {
	err = f.w.db.view(ctx, f.w.route, func(t *txn) error {
		if t.counts.holds == 0 {
			return nil
		}
		hs, q := openHolds(t, f.sub), measureQuota(t, f.w.db.routes)
		// The next few are likely to do, which saves reading them all for each visit.
		for _, limit := range []int{manyHolds, -1} {
			all := hs.list(f.sender, limit)
			if limit < 0 {
				all = append(all, slices.DeleteFunc(hs.list("", -1), func(h *hold) bool { return h.sender > f.sender })...)
			}
			held = len(all)
			if i := slices.IndexFunc(all, func(h *hold) bool { return whyHeld(t, &q, h) == nil }); i >= 0 {
				next = all[i]
				break
			}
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
		r.activity.stall(f.reporter(), p.full)
		items, b.Reset, b.Removed = items[p.taken:], false, 0
		f.pos, f.taken = p.pos, f.taken+p.taken
		switch {
		case p.over:
			return errVisitOver
		case len(items) == 0:
			return nil
		case p.full != nil: // No other sender has room either.
			await(ctx, f.sub.heldRoom, time.Minute)
			continue
		case p.limited && f.taken == 0:
			await(ctx, f.sub.heldRoom, time.Second) // The search saw room that a large message cannot use.
		}
		if err := f.awaitNextVisit(ctx); err != nil {
			return err
		}
	}
}

// awaitNextVisit returns nil if the next visit is to the same sender, and comes soon
// enough to keep the read and its batch.
func (f *backfill[Tx]) awaitNextVisit(ctx context.Context) (err error) {
	soon, cancel := context.WithTimeoutCause(ctx, keepRead, errVisitOver)
	defer cancel()
	if f.next, err = f.awaitRoom(soon); err != nil {
		return cmp.Or(context.Cause(soon), err)
	}
	if f.next.sender != f.sender {
		return errVisitOver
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
	// limited is true if the sender must wait for room, and full says why if that
	// is because the route has none for anyone.
	limited bool
	full    error
}

// step stores as many items as the sender has room for and the visit allows, and moves its hold.
func (f *backfill[Tx]) step(t *txn, b transport.Batch, items []*item) (p refill, err error) {
	hs := openHolds(t, f.sub)
	h := hs.of(f.sender)
	if h == nil || !sameStream(h.pos, f.pos) || h.pos.Seq != f.pos.Seq {
		return p, errVisitOver // The reader has started again, and has ended the hold.
	}
	before := *h
	if b.Reset {
		h.pos, h.early = startOf(b, items), 0
	}
	in := openIntake(t, f.w.db.routes, len(items))
	defer in.close()
	taken, need, limit := f.accept(in, h, items)
	p.taken, p.limited = taken, limit != nil
	if errors.Is(limit, store.ErrFull) && t.counts.bytes()+need > in.quota.share && !in.quota.large(need) {
		p.full = limit
	}
	switch {
	case len(items) == 0:
		h.pos = b.Position
	case p.taken == len(items):
		h.pos, h.need = b.Position, 0
	case items[p.taken].streamSeq > h.passed.any:
		h.end() // The reader has yet to meet this one, and all before it are taken.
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
		if it.streamSeq > h.passed.any || f.taken+n >= maxVisit && t.counts.holds > 1 {
			return n, 0, nil
		}
		// The route's subject may have changed since the hold began.
		if cameEarly := it.urgent() && it.streamSeq <= h.early; cameEarly || !subject.Match(t.route.cfg.Subject, it.msg.Subject) {
			continue
		}
		a := in.prepare(it)
		limit = in.overShare(a)
		if t.log.accounts.of(f.sender).backlog >= heldBacklog(t) {
			limit = backlogError(t.route)
		}
		if limit == nil {
			limit = in.store(a, backfillLimit(t.route))
		}
		if errors.Is(limit, errSpent) {
			return n, 0, nil
		} else if limit != nil {
			return n, roomFor(a.value), limit
		}
	}
	return len(items), 0, nil
}
