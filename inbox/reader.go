package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

var errRewound = errors.New("the route was rewound")

// follow reads a subscription until ctx ends, and starts over after whatever
// goes wrong.
func follow[Tx any](ctx context.Context, w worker[Tx], link transport.Link, sub *subscription) {
	defer w.route.activity.stall(sub.index, nil)
	for failures := 0; ctx.Err() == nil; {
		start, rd := time.Now(), &reader[Tx]{db: w.db, route: w.route, sub: sub}
		switch err := rd.read(ctx, link); {
		case ctx.Err() != nil, errors.Is(err, errRewound):
			continue
		case errors.Is(err, transport.ErrClosed):
			<-ctx.Done()
		case errors.Is(err, transport.ErrDown):
			w.route.activity.stall(sub.index, nil) // The status shows the link's own state.
			failures = 0                           // The link has a backoff of its own, and the next session may be short.
		default:
			w.route.activity.stall(sub.index, fmt.Errorf("read %s: %w", subject.Join(sub.prefix, w.route.cfg.Subject), err))
			w.abortIfClosed(ctx, err)
		}
		failures++
		if time.Since(start) > time.Minute {
			failures = 1
		}
		backoff.Sleep(ctx, pauseAfter(failures))
	}
	if sub.skipped.Load() != nil {
		// If this fails, the next run passes over the same messages again.
		_ = w.changeLate(ctx, func(t *txn) { sub.saveSkipped(&t.keys) })
	}
}

// reader stores what one call of a session's Read delivers.
type reader[Tx any] struct {
	db    *transactor[Tx]
	route *route
	sub   *subscription
	// at is how far the read has got, and rewinds is the route's count at its start.
	at      checkpoint
	rewinds uint64
	// reached is false while at is only a start that was asked for.
	reached bool
	// opened is true once the first batch is dealt with.
	opened bool
	// passing has the batches that follow at, up to seen. While it has any, only
	// the goroutine of storePassing may touch at.
	passing passing
	seen    transport.Position
	// fail ends the read.
	fail context.CancelCauseFunc
}

func (rd *reader[Tx]) read(ctx context.Context, link transport.Link) error {
	session, err := link.Session(ctx)
	if err != nil {
		return err
	}
	readCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	rd.sub.interrupt.Store(&cancel)
	rd.sub.wakeBackfill() // A commit that seemed to fail may have begun a hold.
	rd.passing.news, rd.fail = make(chan struct{}, 1), cancel

	var found bool
	err = rd.db.view(ctx, rd.route, func(t *txn) error {
		rd.at, found = loadCheckpoint(&t.keys, rd.sub.prefix)
		if s := rd.sub.skipped.Load(); s.extends(rd.at) {
			rd.at.pos = s.to
		} else {
			rd.sub.skipped.Store(nil)
		}
		rd.rewinds, rd.reached = t.counts.rewinds, found && !rd.at.rewound
		return nil
	})
	if err != nil {
		return err
	}
	err = session.Read(readCtx, rd.query(found), func(b transport.Batch) error { return rd.take(readCtx, b) })
	err = cmp.Or(context.Cause(readCtx), err)
	cancel(err)
	rd.passing.wait() // Nothing of this read is stored once the next has begun.
	return err
}

// query asks for what follows rd.at. Found says whether a checkpoint was stored.
func (rd *reader[Tx]) query(found bool) transport.Query {
	r, c := rd.route, rd.at
	q := transport.Query{Filter: subject.Join(rd.sub.prefix, r.cfg.Subject), Name: rd.sub.readerName(r), AllowOmitted: true}
	switch floor := *r.env.floor.Load(); {
	case rd.reached:
		q.After = c.pos
	case c.fromSeq > 1 && c.pos.Stream != "":
		// Unlike StartSeq, this skips nothing of a stream that was re-created.
		q.After = transport.Position{Stream: c.pos.Stream, Created: c.pos.Created, Seq: c.fromSeq - 1}
	case c.fromSeq > 1:
		q.StartSeq = c.fromSeq
	case !c.fromTime.IsZero():
		q.StartTime = c.fromTime
	case !found && r.cfg.StartNew:
		q.StartNew = true
	case floor.Seq > 0:
		q.After = floor
	}
	return q
}

// take deals with a batch. One that holds nothing for the route costs no write.
func (rd *reader[Tx]) take(ctx context.Context, b transport.Batch) error {
	r := rd.route
	if r.env.broker.set(b.Now) {
		for _, other := range rd.db.routes.all() {
			wake.Up(other.work)
		}
	}
	items := streamItems(r, b, rd.sub.prefix)
	gathered, first := rd.passing.add(r, b, items, rd.seen)
	rd.seen = b.Position
	if first {
		go rd.storePassing(ctx)
	}
	if gathered {
		return nil
	}
	rd.passing.wait()
	if ctx.Err() != nil {
		return context.Cause(ctx) // What was gathered may not be stored, so nothing may follow it.
	}
	defer func() { rd.opened = true }()
	if !rd.reached {
		b.Reset, b.Removed = false, 0 // A start that was only asked for has lost nothing.
	}
	if len(items) > 0 || !rd.reached || b.Reset || b.Removed > 0 {
		return rd.store(ctx, b, items)
	}
	if rd.sub.skip(rd.at.pos, b.Position) {
		r.env.skipped.Store(true)
	}
	rd.at.pos = b.Position
	r.activity.stall(rd.sub.index, nil)
	return nil
}

