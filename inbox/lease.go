package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// lendBytes stops one transaction from lending more payload.
const lendBytes = 8 << 20

var errLeaseLost = fmt.Errorf("%w: the lease has ended, and the message is no longer yours", store.ErrConflict)

// lend puts a message under a new lease.
func (t *txn) lend(it *item, p phase, length time.Duration) Message {
	t.hold(it)
	if it.boot, it.until, it.token = t.boot, forever, rand.Uint64()|1; length != forever {
		it.until, it.since = t.after(length), t.clock.Now()
		t.data.Notify(t.lent)
	}
	t.move(it, p)
	m := it.message()
	m.Lease, m.IdempotencyKey = t.leaseOf(it), t.idempotencyKey(it)
	return m
}

// lendNext lends up to n messages, for as long as ok agrees. It also returns
// how long there will be no more.
func (t *txn) lendNext(n int, length time.Duration, ok func(*item) bool) (lent []Message, idle time.Duration) {
	for size := 0; len(lent) < min(n, maxSteps) && size < lendBytes; {
		it := t.next()
		if it == nil {
			return lent, t.idle()
		}
		if !ok(it) {
			break
		}
		lent = append(lent, t.lend(it, leased, length))
		size += len(it.Data)
	}
	return lent, 0
}

func (r *route) leaseOf(it *item) string { return fmt.Sprintf("%s.%d.%x", r.Name, it.Seq, it.token) }

// lease is a lease string taken apart.
type lease struct {
	*route
	seq, token uint64
}

func (s *shared) parseLease(text string) (l lease, err error) {
	name, rest, _ := strings.Cut(text, ".")
	seq, token, _ := strings.Cut(rest, ".")
	if l.seq, err = strconv.ParseUint(seq, 10, 48); err == nil {
		l.token, err = strconv.ParseUint(token, 16, 64)
	}
	if err != nil {
		return l, fmt.Errorf("%w: %.100q is not a lease", store.ErrInvalid, text)
	}
	if l.route, err = s.named(name); errors.Is(err, store.ErrNotFound) {
		err = errLeaseLost
	}
	return l, err
}

// under returns the message that a lease is good for.
func (t *txn) under(l lease) (*item, error) {
	it := t.find(l.seq)
	if it != nil && it.token == l.token && (it.phase == handed || it.phase == leased && it.boot == t.boot && t.clock.Now() < it.until) {
		return it, nil
	}
	return nil, fmt.Errorf("settle message %d of route %s: %w", l.seq, t.Name, errLeaseLost)
}

// reclaim ends the leases that have run out, and returns how long the others
// will last. That is 0 if the transaction could not take them all.
func (t *txn) reclaim() time.Duration {
	for ; t.count[leased] > 0; t.steps++ {
		e, ok := t.first(t.key(tagLeased, ""))
		if !ok {
			break
		}
		if left := t.ends(e) - t.clock.Now(); left > 0 || t.steps >= maxSteps {
			return max(left, 0)
		}
		t.takeBack(t.at(leased, e))
	}
	return forever
}

// reclaimAll ends some leases whatever their time, and reports whether none is left.
func (t *txn) reclaimAll() bool {
	prefix := t.key(tagLeased, "")
	entries := t.scan(prefix, prefix, maxSteps)
	for _, e := range entries {
		t.takeBack(t.at(leased, e))
	}
	return len(entries) < maxSteps
}

func (t *txn) takeBack(it *item) {
	switch {
	case it.damaged:
		t.setAside(it)
	case it.boot != t.boot: // A restart is no failure, but the work may have been done.
		if it.tries++; it.until == forever {
			it.crashes++
		}
		t.schedule(it, 0)
	case it.until == forever || t.excused(it.since):
		t.schedule(it, 0)
	default:
		t.fail(it, fmt.Errorf("its lease of %v ran out", (it.until-it.since).Round(time.Millisecond)))
	}
}

// Register adds a route with no handler, whose messages are taken with
// [Inbox.Claim].
func (in *Inbox[Tx]) Register(route Route) error {
	return in.add(route, pulled, true, in.servePulled)
}

// servePulled ends leases on time, and finds a missing version, even if nobody
// claims.
func (in *Inbox[Tx]) servePulled(ctx context.Context, r *route) {
	in.drive(ctx, r, r.lent, func(ctx context.Context) (idle time.Duration, err error) {
		err = in.update(ctx, r, func(t *txn) error {
			if idle = t.reclaim(); t.Versions == Strict && t.next() == nil && t.steps >= maxSteps {
				idle = 0
			}
			return nil
		})
		return idle, err
	})
}

// ClaimOptions shape a call of [Inbox.Claim].
type ClaimOptions struct {
	// Max is the most messages to return. The default is 1.
	Max int
	// Wait is how long to wait for the first. By default Claim does not wait.
	Wait time.Duration
	// Lease is how long the caller has to settle each. The default is the
	// route's Timeout.
	Lease time.Duration
}

