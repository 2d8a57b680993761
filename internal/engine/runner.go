package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/store"
)

// Step runs one caller's function in the open transaction. It fails if the
// function does, or if the transaction cannot go on after it.
type Step[Tx any] func(fn func(Tx) error) error

// Transact begins a write transaction, calls body, and commits if body returns
// nil. It rolls back if body fails, panics or ends its goroutine. Only the
// wait for the write lock heeds ctx. Unsure reports a failed commit that may
// yet turn out to have happened.
type Transact[Tx any] func(ctx context.Context, body func(Step[Tx]) error) (unsure bool, err error)

// ErrClosed is the answer to every call after Close.
var ErrClosed = fmt.Errorf("the database is %w", store.ErrClosed)

// ErrEnded refuses a transaction that can no longer be used.
var ErrEnded = fmt.Errorf("%w: the transaction is nil or has ended", store.ErrInvalid)

var errNested = fmt.Errorf("%w: a write was begun inside a write transaction, and would wait for it for ever; use the transaction in hand", store.ErrInvalid)

// Runner lets one write transaction run at a time, shares commits, and knows
// which calls are under way.
type Runner[Tx any] struct {
	engine   Transact[Tx]
	token    writeToken
	batcher  batcher[Tx]
	diskFull chan struct{}
	times    writeTimes
	failure  atomic.Pointer[error] // why the database must be opened again

	life   context.Context // ends at Close
	cancel context.CancelFunc
	mu     sync.RWMutex // orders Enter against Close
	active sync.WaitGroup
}

// NewRunner starts a runner, which must be closed.
func NewRunner[Tx any](transact Transact[Tx]) *Runner[Tx] {
	r := &Runner[Tx]{engine: transact, token: make(writeToken, 1), diskFull: make(chan struct{}, 1)}
	r.life, r.cancel = context.WithCancel(context.Background())
	r.batcher = batcher[Tx]{transact: r.transact, token: r.token, calls: make(chan *call[Tx]), closing: r.Closing(), active: &r.active}
	r.active.Go(r.batcher.work)
	return r
}

// transact is the engine's [Transact], timed for [Runner.Health]. The caller
// holds the write token.
func (r *Runner[Tx]) transact(ctx context.Context, body func(Step[Tx]) error) (unsure bool, err error) {
	if err := r.Failed(); err != nil {
		return false, err
	}
	r.times.wait()
	defer func() { r.times.end(err) }()
	unsure, err = r.engine(ctx, func(step Step[Tx]) error {
		r.times.begin()
		return body(step)
	})
	if errors.Is(err, ErrDiskFull) {
		wake.Up(r.diskFull)
	}
	return unsure, err
}

// Enter admits a call, and holds off Close until Leave.
func (r *Runner[Tx]) Enter(ctx context.Context) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.Closed() {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	r.active.Add(1)
	return nil
}

// Leave ends a call that Enter admitted.
func (r *Runner[Tx]) Leave() { r.active.Done() }

// DiskFull implements [store.DB].
func (r *Runner[Tx]) DiskFull() <-chan struct{} { return r.diskFull }

// Closing is closed once Close has been called.
func (r *Runner[Tx]) Closing() <-chan struct{} { return r.life.Done() }

// Closed reports whether Close has been called.
func (r *Runner[Tx]) Closed() bool { return r.life.Err() != nil }

// Close refuses new calls, and waits for those under way.
func (r *Runner[Tx]) Close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.active.Wait()
}

// Read runs fn, and holds off Close meanwhile, if verify finds the store's file
// still at its path.
func (r *Runner[Tx]) Read(ctx context.Context, verify, fn func() error) error {
	if err := r.Enter(ctx); err != nil {
		return err
	}
	defer r.Leave()
	if err := verify(); err != nil {
		return err
	}
	return fn()
}

// Update implements [store.DB].
func (r *Runner[Tx]) Update(ctx context.Context, fn func(Tx) error) error {
	if intx.Marked(ctx) {
		return errNested
	}
	if err := r.Enter(ctx); err != nil {
		return err
	}
	defer r.Leave()
	return r.Exclusive(ctx, func() error {
		_, err := r.transact(ctx, func(step Step[Tx]) error { return step(fn) })
		return err
	})
}

// Batch implements [store.DB].
func (r *Runner[Tx]) Batch(ctx context.Context, fn func(Tx) error) error {
	if intx.Marked(ctx) {
		return errNested
	}
	return r.batcher.submit(ctx, fn)
}

// Exclusive runs fn with the write token, unless ctx ends or Close comes first.
func (r *Runner[Tx]) Exclusive(ctx context.Context, fn func() error) error {
	select {
	case r.token <- struct{}{}:
		defer r.token.release()
		return fn()
	case <-ctx.Done():
		return ctx.Err()
	case <-r.life.Done():
		return ErrClosed
	}
}

// Fail refuses every later write, and returns the error that they get. The
// first cause stands.
func (r *Runner[Tx]) Fail(cause error) error {
	err := fmt.Errorf("%w: the database must be opened again: %w", store.ErrClosed, cause)
	r.failure.CompareAndSwap(nil, &err)
	return r.Failed()
}

// Failed returns the error of [Runner.Fail], or nil.
func (r *Runner[Tx]) Failed() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Health puts together an engine's [store.Health]. Verify calls [Runner.Fail]
// if the store has lost its file, and retained measures what readers hold back.
func (r *Runner[Tx]) Health(verify func() error, reserve *Reserve, retained func() int64) store.Health {
	if err := r.Enter(context.Background()); err != nil {
		return store.Health{Failed: err}
	}
	defer r.Leave()
	_ = verify() // a failure shows below
	h := r.times.health(r.Failed())
	h.Retained = retained()
	h.DiskFull = h.DiskFull || reserve.DiskFull()
	return h
}

const (
	// MuchRetained is the size from which [store.Health] reports what a
	// reader keeps from being reused.
	MuchRetained = 8 << 20

	// retryGap is how soon after one write gave up on the lock the next must
	// come for their waits to count as one.
	retryGap = 5 * time.Second
)

// writeTimes follows the write transaction that is under way.
type writeTimes struct {
	mu       sync.Mutex
	waiting  time.Time // since when writes have been without the lock
	gaveUp   time.Time // when the last write stopped waiting, unless one waits now
	writing  time.Time // since when a write has had the lock
	diskFull bool      // the latest write that had anything to write found no room
}

func (w *writeTimes) wait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); w.waiting.IsZero() || now.Sub(w.gaveUp) > retryGap {
		w.waiting = now
	}
	w.gaveUp = time.Time{}
}

func (w *writeTimes) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting, w.writing = time.Time{}, time.Now()
}

func (w *writeTimes) end(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writing = time.Time{}
	if errors.Is(err, store.ErrBusy) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		w.gaveUp = time.Now()
	} else {
		w.waiting = time.Time{}
	}
	w.diskFull = errors.Is(err, ErrDiskFull) || w.diskFull && err != nil
}

func (w *writeTimes) health(failed error) store.Health {
	w.mu.Lock()
	defer w.mu.Unlock()
	h := store.Health{Failed: failed, DiskFull: w.diskFull}
	switch {
	case !w.writing.IsZero():
		h.Writing = time.Since(w.writing)
	case w.waiting.IsZero():
	case w.gaveUp.IsZero():
		h.Blocked = time.Since(w.waiting)
	case time.Since(w.gaveUp) <= retryGap:
		h.Blocked = w.gaveUp.Sub(w.waiting)
	}
	return h
}