// storePassing stores what is gathered, until there is no more. After a failure
// it ends the read, and stores none of the rest.
func (rd *reader[Tx]) storePassing(ctx context.Context) {
	for {
		await(ctx, rd.passing.news, passingTime)
		b, items := rd.passing.next()
		if len(items) == 0 {
			return
		}
		if ctx.Err() != nil {
			continue
		}
		if err := rd.store(ctx, b, items); err != nil {
			rd.fail(err)
		}
	}
}

// progress is what one transaction made of a batch.
type progress struct {
	// saved is true if the checkpoint at was stored, behind the first taken items.
	saved bool
	at    checkpoint
	taken int
	// removed is what was added to the route's count of removed sequences.
	removed uint64
	// held are the senders that stay held back, of whom messages were passed over.
	held []string
	// limit is what stopped the transaction, if the reader must wait for room.
	limit error
}

// store stores a batch's items, in as many transactions as the route's limits need.
func (rd *reader[Tx]) store(ctx context.Context, b transport.Batch, items []*item) error {
	for blocked := false; ; blocked = true {
		var p progress
		// No write may put an older position over the one that is stored here.
		skipped := rd.sub.skipped.Swap(nil)
		err := rd.db.update(ctx, rd.route, func(t *txn) (err error) {
			p, err = rd.step(t, b, items, blocked)
			return err
		})
		if err != nil || !p.saved {
			rd.sub.skipped.Store(skipped)
		}
		if err != nil {
			return err
		}
		rd.passing.setSenders(p.held)
		if p.saved {
			rd.logLosses(b, p.removed)
			rd.at, rd.reached = p.at, true
			items, b.Reset, b.Removed = items[p.taken:], false, 0
		}
		rd.route.activity.stall(rd.sub.index, p.limit)
		switch {
		case p.saved && len(items) == 0:
			return nil
		case errors.Is(p.limit, store.ErrFull):
			await(ctx, rd.sub.room, time.Minute) // Guard records that age make room too.
		case p.limit != nil:
			await(ctx, rd.sub.room, forever)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

// step stores as many items as it can, with the checkpoint that follows them.
func (rd *reader[Tx]) step(t *txn, b transport.Batch, items []*item, blocked bool) (p progress, err error) {
	switch {
	case t.counts.rewinds != rd.rewinds:
		return p, errRewound
	case t.counts.memory.forgetting:
		t.memory.wipeSome()
		return p, nil
	case blocked && !backlogHasEased(t, readerLimit(t, b)):
		return progress{limit: backlogError(rd.route)}, nil
	}
	p = rd.accept(t, b, items)
	p.at = checkpoint{pos: b.Position, latest: rd.at.latest}
	if !b.Reset {
		p.at.lostAfter, p.at.lostLast = rd.at.lostAfter, rd.at.lostLast
	}
	if p.taken > 0 {
		p.at.latest = items[p.taken-1].msg.Time
	} else if !rd.reached && !rd.at.rewound && rd.route.cfg.StartNew {
		p.at.latest = b.Now
	}
	switch pos := &p.at.pos; {
	case p.taken == len(items):
	case p.taken > 0:
		pos.Seq, pos.Time, pos.Scanned = items[p.taken-1].streamSeq, p.at.latest, 0
	case !rd.reached: // A first position is stored even with no room, or StartNew would start anew.
		pos.Seq, pos.Time, pos.Scanned = items[0].streamSeq-1, time.Time{}, 0
	default:
		return p, nil
	}
	p.saved, p.removed = true, b.Removed
	if b.Removed > 0 && !rd.opened {
		p.at.lostAfter, p.at.lostLast = b.Position.Seq-b.Removed, b.Position.Seq
		subtract(&p.removed, rd.countedElsewhere(&t.keys, p.at))
	}
	t.counts.totals.removed += p.removed
	p.at.save(&t.keys, rd.sub.prefix)
	return p, nil
}

// accept brings the holds up to date, and has the items accepted.
func (rd *reader[Tx]) accept(t *txn, b transport.Batch, items []*item) (p progress) {
	holds, pos := openHolds(t, rd.sub), rd.at.pos
	if b.Reset || !rd.reached {
		pos = startOf(b, items)
		holds.resetTo(pos)
	}
	in := openIntake(t, rd.db.routes, len(items))
	defer in.close()
	p.taken, p.limit = accept(in, holds, pos, b, items)
	p.held = holds.flush()
	return p
}

// countedElsewhere returns how much of what c has lost was counted under another
// prefix already. A node's two prefixes lie in one stream.
func (rd *reader[Tx]) countedElsewhere(keys *keyspace, c checkpoint) (most uint64) {
	for _, sibling := range rd.route.subscriptions {
		if sibling == rd.sub {
			continue
		}
		other, _ := loadCheckpoint(keys, sibling.prefix)
		after, last := max(c.lostAfter, other.lostAfter), min(c.lostLast, other.lostLast)
		if sameStream(other.pos, c.pos) && last > after {
			most = max(most, last-after)
		}
	}
	return most
}

func (rd *reader[Tx]) logLosses(b transport.Batch, removed uint64) {
	if b.Reset {
		rd.route.warn("a route's stream was re-created or rolled back; reading it again", "stream", b.Position.Stream)
	}
	logRemoved(rd.route, b.Position.Stream, removed)
}

func logRemoved(r *route, stream string, removed uint64) {
	if removed > 0 {
		r.warn("a route may have missed messages: retention removed some before it could see whose they were", "stream", stream, "sequences", removed)
	}
}