// Claim leases the next messages of a route added with [Inbox.Register], no
// two of them with one key. It returns none if none came up in time. End each
// with [Inbox.Done] or [Inbox.Fail]. A lease that runs out is a failure; one
// that a restart ends is not.
func (in *Inbox[Tx]) Claim(ctx context.Context, route string, opts ClaimOptions) ([]Message, error) {
	r, err := in.named(route)
	if err != nil {
		return nil, err
	}
	if r.kind != pulled {
		return nil, fmt.Errorf("%w: route %s is not set up for its messages to be claimed", store.ErrConflict, route)
	}
	if err := errors.Join(notNegative("Max", opts.Max), notNegative("Wait", opts.Wait), notNegative("Lease", opts.Lease)); err != nil {
		return nil, fmt.Errorf("%w: a claim on route %s: %w", store.ErrInvalid, route, err)
	}
	// A signal wakes one caller, who passes it on.
	defer signal(r.work)
	for deadline := r.after(opts.Wait); ; {
		var lent []Message
		idle := r.paused()
		if idle <= 0 {
			err = in.update(ctx, r, func(t *txn) error {
				leases := t.reclaim()
				lent, idle = t.lendNext(max(opts.Max, 1), min(cmp.Or(opts.Lease, r.Timeout), forever-1), func(*item) bool { return true })
				idle = min(idle, leases)
				return nil
			})
		}
		if err != nil {
			return nil, fmt.Errorf("claim from route %s: %w", route, err)
		}
		left := deadline - r.clock.Now()
		if len(lent) > 0 || left <= 0 && idle > 0 {
			return lent, nil
		}
		if await(ctx, r.work, min(idle, left)); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

// Done makes a leased message done, if and when tx commits. It fails with
// [store.ErrConflict] if the lease has ended. After any other error tx must be
// rolled back.
func (in *Inbox[Tx]) Done(ctx context.Context, tx Tx, lease string) error {
	return in.Settle(ctx, tx, lease, Done, nil)
}

// Settle is [Inbox.Done] with a choice of outcome: [Done], [Expired], or
// [Dead] with its cause.
func (in *Inbox[Tx]) Settle(ctx context.Context, tx Tx, lease string, outcome State, cause error) error {
	if outcome != Done && outcome != Expired && (outcome != Dead || cause == nil) {
		return fmt.Errorf("%w: a message is settled as done, as expired, or as dead with a cause, and not as %q", store.ErrInvalid, outcome)
	}
	l, err := in.parseLease(lease)
	if err != nil {
		return err
	}
	err = in.within(ctx, tx, l.route, func(t *txn) error {
		it, err := t.under(l)
		switch {
		case err != nil:
			return err
		case outcome == Done:
			t.finish(it, false)
		case outcome == Expired:
			t.expire(it)
		default:
			t.fail(it, Permanent(cause))
		}
		return nil
	})
	if blameless(err) {
		l.pause(err)
	}
	return err
}

// Excuse is for a holder whose transaction has failed with cause. If that is
// not the message's fault, as with a full outbox, the route pauses, and the
// lease counts as no attempt should it run out. The lease stays good.
func (in *Inbox[Tx]) Excuse(lease string, cause error) {
	if l, err := in.parseLease(lease); err == nil && blameless(cause) {
		l.pause(cause)
	}
}

// Fail ends a lease as if a handler had returned cause, in a transaction of
// its own. It fails with [store.ErrConflict] if the lease has ended.
func (in *Inbox[Tx]) Fail(ctx context.Context, lease string, cause error) error {
	if cause == nil {
		return fmt.Errorf("%w: Fail needs a cause; use Done for a success", store.ErrInvalid)
	}
	if intx.Marked(ctx) {
		return fmt.Errorf("%w: Fail needs a transaction of its own; inside a handler, return the error or call Settle", store.ErrInvalid)
	}
	return in.end(ctx, lease, cause)
}

// end ends a lease with what a handler returned.
func (in *Inbox[Tx]) end(ctx context.Context, lease string, outcome error) error {
	l, err := in.parseLease(lease)
	if err != nil {
		return err
	}
	if blameless(outcome) && !errors.Is(outcome, errStopped) {
		l.pause(outcome)
	}
	// A lost lease is common, and a look finds it without upsetting a shared commit.
	if err := in.look(ctx, l.route, func(t *txn) error { _, err := t.under(l); return err }); err != nil {
		return err
	}
	return in.write(ctx, in.db.Batch, l.route, func(_ Tx, t *txn) error {
		it, err := t.under(l)
		switch {
		case err != nil:
			return err
		case outcome == nil:
			t.finish(it, false)
		default:
			t.conclude(it, outcome)
		}
		return nil
	})
}
