package inbox

import (
	"errors"
	"math"
	"time"

	"github.com/edgepost/edgepost/store"
)

const (
	// forever is a wait that only a signal ends.
	forever = time.Duration(math.MaxInt64)
	// maxSteps bounds the messages that one transaction looks at.
	maxSteps = 1024
)

var (
	errExpired = errors.New("it expired before it was applied")
	errDamaged = errors.New("its stored record is damaged; the payload is what was left of it")
)

// next returns the message whose turn it is, and leaves it where it is. On the
// way it settles or sets aside those that cannot run. If it returns nil, idle
// says for how long.
func (t *txn) next() *item {
	for ; t.steps < maxSteps; t.steps++ {
		it := t.candidate()
		if it == nil || t.err != nil {
			return nil
		}
		if t.admit(it) && t.err == nil {
			return it
		}
	}
	return nil
}

// idle returns how long nothing will come up by itself.
func (t *txn) idle() time.Duration {
	switch {
	case t.steps >= maxSteps:
		return 0
	case t.nextDue == 0 || t.nextDue == forever:
		return forever
	}
	return max(t.nextDue-t.clock.Now(), 0)
}

// candidate prefers what was set aside, since that came first.
func (t *txn) candidate() *item {
	if now := t.clock.Now(); t.count[due] > 0 && t.nextDue <= now {
		e, ok := t.first(t.key(tagDue, ""))
		if !ok {
			t.nextDue = forever
		} else if t.nextDue = t.ends(e); t.nextDue <= now {
			return t.at(due, e)
		}
	}
	if _, told := t.broker.now(); told && t.count[untimed] > 0 {
		if e, ok := t.first(t.key(tagUntimed, "")); ok {
			return t.at(untimed, e)
		}
	}
	if t.cursor < t.end {
		return t.fetch(fresh, t.cursor, store.Entry{})
	}
	return nil
}

// ends returns when the backoff or lease in an index entry is over.
func (t *txn) ends(e store.Entry) time.Duration {
	if fromEnd(e.Key, 2) != t.boot {
		return 0
	}
	return time.Duration(fromEnd(e.Key, 1))
}

// admit reports whether a message may run now. If not, it puts it where it
// belongs.
func (t *txn) admit(it *item) bool {
	if it.damaged {
		t.setAside(it)
		return false
	}
	if line := t.lineOf(it); it.line != line {
		t.release(it) // The route's settings have changed.
		it.line = line
	}
	var last memo
	if t.versioned(it) {
		last = t.lastVersion(it)
	}
	stale := t.stale(it, last)
	// A strict line goes by version, so a stale one is behind nothing.
	inLine := !stale || t.Versions != Strict
	switch left, known := t.timeLeft(it); {
	case inLine && !it.holds && t.held(it.line):
		t.wait(it)
	case stale:
		t.skipStale(it, last)
	case t.versioned(it) && t.early(it.Version, last):
		t.wait(it)
		t.advance(it.line)
	case !known:
		t.hold(it)
		t.move(it, untimed)
	case left <= 0:
		t.expire(it)
	case it.fault != "":
		t.bury(it, errors.New(it.fault))
	default:
		return true
	}
	return false
}

// timeLeft returns how long a message has until it expires.
func (r *route) timeLeft(it *item) (left time.Duration, known bool) {
	switch {
	case it.deadline == 0:
		return forever, true
	case it.Time.IsZero():
		return time.Duration(it.deadline) - r.clock.Now(), true
	}
	now, told := r.broker.now()
	return instant(it.deadline).Sub(now), told
}

// lineOf names the messages that keep order with it, or is empty if none do.
func (t *txn) lineOf(it *item) string {
	switch {
	case t.Ordered:
		return scoped("", "")
	case it.Key == "":
		return ""
	}
	return t.aggregate(it)
}

// held reports whether a message that was set aside heads the line.
func (t *txn) held(line string) bool {
	return line != "" && t.stored() > t.count[fresh] && t.has(t.key(tagHold, line))
}

// hold makes later messages of its line wait for a message. The caller moves it.
func (t *txn) hold(it *item) {
	if it.line != "" && !it.holds {
		it.holds = true
		t.put(t.key(tagHold, it.line), nil)
		if t.count[waiting] > 0 {
			t.delete(t.key(tagGap, it.line))
		}
	}
}

func (t *txn) letGo(it *item) {
	if it.holds {
		it.holds = false
		t.delete(t.key(tagHold, it.line))
	}
}

// release lets a message's line go on without it.
func (t *txn) release(it *item) {
	t.letGo(it)
	t.advance(it.line)
}

// wait puts a message into its line.
func (t *txn) wait(it *item) {
	t.letGo(it)
	if it.rank = 0; t.Versions == Strict {
		it.rank = it.Version
	}
	t.move(it, waiting)
}

// advance gives a line that has no head its next one, or notes the gap.
func (t *txn) advance(line string) {
	if line == "" || t.count[waiting] == 0 {
		return
	}
	e, ok := t.first(t.key(tagWaiting, line))
	if !ok || t.held(line) {
		return
	}
	if rank := fromEnd(e.Key, 1); rank > 0 && t.early(rank, t.recall(memoVersion+line)) {
		t.put(t.key(tagGap, line), nil)
		return
	}
	it := t.at(waiting, e)
	if it.stray {
		t.setAside(it)
		t.advance(line)
		return
	}
	it.line = line
	t.schedule(it, 0)
}

// schedule gives a message its next turn after a delay, at the head of its
// line. Those with no delay come up in the order of their arrival.
func (t *txn) schedule(it *item, delay time.Duration) {
	t.hold(it)
	if it.boot, it.until, it.token = t.boot, 0, 0; delay > 0 {
		it.until = t.after(delay)
	}
	t.move(it, due)
}

// after returns the running time that is d from now, short of forever.
func (r *route) after(d time.Duration) time.Duration {
	now := r.clock.Now()
	return now + min(d, forever-now-1)
}
