package inbox

import (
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
//  1. A route's first transaction of a run is marked as watched beforehand.
//     If the mark is found at the next start, the next batch of messages are
//     suspects. So is a leased message that was cut short twice in a row.
//  2. A suspect is tried by itself, and a strike is stored against it for as
//     long as that takes. Other routes go on: most suspects met a power cut.
//  3. One with a strike is tried with no other handler running. Before that the
//     process idles for a while with the strikes wiped. A death in that time
//     acquits it, so a node that keeps losing power convicts nobody.
const (
	maxStrikes = 3
	// quietTime is multiplied by the square of the strikes.
	quietTime = 200 * time.Millisecond
	// stageTime is how long a handler can keep a trial, and so all routes, waiting.
	stageTime = 5 * time.Second
)

// watch is how far a run has got with the first stage.
type watch int

const (
	unchecked watch = iota // the last run's mark is yet to be read
	unwatched
	watching
	trusted
)

func (t *txn) resumeWatch(w watch) watch {
	if w != unchecked {
		return w
	}
	if t.watched {
		t.watched, t.alone = false, batchSize
	}
	return unwatched
}

// relax ends all suspicion when there is nothing left to run.
func (t *txn) relax(w watch) watch {
	if t.idle() == 0 {
		return w
	}
	if t.count[untimed] == 0 {
		t.alone = 0
	}
	if w == watching {
		t.watched = false
		return trusted
	}
	return w
}

func (t *txn) suspect(it *item) bool { return t.alone > 0 || it.crashes >= 2 || it.strikes > 0 }

// shareStage lets a handler run beside others. It leaves the stage by itself
// after stageTime.
func (s *shared) shareStage() (leave func()) {
	s.stage.RLock()
	unlock := sync.OnceFunc(s.stage.RUnlock)
	timer := time.AfterFunc(stageTime, unlock)
	return func() {
		timer.Stop()
		unlock()
	}
}

// takeStage holds back every other handler.
func (r *route) takeStage() (leave func()) {
	r.holdsStage.Store(true)
	r.stage.Lock()
	return func() {
		r.stage.Unlock()
		r.holdsStage.Store(false)
	}
}

// trial has attempt run a suspect by itself, or convicts it.
func (in *Inbox[Tx]) trial(ctx context.Context, r *route, suspect *item, attempt func(seq uint64) error) error {
	r.stall(byTrial, expected{fmt.Errorf("messages are tried one at a time, now message %d, since the process died while they were handled", suspect.Seq)})
	defer r.stall(byTrial, nil)
	enter := r.shareStage
	alone := 0 < suspect.strikes && suspect.strikes < maxStrikes
	if alone {
		r.cfg.Logger.Warn("the process died again while a message was handled; all other handlers wait while it is tried alone", "route", r.Name, "seq", suspect.Seq)
		enter = r.takeStage
	}
	leave := enter()
	defer leave()
	var seq, strikes uint64
	err := in.update(ctx, r, func(t *txn) error {
		it := t.next()
		switch {
		case it == nil, it.Seq != suspect.Seq: // The next step sees to it.
		case it.strikes >= maxStrikes:
			it.tries = max(it.tries, it.failures+it.strikes)
			t.alone = 0
			t.bury(it, fmt.Errorf("the process died %d times in a row while it tried this message", it.strikes))
		default:
			seq, strikes = it.Seq, it.strikes
			less(&t.alone, 1)
			if it.strikes = 0; strikes == 0 {
				it.strikes = 1
			}
			t.hold(it)
			it.boot, it.until = 0, 0 // Ahead of all others, also after a restart.
			t.move(it, due)
		}
		return nil
	})
	if err != nil || seq == 0 {
		return err
	}
	if strikes > 0 {
		if !backoff.Sleep(ctx, time.Duration(strikes*strikes)*quietTime) {
			return nil
		}
		if err := in.setStrikes(ctx, r, seq, strikes+1); err != nil {
			return err
		}
	}
	err = attempt(seq)
	late, cancel := lastWrite(ctx)
	defer cancel()
	if wipeErr := in.setStrikes(late, r, seq, 0); err == nil {
		return wipeErr
	}
	return err
}

func (in *Inbox[Tx]) setStrikes(ctx context.Context, r *route, seq, strikes uint64) error {
	return in.update(ctx, r, func(t *txn) error {
		if it := t.find(seq); it != nil && it.phase != fresh && it.strikes != strikes {
			it.strikes = strikes
			t.move(it, it.phase)
		}
		return nil
	})
}
