package inbox

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
)

// A message keeps its first error and its latest few, each cut short.
const (
	keptErrors  = 5
	maxErrorLen = 2000
)

// conclude records the end of an attempt that did not succeed.
func (t *txn) conclude(it *item, cause error) {
	switch {
	case errors.Is(cause, ErrAlreadyApplied):
		t.finish(it, true)
	case blameless(cause):
		t.schedule(it, 0)
	default:
		t.fail(it, cause)
	}
}

// blameless reports whether a handler's error says nothing about its message.
func blameless(err error) bool {
	if errors.Is(err, errStopped) {
		return true
	}
	if s, ok := errors.AsType[*steered](err); ok && s.permanent {
		return false
	}
	return errors.Is(err, store.ErrFull) || errors.Is(err, store.ErrClosed)
}

var errStopped = errors.New("the inbox was stopped")

func (t *txn) fail(it *item, cause error) {
	it.tries++
	it.failures++
	it.crashes, it.strikes = 0, 0
	s, _ := errors.AsType[*steered](cause)
	if s != nil && s.permanent || it.failures >= uint64(t.MaxAttempts) {
		t.bury(it, cause)
		return
	}
	it.note(cause)
	if s != nil {
		t.schedule(it, s.after)
	} else {
		t.schedule(it, backoff.Delay(int(it.failures), t.Backoff, t.MaxBackoff))
	}
}

// finish makes a message done.
func (t *txn) finish(it *item, skipped bool) {
	t.remove(it)
	t.noteApplied(it)
	if t.versioned(it) {
		t.raiseVersion(t.aggregate(it), it.Version)
	}
	t.release(it)
	if skipped {
		t.duplicates++
	} else {
		t.done++
	}
	t.report(it, Settlement{Outcome: Done, Skipped: skipped})
}

// bury makes a dead letter that holds its line.
func (t *txn) bury(it *item, cause error) {
	t.hold(it)
	t.lay(it, cause)
	t.report(it, Settlement{Outcome: Dead, Err: cause})
}

// expire makes a dead letter that holds nothing back.
func (t *txn) expire(it *item) {
	it.expired = true
	t.expired++
	t.letGo(it)
	t.lay(it, errExpired)
	t.passOver(it)
	t.report(it, Settlement{Outcome: Expired, Err: errExpired})
}

// setAside makes a dead letter of a wreck. Only receipts can tell of it.
func (t *txn) setAside(it *item) {
	t.damaged++
	if it.stray {
		t.leave(it)
		return
	}
	t.letGo(it)
	t.lay(it, errDamaged)
	t.advance(it.line)
	t.giveReceipts(it, Dead, errDamaged)
}

func (t *txn) lay(it *item, cause error) {
	it.note(cause)
	it.token, it.boot, it.since = 0, t.boot, t.clock.Now()
	t.move(it, dead)
	t.buried = append(t.buried, it)
}

// passOver lets a line go on past a message that will not be applied.
func (t *txn) passOver(it *item) {
	if t.Versions == Strict && t.versioned(it) {
		t.passVersions(t.aggregate(it), it.Version)
	}
	t.release(it)
}

func (it *item) note(err error) {
	if len(it.errors) >= keptErrors {
		it.errors = append(it.errors[:1], it.errors[2:]...)
	}
	it.errors = append(it.errors, errorText(err))
}

func errorText(err error) string {
	text := err.Error()
	if len(text) > maxErrorLen {
		text = strings.ToValidUTF8(text[:maxErrorLen], "") + "..."
	}
	return text
}

// protect turns a panic in a user's function into an error.
func protect(fn func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			stack := string(debug.Stack())
			if _, below, ok := strings.Cut(stack, "\npanic("); ok {
				stack = "panic(" + below
			}
			err = fmt.Errorf("panic: %v\n%s", p, stack)
		}
	}()
	return fn()
}
