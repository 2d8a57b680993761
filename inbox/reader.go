package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// reader brings in a route's messages under one prefix.
type reader struct {
	*route
	index  int
	prefix string
	// room gets a signal when a limit may have eased.
	room chan struct{}
	// interrupt ends the read under way.
	interrupt atomic.Pointer[context.CancelCauseFunc]
	// passage is how far it has got since it last stored its position.
	passage atomic.Pointer[passage]
}

func newReaders(r *route) []*reader {
	var readers []*reader
	for i, prefix := range r.cfg.Prefixes {
		readers = append(readers, &reader{route: r, index: i, prefix: prefix, room: make(chan struct{}, 1)})
	}
	return readers
}

func (rd *reader) query(b bookmark, found bool) transport.Query {
	q := transport.Query{Filter: subject.Join(rd.prefix, rd.Subject), Name: fmt.Sprintf("%s~%s~%d", rd.cfg.Name, rd.Name, rd.index)}
	q.AllowOmitted = true
	switch floor := *rd.floor.Load(); {
	case found && !b.rewound:
		q.After = b.Position
	case b.fromSeq > 1 && b.Stream != "":
		// Unlike StartSeq, this skips nothing of a stream that was re-created.
		q.After = transport.Position{Stream: b.Stream, Created: b.Created, Seq: b.fromSeq - 1}
	case b.fromSeq > 1:
		q.StartSeq = b.fromSeq
	case !b.fromTime.IsZero():
		q.StartTime = b.fromTime
	case !found && rd.StartNew:
		q.StartNew = true
	case floor.Seq > 0:
		q.After = floor
	}
	return q
}

var errRewound = errors.New("the route was rewound")

// follow reads until ctx ends, and starts over after whatever goes wrong.
func (in *Inbox[Tx]) follow(ctx context.Context, rd *reader) {
	defer rd.stall(rd.index, nil)
	defer in.saveAtStop(ctx, rd)
	for failures := 0; ; {
		start := time.Now()
		err := in.read(ctx, rd)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errRewound):
			continue
		case errors.Is(err, transport.ErrClosed):
			<-ctx.Done()
			return
		case errors.Is(err, transport.ErrDown):
			rd.stall(rd.index, nil) // The link's own state says it better.
		default:
			rd.stall(rd.index, fmt.Errorf("read %s: %w", subject.Join(rd.prefix, rd.Subject), err))
			in.abortIfClosed(ctx, err)
		}
		if failures++; time.Since(start) > time.Minute {
			failures = 1
		}
		backoff.Sleep(ctx, pauseAfter(failures))
	}
}

// reading is one call of a session's Read.
type reading struct {
	*reader
	mark    bookmark
	rewinds uint64
	// placed is false until mark is a position that was really reached.
	placed bool
	// opened is true once the first batch is dealt with.
	opened bool
}

func (in *Inbox[Tx]) read(ctx context.Context, rd *reader) error {
	session, err := in.link.Session(ctx)
	if err != nil {
		return err
	}
	readCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	rd.interrupt.Store(&cancel)

	g := &reading{reader: rd}
	var q transport.Query
	err = in.look(ctx, rd.route, func(t *txn) error {
		mark, found := t.bookmark(rd.prefix)
		if p := rd.passage.Load(); p.extends(mark) {
			mark.Position = p.to
		} else {
			rd.passage.Store(nil)
		}
		g.mark, g.rewinds, g.placed, q = mark, t.rewinds, found && !mark.rewound, rd.query(mark, found)
		return nil
	})
	if err != nil {
		return err
	}
	err = session.Read(readCtx, q, func(b transport.Batch) error { return in.take(readCtx, g, b) })
	if cause := context.Cause(readCtx); cause != nil {
		return cause
	}
	return err
}

