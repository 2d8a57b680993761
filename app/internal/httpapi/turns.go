package httpapi

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
)

const (
	maxConnections = 1000
	// stallTime is how long all turns may be held, with none changing hands,
	// before further writes are refused.
	stallTime = 2 * time.Second
	// maxReaders limits the requests that read the store at once. In SQLite each
	// takes two file descriptors and a cache of its own.
	maxReaders = 8
)

// connectionLimit leaves half of the process's file descriptors to the store
// and the link, and more where half is less than they need. Zero descriptors
// means that their number is not known.
func connectionLimit(descriptors uint64) int {
	if descriptors == 0 {
		return maxConnections
	}
	const needed, least = 48, 8
	n := int(min(descriptors, 2*maxConnections))
	return max(min(n/2, n-needed), least)
}

// turns shares the connections out among requests, so that some are always
// left for those that only read, such as the status.
//
// A waiter is a request that stays open for as long as its client likes: a
// claim with a wait, a tail or a flush. Waiters get four fifths of the
// connections, and together with writes nineteen twentieths.
type turns struct {
	maxWaiters, maxTurns int
	// refused is told of each request that is turned away.
	refused func(reason)

	waiters atomic.Int64
	free    *semaphore.Weighted
	readers *semaphore.Weighted
	// lastTaken is when a turn last was, as the time since began.
	began     time.Time
	lastTaken atomic.Int64
}

func newTurns(connections int, refused func(reason)) *turns {
	t := &turns{maxWaiters: connections * 4 / 5, maxTurns: connections * 19 / 20, refused: refused, began: time.Now()}
	t.free, t.readers = semaphore.NewWeighted(int64(t.maxTurns)), semaphore.NewWeighted(maxReaders)
	return t
}

// wait admits a waiter, which calls done when it ends.
func (t *turns) wait() (done func(), ok bool) {
	for {
		n := t.waiters.Load()
		if n >= int64(t.maxWaiters) {
			return nil, false
		}
		if t.waiters.CompareAndSwap(n, n+1) {
			return func() { t.waiters.Add(-1) }, true
		}
	}
}

func (t *turns) refuseWaiter() error {
	t.refused(tooManyWaiters)
	return api.NewProblem(http.StatusServiceUnavailable,
		fmt.Sprintf("%d claims, tails and flushes are waiting, which is the limit: try again, or run fewer at once", t.maxWaiters))
}

// take waits for a turn as long as turns change hands, so that a burst of
// writes queues up, and writes to a store that hangs do not.
func (t *turns) take(ctx context.Context) error {
	for !t.free.TryAcquire(1) {
		patience := stallTime - (time.Since(t.began) - time.Duration(t.lastTaken.Load()))
		if patience <= 0 {
			t.refused(writesStalled)
			return api.NewProblem(http.StatusServiceUnavailable,
				fmt.Sprintf("%d requests are under way, which is the limit, and none has ended for %v: see the status, and try again", t.maxTurns, stallTime))
		}
		limited, cancel := context.WithTimeout(ctx, patience)
		err := t.free.Acquire(limited, 1)
		cancel()
		if err == nil {
			break
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	t.lastTaken.Store(int64(time.Since(t.began)))
	return nil
}

// read admits a reader of the store, which calls done when it ends.
func (t *turns) read(ctx context.Context) (done func(), err error) {
	if err := t.readers.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { t.readers.Release(1) }, nil
}

// enter takes what a request on the route needs. A claim is a waiter only if
// it has a wait, so its handler sees to that.
func (t *turns) enter(ctx context.Context, route *web.Route) (leave func(), err error) {
	done := func() {}
	switch {
	case route.Path == "/v1/tail" || route.Path == "/v1/flush":
		var ok bool
		if done, ok = t.wait(); !ok {
			return nil, t.refuseWaiter()
		}
	case route.Path == "/metrics" || route.Path == "/v1/fleet":
		return done, nil // one must tell of a store that hangs, and one may wait for a roll call
	case route.Method == http.MethodGet:
		return t.read(ctx)
	}
	if err := t.take(ctx); err != nil {
		done()
		return nil, err
	}
	return func() {
		t.free.Release(1)
		done()
	}, nil
}

// gate is the [web.Gate] of one connection.
type gate struct {
	conn  *conn
	turns *turns
}

func (g gate) Expect() { g.conn.expect(true) }

// Enter lets nothing commit whose answer could no longer be sent.
func (g gate) Enter(ctx context.Context, route *web.Route) (func(), error) {
	if open := g.conn.expect(false); !open {
		return nil, net.ErrClosed
	}
	return g.turns.enter(ctx, route)
}
