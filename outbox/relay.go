package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/transport"
)

// stopGrace is how long a stopping relay may go on to end its batch and anchor it.
const stopGrace = 2500 * time.Millisecond

// relay alternates between batches and checkpoints. One goroutine owns it.
type relay struct {
	cfg     *Config
	link    transport.Link
	clock   *clocks
	storage *storage
	control *control
	history *history
	budget  *budget
	notices *notices

	session  transport.Session
	windows  windows
	acks     *acks
	pacer    *pacer
	sender   sender
	detector lossDetector
}

func newRelay[Tx any](o *Outbox[Tx], stopping <-chan struct{}) *relay {
	r := &relay{
		cfg: o.cfg, link: o.link, clock: o.clock, storage: o.storage, control: o.control,
		history: &o.history, budget: &o.budget, notices: &o.notices,
		acks: &acks{streams: map[string]*streamAcks{}}, pacer: newPacer(o.cfg, o.clock.now()),
		detector: lossDetector{cfg: o.cfg, clock: o.clock, created: map[string]time.Time{}},
	}
	for _, ln := range o.storage.lanes {
		r.windows = append(r.windows, &window{lane: ln, log: o.cfg.Logger})
	}
	r.sender = sender{
		cfg: o.cfg, clock: o.clock, storage: o.storage, control: o.control, stopping: stopping,
		windows: r.windows, acks: r.acks, pacer: r.pacer,
		reader: &reader{storage: o.storage, control: o.control, retry: r.windows.retry()},
	}
	return r
}

// run serves one session after another, and backs off after a failure.
func (r *relay) run(ctx context.Context) error {
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		backoff.Sleep(work, stopGrace)
		cancel()
	})()

	for failures := 0; ; {
		session, err := r.link.Session(ctx)
		if err == nil {
			before := r.pacer.checkpoints
			err = r.serve(ctx, work, session)
			if r.pacer.checkpoints != before {
				failures = 0
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case fatal(err), errors.Is(err, transport.ErrClosed):
			return err
		case signalled(r.session.Done()):
			continue
		}
		if was := r.notices.setWaiting(err.Error()); was == "" {
			r.cfg.Logger.Warn("the relay is held up, and keeps trying", "error", err)
		}
		failures++
		r.clock.await(ctx, r.clock.now()+backoff.Delay(failures, 100*time.Millisecond, 30*time.Second), nil, r.session.Done())
	}
}

// serve relays from the stored positions until ctx ends or something fails.
// The context work outlasts ctx by stopGrace.
func (r *relay) serve(ctx, work context.Context, session transport.Session) error {
	defer r.abandon()
	if session != r.session {
		for _, w := range r.windows {
			w.failures = 0
		}
	}
	r.session, r.detector.session, r.detector.suspect = session, session, true

	for loaded, more := false, true; ctx.Err() == nil; loaded = true {
		if signalled(session.Done()) {
			return transport.ErrDown
		}
		moved, err := r.control.lockForRelay(ctx)
		if err == nil && (moved || !loaded) {
			err = r.load(ctx)
		}
		if err == nil && r.checkpointDue(!more) <= r.clock.now() {
			err = r.checkpoint(work)
		}
		if err == nil {
			more, err = r.send(work)
		}
		if err != nil {
			return err
		}
		if !r.windows.unsaved() {
			r.control.unlockForRelay()
		}
		if !more {
			r.clock.await(ctx, min(r.checkpointDue(true), r.sender.due(), r.budget.due()), r.control.wakeRelay, session.Done())
		}
	}
	if r.control.relayHolds && r.windows.unsaved() {
		return r.checkpoint(work)
	}
	return nil
}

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
		return r.detector.load(t, resendable)
	})
}

// abandon gives up the progress that no checkpoint has stored. The next session
// could not tell whether the broker still has those messages.
func (r *relay) abandon() {
	r.pacer.abandoned(r.acks.bytes)
	r.acks.clear()
	for _, w := range r.windows {
		w.lane.unsaved.Store(nil)
	}
	r.control.unlockForRelay()
	r.control.announce() // A commit that seemed to fail may have happened.
}

// send sends one batch, and reports whether to go on at once.
func (r *relay) send(ctx context.Context) (more bool, err error) {
	b := &r.sender.batch
	if r.control.operators.Load() > 0 {
		return false, nil
	}
	if !r.sender.begin(ctx, r.session, r.budget.left()) {
		return b.more, b.err
	}
	if r.detector.recreated(b.stream) {
		r.detector.suspect = true
		return true, nil
	}
	err = r.sender.send()
	r.notices.noteSlow(b.stream)
	if err != nil && !signalled(r.session.Done()) && len(b.inFlight) > 0 {
		err = r.failed(ctx, b.inFlight[0], err)
	}
	return true, cmp.Or(err, b.err)
}

// failed deals with the message that a Send stopped at. A rejected message
// becomes a dead letter, and any other failure makes its lane back off.
func (r *relay) failed(ctx context.Context, it *item, cause error) error {
	r.detector.suspect = true
	if !errors.Is(cause, transport.ErrRejected) || it.window.lane.cfg.WaitOnRejected {
		it.window.block(it, r.sender.subject(it), cause, r.clock.now())
		return nil
	}
	if err := r.checkpoint(ctx); err != nil {
		return err
	}
	defer r.control.announce()
	return r.storage.update(ctx, inLane(it.window.lane.number, func(t *txn, lt *laneTxn) error {
		e, err := lt.entry(it.after.seq)
		if !e.whole() {
			return err
		}
		return park(t, lt, e, cause.Error())
	}))
}

// checkpointDue returns the running time of the next checkpoint, or 0 for at once.
// The relay is idle if its last look found nothing to send.
func (r *relay) checkpointDue(idle bool) time.Duration {
	unsaved, flushing := r.windows.unsaved(), r.control.flushes.Load() > 0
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
		latest, quiet, allowed := r.acks.first+r.pacer.spacing, r.acks.last+quietTime, r.pacer.tokens.reaches(1)
		return min(latest, max(quiet, allowed))
	}
	return r.detector.due()
}

// checkpoint anchors what each stream has acknowledged, checks that it still
// holds what it acknowledged before, and stores the lanes' progress with that.
func (r *relay) checkpoint(ctx context.Context) error {
	start := r.clock.now()
	anchors, lost, err := r.detector.check(ctx, r.acks, r.windows, start)
	if err != nil {
		return err
	}
	if lost != nil {
		return r.heal(ctx, lost)
	}
	if err := r.saveProgress(ctx, anchors); err != nil {
		return fmt.Errorf("save the relay's progress: %w", err)
	}
	r.pacer.saved(r.acks.bytes, start)
	r.acks.clear()
	r.detector.anchors, r.detector.checkedAt, r.detector.suspect = anchors, start, false
	if was := r.notices.setWaiting(""); was != "" {
		r.cfg.Logger.Info("the relay is moving again")
	}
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
			if err := t.keys.Put(anchorKey(stream), anchors[stream].encode()); err != nil {
				return err
			}
		}
		open := unconfirmed.covered()
		for _, w := range r.windows {
			s := &t.openedLane(w.lane.number).state
			s.advance(w.acked)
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
