package inbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Who reports a stall. A reader does so under its prefix's number.
const (
	byTrial  = -3
	byWorker = -2
	byHolder = -1 // of a lease
)

// holdOff is how long a route lends nothing after a blameless failure.
const holdOff = time.Second

// activity is what a route is doing at the moment. None of it is stored.
type activity struct {
	mu      sync.Mutex
	stalls  map[int]error
	running map[*attempt]struct{}
	// No lease is given before resumeAt. A lease that began before excusedAt
	// runs out through no fault of its message.
	resumeAt, excusedAt time.Duration
}

// warnings keep what can happen to every message from flooding the log.
type warnings struct{ missingField, evicted, passedOver *rate.Sometimes }

func newWarnings() warnings {
	hourly := func() *rate.Sometimes { return &rate.Sometimes{Interval: time.Hour} }
	return warnings{hourly(), hourly(), hourly()}
}

type attempt struct {
	seq   uint64
	id    string
	start time.Time
}

// stall notes why a part of the route does not move, or with a nil cause that
// it does. Only the change is logged.
func (r *route) stall(by int, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, was := r.stalls[by]
	if cause == nil {
		delete(r.stalls, by)
		return
	}
	if r.stalls == nil {
		r.stalls = map[int]error{}
	}
	r.stalls[by] = cause
	if _, quiet := cause.(expected); !was && !quiet { //nolint:errorlint // Only the outermost error can vouch for that.
		r.cfg.Logger.Warn("a route is paused", "route", r.Name, "error", cause)
	}
}

// expected is a stall that is part of normal life, and is not logged.
type expected struct{ error }

func (r *route) stalled() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var causes []string
	for _, by := range slices.Sorted(maps.Keys(r.stalls)) {
		causes = append(causes, r.stalls[by].Error())
	}
	return slices.Compact(causes)
}

// pause holds back leases for a moment, after a holder could not finish
// through no fault of its message.
func (r *route) pause(cause error) {
	r.stall(byHolder, cause)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.excusedAt = r.clock.Now()
	r.resumeAt = r.excusedAt + holdOff
}

// paused returns what is left of a pause.
func (r *route) paused() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	left := r.resumeAt - r.clock.Now()
	if left < -5*holdOff { // It has not come back.
		delete(r.stalls, byHolder)
	}
	return left
}

func (r *route) excused(leasedAt time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return leasedAt < r.excusedAt
}

// call runs a handler under the route's timeout.
func (r *route) call(ctx context.Context, m Message, handler func(context.Context) error) error {
	a := &attempt{m.Seq, m.ID, time.Now()}
	r.mu.Lock()
	if r.running == nil {
		r.running = map[*attempt]struct{}{}
	}
	r.running[a] = struct{}{}
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, a)
	}()

	timed, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	err := protect(func() error { return handler(timed) })
	if err != nil && ctx.Err() == nil && timed.Err() != nil {
		return fmt.Errorf("the handler overran its timeout of %v: %w", r.Timeout, err)
	}
	return err
}

// overruns returns how many handlers run, and those that are past the timeout.
func (r *route) overruns() (running int, late []Overrun) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for a := range r.running {
		if took := time.Since(a.start); took > r.Timeout {
			late = append(late, Overrun{Seq: a.seq, ID: a.id, Seconds: took.Seconds()})
		}
	}
	slices.SortFunc(late, func(a, b Overrun) int { return cmp.Compare(a.Seq, b.Seq) })
	return len(r.running), late
}

// brokerClock carries the broker's time forward on the monotonic clock.
type brokerClock struct {
	mu       sync.Mutex
	told, at time.Time
}

// set reports whether this is the first time that the broker has told it.
func (c *brokerClock) set(now time.Time) (first bool) {
	if now.IsZero() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	first = c.told.IsZero()
	c.told, c.at = now.Round(0), time.Now()
	return first
}

func (c *brokerClock) now() (now time.Time, told bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.told.IsZero() {
		return time.Time{}, false
	}
	return c.told.Add(time.Since(c.at)), true
}