// take stores a batch, in as many transactions as the route's limits need.
func (in *Inbox[Tx]) take(ctx context.Context, g *reading, b transport.Batch) error {
	defer func() { g.opened = true }()
	if in.broker.set(b.Now) {
		for _, r := range in.all() {
			signal(r.work)
		}
	}
	if !g.placed {
		b.Reset, b.Removed = false, 0 // A start that was only asked for has lost nothing.
	}
	floor := *g.floor.Load()
	deliveries := slices.DeleteFunc(slices.Clone(b.Messages), func(d transport.Delivery) bool { return belowFloor(floor, b.Position, d) })
	if len(deliveries) == 0 && g.placed && !b.Reset && b.Removed == 0 {
		g.pass(b.Position)
		g.stall(g.index, nil)
		return nil
	}
	items := make([]*item, len(deliveries))
	for i, d := range deliveries {
		items[i] = g.inbound(d, g.prefix, b.Position.Stream)
	}
	for blocked := false; ; blocked = true {
		var p progress
		// No write may put an older position over the one that is stored here.
		passed := g.passage.Swap(nil)
		err := in.update(ctx, g.route, func(t *txn) (err error) {
			p, err = g.step(t, b, items, blocked)
			return err
		})
		if err != nil || !p.saved {
			g.passage.Store(passed)
		}
		if err != nil {
			return err
		}
		if p.saved {
			g.logLosses(b, p.removed)
			g.mark, g.placed = p.mark, true
			items, b.Reset, b.Removed = items[p.taken:], false, 0
		}
		g.stall(g.index, p.limit)
		switch {
		case p.saved && len(items) == 0:
			return nil
		case errors.Is(p.limit, store.ErrFull):
			await(ctx, g.room, time.Minute) // Memos that age make room too.
		case p.limit != nil:
			await(ctx, g.room, forever)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

// progress is what one transaction made of a batch.
type progress struct {
	taken int
	saved bool
	mark  bookmark
	// removed is what it added to the route's count.
	removed uint64
	// limit is what stopped it, if it must wait for room.
	limit error
}

func (g *reading) step(t *txn, b transport.Batch, items []*item, blocked bool) (p progress, err error) {
	switch limit := uint64(t.MaxBacklog); {
	case t.rewinds != g.rewinds:
		return p, errRewound
	case t.forgetting:
		t.forgetSome()
		return p, nil
	case blocked && t.backlog() > limit-limit/8: // Not a commit for each message that leaves.
		return progress{limit: expected{t.backlogError()}}, nil
	}
	// A first position is stored even with no room, or StartNew would start anew.
	if p.taken, p.limit = t.accept(items); p.limit != nil && !errors.Is(p.limit, store.ErrFull) {
		p.limit = expected{p.limit}
	}
	p.mark = bookmark{Position: b.Position, latest: g.mark.latest}
	if !b.Reset {
		p.mark.lost = g.mark.lost
	}
	if p.taken > 0 {
		p.mark.latest = items[p.taken-1].Time
	} else if !g.placed && !g.mark.rewound && g.StartNew {
		p.mark.latest = b.Now
	}
	switch {
	case p.taken == len(items):
	case p.taken > 0:
		p.mark.Seq, p.mark.Time, p.mark.Scanned = items[p.taken-1].streamSeq, items[p.taken-1].Time, 0
	case !g.placed:
		p.mark.Seq, p.mark.Time, p.mark.Scanned = items[0].streamSeq-1, time.Time{}, 0
	default:
		return p, nil
	}
	if p.saved, p.removed = true, b.Removed; b.Removed > 0 && !g.opened {
		p.mark.lost = stretch{b.Position.Seq - b.Removed, b.Position.Seq}
		less(&p.removed, g.countedElsewhere(t, p.mark))
	}
	t.removed += p.removed
	t.putBookmark(g.prefix, p.mark)
	return p, nil
}

func (g *reading) logLosses(b transport.Batch, removed uint64) {
	log := g.cfg.Logger
	if b.Reset {
		log.Warn("a route's stream was re-created or rolled back; reading it again", "route", g.Name, "stream", b.Position.Stream)
	}
	if removed > 0 {
		log.Warn("a route may have missed messages: retention removed some before it could see whose they were", "route", g.Name, "stream", b.Position.Stream, "sequences", removed)
	}
}
