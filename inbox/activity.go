package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
)

// These say who reports a stall. A reader reports under its prefix's index, and a
// backfill that far below byBackfill.
const (
	byBackfill    = -4
	byTrial       = -3
	byWorker      = -2
	byLeaseHolder = -1
)

// holdOff is how long a route grants no lease after a blameless failure. In an outage
// that grows to maxHoldOff, since each lease is a write.
const holdOff, maxHoldOff = time.Second, 30 * time.Second

// newCauseGap is the least time between two log lines about an outage whose cause changes.
const newCauseGap = 3 * time.Second

// activity is what a route is doing at the moment. None of it is stored.
type activity struct {
	env     *env
	name    string
	timeout time.Duration

	mu     sync.Mutex
	stalls map[int]error
	// logged is the last stall that was logged, at loggedAt.
	logged   string
	loggedAt time.Duration
	// outage is true from the log's line about an outage to the one about its end.
	outage bool
	// running has the start of each call of a handler that has not returned.
	running map[*Overrun]time.Time
	// No lease is granted before resumeAt. A lease that began before excusedAt
	// runs out through no fault of its message.
	resumeAt, excusedAt time.Duration
	// pausedSince is when the first of a run of pauses began.
	pausedSince time.Duration
}

// expected is a stall that is part of normal life, and is not logged.
type expected struct{ error }

// stall notes why a part of the route does not move, or with a nil cause that
// it does. Only the change is logged, and the same one at most once a minute.
func (a *activity) stall(by int, cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if cause == nil {
		a.endStall(by)
		return
	}
	_, quiet := cause.(expected) //nolint:errorlint // Only the outermost error can vouch for that.
	now := a.env.clock.Now()
	repeat := cause.Error() == a.logged && now < a.loggedAt+time.Minute
	newOutage := errors.Is(cause, errUnavailable) && now >= a.loggedAt+newCauseGap && !sameWords(cause.Error(), a.logged)
	if a.stalls[by] == nil && !quiet && !repeat || newOutage {
		a.env.cfg.Logger.Warn("a route is paused", "route", a.name, "error", cause)
		a.logged, a.loggedAt = cause.Error(), now
		a.outage = a.outage || errors.Is(cause, errUnavailable)
	}
	a.stalls[by] = cause
}

// endStall is called with mu held.
func (a *activity) endStall(by int) {
	if a.outage && errors.Is(a.stalls[by], errUnavailable) {
		a.outage = false
		a.env.cfg.Logger.Info("a route is no longer paused", "route", a.name)
	}
	delete(a.stalls, by)
}

// forget ends a stall because its part of the route has stopped, which mends nothing.
func (a *activity) forget(by int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.stalls, by)
}

// sameWords compares two causes without their numbers, such as a connection's port.
func sameWords(x, y string) bool {
	return slices.Equal(strings.FieldsFunc(x, unicode.IsDigit), strings.FieldsFunc(y, unicode.IsDigit))
}

func (a *activity) stalled() (causes []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, by := range slices.Sorted(maps.Keys(a.stalls)) {
		causes = append(causes, a.stalls[by].Error())
	}
	return slices.Compact(causes)
}

// pause holds back leases for a moment, after a holder could not finish
// through no fault of its message.
func (a *activity) pause(cause error) {
	a.stall(byLeaseHolder, cause)
	a.mu.Lock()
	defer a.mu.Unlock()
	now, wait := a.env.clock.Now(), holdOff
	if a.resumeAt == 0 || now > a.resumeAt+5*holdOff {
		a.pausedSince = now
	}
	if errors.Is(cause, errUnavailable) {
		wait = max(wait, min((now-a.pausedSince)/4, maxHoldOff), outageWait(cause))
	}
	a.excusedAt, a.resumeAt = now, max(a.resumeAt, now+wait)
}

// paused returns what is left of a pause.
func (a *activity) paused() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	left := a.resumeAt - a.env.clock.Now()
	if left < -5*holdOff { // The cause has not come back for a while.
		a.endStall(byLeaseHolder)
	}
	return left
}

func (a *activity) excused(leasedAt time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return leasedAt < a.excusedAt
}

// call runs a handler under the route's timeout.
func (a *activity) call(ctx context.Context, m Message, handler func(context.Context) error) error {
	running := &Overrun{Seq: m.Seq, ID: m.ID}
	a.mu.Lock()
	a.running[running] = time.Now()
	a.mu.Unlock()
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.running, running)
	}()

	timed, cancel := context.WithTimeout(context.WithValue(ctx, inHandler{}, true), a.timeout)
	defer cancel()
	err := protect(func() error { return handler(timed) })
	if err != nil && ctx.Err() == nil && timed.Err() != nil {
		return fmt.Errorf("the handler overran its timeout of %v: %w", a.timeout, err)
	}
	return err
}

// overruns returns how many handlers run, and those that are past the timeout.
func (a *activity) overruns() (running int, late []Overrun) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for call, start := range a.running {
		if took := time.Since(start); took > a.timeout {
			late = append(late, Overrun{Seq: call.Seq, ID: call.ID, Seconds: took.Seconds()})
		}
	}
	slices.SortFunc(late, func(x, y Overrun) int { return cmp.Compare(x.Seq, y.Seq) })
	return len(a.running), late
}

// brokerClock carries the broker's time forward on the monotonic clock.
type brokerClock struct {
	mu       sync.Mutex
	told, at time.Time
}

// set reports whether this is the first time that the broker has told the time.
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

func (c *brokerClock) now() (now time.Time, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.told.IsZero() {
		return time.Time{}, false
	}
	return c.told.Add(time.Since(c.at)), true
}

func (c *brokerClock) known() bool {
	_, known := c.now()
	return known
}
