package inbox

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
)

// A message that kills the process leaves no error behind, and looks just like
// a power cut. It is told from one in three stages, of which only the first
// costs anything in normal life, and that one commit for each run.
//
//  1. Before a route's first transaction of a run, the flag watched is stored.
//     If the flag is found at the next start, the next batch of messages are
//     suspects. So is a leased message that was cut short twice in a row.
//  2. A suspect is tried by itself, and a strike is stored against it for as
//     long as that takes. Other routes go on: most suspects met a power cut.
//  3. A suspect with a strike is tried with no other handler running. Before
//     that the process idles with the strikes wiped. A death in that time clears
//     the suspect, so a node that keeps losing power blames no message.
const (
	maxStrikes = 3
	// quietTime is multiplied by the square of the strikes.
	quietTime = 200 * time.Millisecond
	// gateTime is how long a handler can keep a trial, and so all routes, waiting.
	gateTime = 5 * time.Second
)

// watch is how far a run has got with the first stage.
type watch int

const (
	unchecked watch = iota // The last run's flag is yet to be read.
	unwatched              // No handler has run, and the flag is not set.
	watching               // The flag is set.
	trusted                // A transaction has survived, and the flag is cleared.
)

// resume reads the last run's flag, if that is yet to be done.
func (w watch) resume(c *counters) watch {
	if w != unchecked {
		return w
	}
	if c.watched {
		c.watched, c.suspects = false, batchSize
	}
	return unwatched
}

// trust clears the flag that this run has set.
func (w watch) trust(c *counters) watch {
	if w != watching {
		return w
	}
	c.watched = false
	return trusted
}

func isSuspect(c *counters, it *item) bool {
	return c.suspects > 0 || it.attempts.crashes >= 2 || it.attempts.strikes > 0
}

// shareGate lets a handler run beside others. The handler's hold on the gate
// ends by itself after gateTime.
func shareGate(r *route) (leave func()) {
	r.env.gate.RLock()
	unlock := sync.OnceFunc(r.env.gate.RUnlock)
	timer := time.AfterFunc(gateTime, unlock)
	return func() {
		timer.Stop()
		unlock()
	}
}

// lockGate holds back every other handler.
func lockGate(r *route) (leave func()) {
	r.locksGate.Store(true)
	r.env.gate.Lock()
	return func() {
		r.env.gate.Unlock()
		r.locksGate.Store(false)
	}
}

// trial has attempt run a suspect by itself, or makes the suspect a dead letter.
func trial[Tx any](ctx context.Context, w worker[Tx], suspect *item, attempt func(seq uint64) error) error {
	r, seq, enter := w.route, suspect.msg.Seq, shareGate
	r.activity.stall(byTrial, expected{fmt.Errorf("messages are tried one at a time, now message %d, since the process died while they were handled", seq)})
	defer r.activity.stall(byTrial, nil)
	if n := suspect.attempts.strikes; 0 < n && n < maxStrikes {
		r.warn("the process died again while a message was handled; all other handlers wait while it is tried alone", "seq", seq)
		enter = lockGate
	}
	leave := enter(r)
	defer leave()
	var strikes uint64
	var opened bool
	err := w.change(ctx, func(t *txn) { strikes, opened = openTrial(t, seq) })
	if err != nil || !opened {
		return err
	}
	if strikes > 0 {
		if !backoff.Sleep(ctx, time.Duration(strikes*strikes)*quietTime) {
			return nil
		}
		if err := w.change(ctx, func(t *txn) { setStrikes(t, seq, strikes+1) }); err != nil {
			return err
		}
	}
	err = attempt(seq)
	wipeErr := w.changeLate(ctx, func(t *txn) { setStrikes(t, seq, 0) })
	return cmp.Or(err, wipeErr)
}

// openTrial stores a suspect's first strike, or wipes and returns those that it
// has. It reports false if the suspect is not to be run.
func openTrial(t *txn, seq uint64) (strikes uint64, opened bool) {
	it := t.queue.next()
	if it == nil || it.msg.Seq != seq {
		return 0, false // The worker's next step deals with what comes first now.
	}
	a := &it.attempts
	if a.strikes >= maxStrikes {
		a.tries, t.counts.suspects = max(a.tries, a.failures+a.strikes), 0
		t.settler.deadLetter(it, fmt.Errorf("the process died %d times in a row while it tried this message", a.strikes))
		return 0, false
	}
	subtract(&t.counts.suspects, 1)
	strikes, a.strikes = a.strikes, 0
	if strikes == 0 {
		a.strikes = 1
	}
	it.boot, it.until = 0, 0 // This sorts it ahead of all others, also after a restart.
	t.order.moveAsHead(it, due)
	return strikes, true
}

func setStrikes(t *txn, seq, strikes uint64) {
	if it := t.log.find(seq); it != nil && it.phase != fresh && it.attempts.strikes != strikes {
		it.attempts.strikes = strikes
		t.log.move(it, it.phase)
	}
}
