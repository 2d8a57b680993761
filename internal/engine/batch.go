package engine

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// maxBatch bounds how long the first caller waits for its commit, and how much
// work one failure can undo.
const maxBatch = 256

// The states of a call.
const (
	waiting int32 = iota
	started
	abandoned
)

var (
	errPanicked = errors.New("the function panicked")
	errNobody   = errors.New("no caller is left")
)

// A call is one caller of Batch.
type call[Tx any] struct {
	fn    func(Tx) error
	state atomic.Int32
	done  chan struct{}

	// The outcome of its latest run.
	err      error
	panicked any
	exited   bool
}

// A writeToken is held, by sending on it, for the length of a write transaction.
// Unlike a mutex, it can be waited for in a select.
type writeToken chan struct{}

func (t writeToken) release() { <-t }

// A batcher runs the callers of Batch in shared transactions.
//
// bbolt has no savepoints, so a failure undoes the whole transaction. The
// callers ahead of the one that failed run again and commit. The failed caller
// then goes first in the next transaction, where it sees only committed state,
// and only there is its failure final.
type batcher[Tx any] struct {
	transact Transact[Tx]
	token    writeToken
	calls    chan *call[Tx]
	closing  <-chan struct{}
	active   *sync.WaitGroup // counts the batcher's goroutine

	// Only that goroutine uses these.
	queue   []*call[Tx]
	cuts    []int // rising indexes in queue at which a transaction must end
	running *call[Tx]
}

// submit hands fn to the batcher's goroutine, and waits for its outcome.
func (b *batcher[Tx]) submit(ctx context.Context, fn func(Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := &call[Tx]{fn: fn, done: make(chan struct{})}
	select {
	case b.calls <- c:
	case <-ctx.Done():
		return ctx.Err()
	case <-b.closing:
		return ErrClosed
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		if c.state.CompareAndSwap(waiting, abandoned) {
			return ctx.Err()
		}
		<-c.done
	}
	if c.panicked != nil {
		panic(c.panicked)
	}
	if c.exited {
		runtime.Goexit()
	}
	return c.err
}

func (b *batcher[Tx]) work() {
	defer func() {
		// A function ended this goroutine, as t.Fatal does. Its caller's
		// goroutine ends too, and a new goroutine takes over here.
		if c := b.running; c != nil {
			b.running, c.exited = nil, true
			b.finish(slices.Index(b.queue, c), 1, nil)
			b.active.Go(b.work)
		}
	}()
	for {
		if len(b.queue) == 0 {
			select {
			case c := <-b.calls:
				b.queue = append(b.queue, c)
			case <-b.closing:
				return
			}
		}
		b.commitSome()
	}
}

// commitSome runs one transaction for the head of the queue.
func (b *batcher[Tx]) commitSome() {
	b.token <- struct{}{}
	defer b.token.release()

	ran, began, failed := 0, false, false
	// Callers whose functions have run are owed an outcome even after Close.
	unsure, err := b.transact(context.Background(), func(step Step[Tx]) error {
		began = true
		for b.next(ran) {
			if err := b.run(b.queue[ran], step); err != nil {
				failed = true
				return err
			}
			ran++
		}
		if ran == 0 {
			return errNobody
		}
		return nil
	})
	switch {
	case !began:
		b.finish(0, len(b.queue), err)
	case failed && ran == 0:
		b.finish(0, 1, err)
	case failed:
		b.queue[ran].panicked = nil
		b.cuts = slices.Insert(b.cuts, 0, ran)
	case err != nil && !unsure && ran > 1:
		// The commit was refused, and may be only one caller's fault.
		for i := ran; i > 0; i-- {
			b.cuts = slices.Insert(b.cuts, 0, i)
		}
	default:
		b.finish(0, ran, err)
	}
}

// next reports whether the transaction has a caller for index i, and takes in
// one who is waiting if need be.
func (b *batcher[Tx]) next(i int) bool {
	for i < maxBatch && (len(b.cuts) == 0 || i < b.cuts[0]) {
		if i == len(b.queue) {
			select {
			case c := <-b.calls:
				b.queue = append(b.queue, c)
			default:
				return false
			}
		}
		if c := b.queue[i]; c.state.CompareAndSwap(waiting, started) || c.state.Load() == started {
			return true
		}
		b.finish(i, 1, nil)
	}
	return false
}

func (b *batcher[Tx]) run(c *call[Tx], step Step[Tx]) (err error) {
	defer func() {
		c.panicked = recover()
		if c.panicked != nil {
			b.running, err = nil, errPanicked
		}
	}()
	b.running = c
	err = step(c.fn)
	b.running = nil
	return err
}

// finish answers n callers, from index i on, and takes them off the queue.
func (b *batcher[Tx]) finish(i, n int, err error) {
	for _, c := range b.queue[i : i+n] {
		c.err = err
		close(c.done)
	}
	b.queue = slices.Delete(b.queue, i, i+n)
	for j, cut := range b.cuts {
		if cut > i {
			b.cuts[j] = max(cut-n, i)
		}
	}
	b.cuts = slices.DeleteFunc(b.cuts, func(cut int) bool { return cut == 0 })
}
