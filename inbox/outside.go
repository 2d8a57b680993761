package inbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
)

// leaseGrace is how long a lease outlasts the handler's timeout, so that a
// handler that heeds its context gets to say what went wrong.
const leaseGrace = time.Second

// HandleOutside adds a route whose handler does work outside the database,
// before or during Run. It runs with no transaction, under a lease, for up to
// [Route.Concurrency] messages with different keys at once.
//
// It runs again after a crash or a failure, so its work is done at least once:
// pass m.IdempotencyKey on. To commit writes together with the end of the
// message, call [Inbox.Done] with m.Lease in a transaction of your own.
func (in *Inbox[Tx]) HandleOutside(route Route, fn func(ctx context.Context, m Message) error) error {
	return in.add(route, outside, fn != nil, in.serveOutside(fn))
}

// dispatcher lends a route's messages to handlers. It ends their leases
// itself, so the stored ones need no time limit.
type dispatcher[Tx any] struct {
	in *Inbox[Tx]
	r  *route
	fn func(context.Context, Message) error

	// busy has an element for each attempt under way.
	busy     chan struct{}
	attempts sync.WaitGroup
	// swept is true once the leases of earlier runs are ended.
	swept bool
}

func (in *Inbox[Tx]) serveOutside(fn func(context.Context, Message) error) func(context.Context, *route) {
	return func(ctx context.Context, r *route) {
		d := &dispatcher[Tx]{in: in, r: r, fn: fn, busy: make(chan struct{}, r.Concurrency)}
		in.drive(ctx, r, r.work, d.step)
		d.attempts.Wait()
	}
}

func (d *dispatcher[Tx]) step(ctx context.Context) (idle time.Duration, err error) {
	if !d.swept {
		var swept bool
		err = d.in.update(ctx, d.r, func(t *txn) error {
			swept = t.reclaimAll()
			return nil
		})
		d.swept = swept && err == nil
		return 0, err
	}
	if left := d.r.paused(); left > 0 {
		return left, nil
	}
	free := cap(d.busy) - len(d.busy)
	if free == 0 {
		return forever, nil
	}
	var lent []Message
	var suspect *item
	err = d.in.update(ctx, d.r, func(t *txn) error {
		lent, idle = t.lendNext(free, forever, func(it *item) bool {
			if t.suspect(it) {
				suspect = it
			}
			return suspect == nil
		})
		return nil
	})
	if err != nil {
		return 0, err
	}
	for _, m := range lent {
		d.busy <- struct{}{}
		d.attempts.Go(func() {
			leave := d.in.shareStage()
			defer leave()
			d.attempt(ctx, m, leave)
		})
	}
	if suspect != nil && len(lent) == 0 {
		return 0, d.in.trial(ctx, d.r, suspect, func(seq uint64) error { return d.tryAlone(ctx, seq) })
	}
	return idle, nil
}

func (d *dispatcher[Tx]) tryAlone(ctx context.Context, seq uint64) error {
	var lent []Message
	err := d.in.update(ctx, d.r, func(t *txn) error {
		lent, _ = t.lendNext(1, forever, func(it *item) bool { return it.Seq == seq })
		return nil
	})
	if err != nil || len(lent) == 0 {
		return err
	}
	d.busy <- struct{}{}
	// The trial ends with the handler, even if its outcome cannot yet be stored.
	ran := make(chan struct{})
	d.attempts.Go(func() { d.attempt(ctx, lent[0], func() { close(ran) }) })
	<-ran
	return nil
}

var errExited = errors.New("the handler ended its goroutine without returning")

// attempt runs the handler, calls ran, and stores the outcome. A handler that
// outlives its lease keeps its place in busy, so that such handlers cannot
// pile up.
func (d *dispatcher[Tx]) attempt(ctx context.Context, m Message, ran func()) {
	returned, result := make(chan struct{}), errExited
	go func() {
		defer close(returned)
		if result = ctx.Err(); result == nil {
			result = errExited
			result = d.r.call(ctx, m, func(ctx context.Context) error { return d.fn(ctx, m) })
		}
	}()
	outcome := fmt.Errorf("the lease ran out: the handler ignored its timeout of %v", d.r.Timeout)
	if await(ctx, returned, min(d.r.Timeout, forever-leaseGrace)+leaseGrace) || ctx.Err() != nil && await(context.Background(), returned, handlerGrace) {
		outcome = result
	}
	if ctx.Err() != nil && outcome != nil && !errors.Is(outcome, ErrAlreadyApplied) {
		outcome = errStopped
	}
	ran()
	d.record(ctx, m, outcome)
	await(ctx, returned, forever)
	<-d.busy
	signal(d.r.work)
}

// record keeps at it, since to give up would mean doing the work again.
func (d *dispatcher[Tx]) record(ctx context.Context, m Message, outcome error) {
	for failures := 1; ; failures++ {
		stopping := ctx.Err() != nil
		late, cancel := lastWrite(ctx)
		err := d.in.end(late, m.Lease, outcome)
		cancel()
		// After a conflict the handler has settled the message itself.
		if err == nil || errors.Is(err, errLeaseLost) || stopping {
			return
		}
		d.r.pause(err)
		if errors.Is(err, store.ErrClosed) {
			d.in.abortIfClosed(ctx, err)
		}
		backoff.Sleep(ctx, min(pauseAfter(failures), holdOff/2))
	}
}
