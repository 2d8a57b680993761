package outbox

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// staleAcks is the age at which acknowledgements no longer show that the link is alive.
const staleAcks = time.Second

// load replaces the windows and the anchors with what is stored.
func (r *relay) load(ctx context.Context) error {
	return r.storage.view(ctx, func(t *txn) error {
		resendable := laneRanges{}
		for _, w := range r.windows {
			lt, err := t.storedLane(w.lane)
			if err != nil {
				return err
			}
			w.reset(lt.state.sent, lt.state.untold)
			w.retryAt = 0
			resendable[w.lane.number] = seqRange{first: lt.state.removed + 1, last: lt.state.sent}
		}
		if err := r.resumer.load(t, r.windows); err != nil {
			return err
		}
		return r.detector.load(t, resendable)
	})
}

// checkpointDue returns the running time of the next checkpoint, or 0 for at once.
// The relay is idle if its last look found nothing to send.
func (r *relay) checkpointDue(idle bool) time.Duration {
	unsaved, flushing := r.windows.unsaved(), r.control.flushes.Load() > 0
	idle = idle && !r.pacer.waiting() // The rate makes several pauses a second.
	switch {
	case unsaved && (r.detector.suspect || r.pacer.full || r.sender.interrupted()):
		return 0 // Progress is in doubt or large, or the relay is about to stop sending.
	case r.control.paused.Load():
		return never
	case r.detector.suspect, unsaved && idle && (flushing || r.cfg.Linger > 0):
		return 0 // Sending or a Flush waits for it, or the link is about to go quiet.
	case unsaved && flushing:
		return r.acks.first + r.pacer.batchTime // A Flush must not wait for later messages.
	case unsaved:
		return r.pacer.checkpointDue(r.acks, r.detector.due())
	}
	return r.detector.due()
}

// maySaveAheadOfCheck reports whether a Flush or an operator waits for progress
// that has waited itself. The link may have died since, with nothing to show it.
func (r *relay) maySaveAheadOfCheck() bool {
	waitedFor := r.control.flushes.Load() > 0 || r.control.operators.Load() > 0
	stale := len(r.acks.streams) > 0 && r.acks.canWait() && r.clock.now() >= r.acks.last+staleAcks
	return waitedFor && stale && !r.detector.suspect
}

// saveAheadOfCheck stores the progress at once, and has the check follow.
func (r *relay) saveAheadOfCheck(ctx context.Context) error {
	r.detector.findPoints(ctx, r.acks)
	r.detector.suspect = true
	return r.saveUnchecked(ctx)
}

// saveUnchecked stores the acknowledgements as anchors, and asks no stream.
func (r *relay) saveUnchecked(ctx context.Context) error {
	return r.save(ctx, r.detector.unchecked(r.acks), r.clock.now())
}

// checkpoint anchors what each stream has acknowledged, checks that it still
// holds what it acknowledged before, and stores the lanes' progress with that.
func (r *relay) checkpoint(ctx context.Context) error {
	start := r.clock.now()
	anchors, lost, err := r.detector.check(ctx, r.acks, r.windows, start)
	if err != nil {
		return err
	}
	return r.conclude(ctx, anchors, lost, start)
}

// conclude stores what the check that began at start has found.
func (r *relay) conclude(ctx context.Context, anchors map[string]anchorList, lost *loss, start time.Duration) error {
	if lost != nil {
		return r.heal(ctx, lost)
	}
	if err := r.save(ctx, anchors, start); err != nil {
		return err
	}
	r.detector.checkedAt, r.detector.suspect = start, false
	if was := r.notices.setWaiting(""); was != "" {
		r.cfg.Logger.Info("the relay is moving again")
	}
	return nil
}

// save stores the progress with anchors that cover it, and starts a new count
// of acknowledgements.
func (r *relay) save(ctx context.Context, anchors map[string]anchorList, start time.Duration) error {
	if err := r.saveProgress(ctx, anchors); err != nil {
		return fmt.Errorf("save the relay's progress: %w", err)
	}
	r.pacer.saved(r.acks.bytes, start)
	r.resumer.saved(r.acks)
	r.acks.clear()
	r.detector.anchors = anchors
	return nil
}

// heal stores a loss and starts again from the rewound positions. It ends with
// another checkpoint, since every stream must be checked before a resend.
func (r *relay) heal(ctx context.Context, lost *loss) error {
	err := r.storage.update(ctx, inAllLanes(func(t *txn, _ []*laneTxn) error {
		t.data.Notify(r.control.wakeUpkeep)
		return lost.repair(t, r.windows)
	}))
	if err != nil {
		return fmt.Errorf("save what stream %s has lost: %w", lost.stream, err)
	}
	r.acks.clear()
	r.sender.linger.end()
	if err := r.load(ctx); err != nil {
		return err
	}
	return r.checkpoint(ctx)
}

// saveProgress stores the windows and the anchors together, if either changed.
func (r *relay) saveProgress(ctx context.Context, anchors map[string]anchorList) error {
	sameState := func(a, b anchor) bool { return a.confirmed == b.confirmed && a.point.Waiting == b.point.Waiting }
	var changed []string
	var unconfirmed anchorList
	for stream, list := range anchors {
		if r.acks.streams[stream] != nil || !slices.EqualFunc(list, r.detector.anchors[stream], sameState) {
			changed = append(changed, stream)
		}
		unconfirmed = append(unconfirmed, list.unconfirmed()...)
	}
	if len(changed) == 0 && !r.windows.unsaved() {
		return nil
	}
	err := r.storage.update(ctx, inAllLanes(func(t *txn, all []*laneTxn) error {
		for _, stream := range changed {
			err := t.keys.Put(anchorKey(stream), anchors[stream].encode())
			if s := r.acks.streams[stream]; err == nil && s != nil && s.fence {
				err = t.keys.Put(resumeKey(stream), []byte{1})
			}
			if err != nil {
				return err
			}
		}
		open := unconfirmed.covered()
		for _, w := range r.windows {
			s := &t.openedLane(w.lane.number).state
			// A commit that seemed to fail may have stored this very progress.
			if stored := w.stored < w.acked.seq && s.sent == w.acked.seq; !stored {
				s.advance(w.acked)
			}
			through := s.sent
			if covered, ok := open[w.lane.number]; ok {
				through = min(through, covered.first-1)
			}
			s.confirmable = max(s.confirmable, through)
		}
		if err := r.budget.save(t.keys); err != nil {
			return err
		}
		t.data.Notify(r.control.wakeUpkeep)
		return r.history.tidy(t, all)
	}))
	if err != nil {
		return err
	}
	for _, w := range r.windows {
		w.reset(w.acked.seq, w.acked.untold)
	}
	r.control.announce()
	return nil
}
