package inbox

import (
	"context"
	"errors"
	"time"
)

// A handler of HandleBatch gets at most maxBulk messages. After a failure it gets
// fewer, down to minBulk, so that a run of bad messages does not cost a full batch each.
const minBulk, maxBulk = 16, 1000

// HandleBatch adds a route whose handler does work outside the database for many
// messages at once, before or during Run. It gets one batch at a time, in order, of up
// to 1,000 messages or about 2 MiB. A batch is whatever is there: nothing waits for more.
// As with [Inbox.HandleOutside] the work is done at least once, so pass each
// IdempotencyKey on. The messages have no Lease, and [Route.Timeout] is for the whole batch.
//
// What fn returns decides what follows:
//
//   - nil: all are done.
//   - [Unavailable]: none is, and the route waits.
//   - [Outcomes], as from [FailedAt]: each has its own result. A batch may have several
//     messages with one key, so try none behind one of its key that has failed.
//   - Any other error: none is done. They come again in ever smaller batches, and the
//     error counts only against a message that fails alone.
func (in *Inbox[Tx]) HandleBatch(route Route, fn func(ctx context.Context, batch []Message) error) error {
	return in.add(route, inBulk, fn != nil, func(ctx context.Context, w worker[Tx]) {
		b := &bulkRunner[Tx]{w: w, fn: fn, size: maxBulk}
		w.drive(ctx, w.route.work, b.step)
		if len(b.unrecorded) > 0 || b.watch == watching {
			// If this fails, the next run repeats work, or takes more care than it needs to.
			_ = b.record(ctx)
		}
	})
}

// bulkRunner gives a route's messages to a handler in batches. They get no leases, which
// would write each of them once more: they stay where they are until their results are
// recorded. That is safe because nobody else takes messages from the route.
type bulkRunner[Tx any] struct {
	w  worker[Tx]
	fn func(context.Context, []Message) error

	// size limits the next batch.
	size int
	// doubt counts the next messages, among which is one that has failed a whole batch.
	doubt      int
	unrecorded []step
	watch      watch
}

func (b *bulkRunner[Tx]) step(ctx context.Context) (time.Duration, error) {
	if len(b.unrecorded) > 0 {
		return 0, b.record(ctx)
	}
	var next batch
	var ready bool
	err := b.w.change(ctx, func(t *txn) { next, ready = b.prepare(t) })
	if err != nil {
		return 0, err
	}
	b.watch = next.watch
	switch {
	case next.suspect != nil:
		return 0, trial(ctx, b.w, next.suspect, func(seq uint64) error { return b.run(ctx, seq) })
	case !ready:
		return next.idle, nil
	}
	leave := shareGate(b.w.route)
	defer leave()
	return 0, b.run(ctx, 0)
}

// prepare settles or moves what stands before the next message that may run, and
// reports whether there is one that needs no trial.
func (b *bulkRunner[Tx]) prepare(t *txn) (next batch, ready bool) {
	next.watch = b.watch.resume(&t.counts)
	if t.leases.reclaim() == 0 {
		return next, false
	}
	switch it := t.queue.next(); {
	case it == nil:
		next.rest(t)
		return next, false
	case isSuspect(&t.counts, it):
		next.suspect = it
		return next, false
	case next.watch == unwatched:
		t.counts.watched, next.watch = true, watching
	}
	return next, true
}

// run handles one batch, or only the message on trial. Its error is an outage.
func (b *bulkRunner[Tx]) run(ctx context.Context, onTrial uint64) error {
	var batch []Message
	var steps []step
	err := b.w.db.update(ctx, b.w.route, func(t *txn) error {
		batch, steps = preview(t, b.limit(onTrial))
		return errNoChange
	})
	if err != nil || len(batch) == 0 || onTrial != 0 && batch[0].Seq != onTrial {
		return err
	}
	outcomes := b.judge(ctx, len(batch), b.call(ctx, batch))
	var outage error
	b.unrecorded, outage = withResults(steps, outcomes)
	b.resize(outcomes)
	err = b.record(ctx)
	if err != nil {
		return err
	}
	return outage
}

func (b *bulkRunner[Tx]) limit(onTrial uint64) int {
	switch {
	case onTrial != 0:
		return 1
	case b.doubt > 0:
		return (b.doubt + 1) / 2
	}
	return b.size
}

func (b *bulkRunner[Tx]) call(ctx context.Context, batch []Message) error {
	r := b.w.route
	r.inBatch.Store(uint64(len(batch)))
	defer r.inBatch.Store(0)
	return r.activity.call(ctx, batch[0], func(ctx context.Context) error { return b.fn(ctx, batch) })
}

// judge turns what the handler returned for n messages into their outcomes.
func (b *bulkRunner[Tx]) judge(ctx context.Context, n int, err error) Outcomes {
	outcomes, separate := errors.AsType[Outcomes](err)
	switch {
	case err == nil:
		outcomes = make(Outcomes, n)
	case separate:
		outcomes = outcomes.checked(n)
	case blameless(err), n == 1:
		outcomes = Outcomes{err}.checked(n)
	default:
		b.doubt = n
		return nil
	}
	if ctx.Err() != nil {
		outcomes = outcomes.stopped()
	}
	return outcomes
}

// resize sets the limits of the next batch from the outcomes of the last.
func (b *bulkRunner[Tx]) resize(outcomes Outcomes) {
	tried, failed := outcomes.count()
	if failed > 0 {
		b.size, b.doubt = min(max(2*tried, minBulk), maxBulk), 0
		return
	}
	b.size, b.doubt = min(2*b.size, maxBulk), max(b.doubt-tried, 0)
}

// record stores the results that the handler has given, even just after a stop. Until
// that works the route takes no further batch, since to give up would mean doing the
// work again.
func (b *bulkRunner[Tx]) record(ctx context.Context) error {
	late, cancel := lastWrite(ctx)
	defer cancel()
	for len(b.unrecorded) > 0 || b.watch == watching {
		var recorded int
		var w watch
		err := b.w.change(late, func(t *txn) { recorded, w = retake(t, b.unrecorded), b.watch.trust(&t.counts) })
		if err != nil {
			return err
		}
		b.unrecorded, b.watch = b.unrecorded[recorded:], w
	}
	b.unrecorded = nil
	return nil
}
