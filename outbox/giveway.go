package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
)

const (
	// checkGrace is how long an urgent message waits for a routine check.
	checkGrace = 500 * time.Millisecond
	// mostPutOff bounds how long urgent messages can keep progress from being saved.
	mostPutOff = 3 * time.Minute
)

// mayPutOff reports whether the check between two batches of a backlog can wait
// for one more batch. An adjacent stream loses nothing while the session lasts,
// and the acknowledgements are saved as anchors if it breaks.
func (r *relay) mayPutOff() bool {
	for _, s := range r.acks.streams {
		if !s.stream.Adjacent || len(s.proofs) != 1 {
			return false
		}
	}
	waitedFor := r.sender.interrupted() || r.control.flushes.Load() > 0
	return r.pacer.full && !r.detector.suspect && !waitedFor && r.clock.now() < r.acks.first+mostPutOff
}

// checkpointOrGiveWay is checkpoint. Its check takes several round trips, so on
// a far link it is dropped if an urgent message waits, and follows the next batch.
func (r *relay) checkpointOrGiveWay(ctx context.Context) error {
	if !r.mayPutOff() {
		return r.checkpoint(ctx)
	}
	if isFar := r.pacer.batchTime == maxBatchTime; isFar && r.windows.urgentWaits() {
		r.pacer.full = false // The check would outlast its grace.
		return nil
	}
	checking, cancel := context.WithCancel(ctx)
	dropped := make(chan bool)
	go func() { dropped <- awaitUrgent(checking, r.windows, cancel) }()
	start, refuted := r.clock.now(), r.detector.refuted
	anchors, lost, err := r.detector.check(checking, r.acks, r.windows, start)
	cancel()
	switch urgent := <-dropped; {
	case urgent && r.detector.refuted != refuted:
		// Nothing may be sent until the loss is known in full.
		return errors.New("the broker has lost messages, and an urgent one cut the check short")
	case urgent && errors.Is(err, context.Canceled):
		r.pacer.full = false
		return nil
	case err != nil:
		return err
	}
	return r.conclude(ctx, anchors, lost, start)
}

// awaitUrgent reports whether an urgent message waited before ctx ended, and if
// so calls found. The windows must not change meanwhile.
func awaitUrgent(ctx context.Context, ws windows, found func()) bool {
	for backoff.Sleep(ctx, checkGrace) {
		if ws.urgentWaits() {
			found()
			return true
		}
	}
	return false
}

func (ws windows) urgentWaits() bool {
	return slices.ContainsFunc(ws, func(w *window) bool { return w.lane.cfg.Urgent && w.mayHaveMore() })
}
