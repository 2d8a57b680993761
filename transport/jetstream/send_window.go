package jetstream

import "time"

const (
	// firstSendWindow takes two seconds on the slowest link that is catered for.
	firstSendWindow = 4 << 10
	// maxSendGrowth limits what one sample may claim, since a link can pass a
	// burst much faster than it keeps up.
	maxSendGrowth = 32
	// Answers come in bursts, so one that is quick says little if others were late
	// within the last lateHorizons. It may then claim only calmGrowth.
	lateHorizons = 3
	calmGrowth   = 1.25
	// A connection goes on with the window that the last one proved, but it may
	// run over a slower link. These are the most that it takes over.
	inheritedPlain = 32 << 10
	inheritedPacks = 16 << 10
	// No stream stores more than ceilingRate bytes a second. So more than that
	// for a round trip, and ceilingSlack, would only take memory.
	ceilingRate  = 64 << 20
	ceilingSlack = 2 << 20
)

func (w *flowControl) isTimed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.roundTrip > 0
}

// acked is [flowControl.received] for a sender, which has less time to find the
// link's rate, and must not overshoot it: an urgent message would wait the longer.
func (w *flowControl) acked(n int, took time.Duration) {
	size, horizon := w.size(), w.horizon()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.roundTrip = min(w.roundTrip, took)
	// The round trip would pass with no bytes too, so it need not count against
	// the link. Half of it does, since other traffic may have made it look long.
	var fixed time.Duration
	if took < horizon {
		fixed = w.roundTrip / 2
	}
	growth := min(float64(horizon-fixed)/float64(max(took-fixed, 1)), maxSendGrowth)
	if took > horizon {
		w.late = time.Now()
	} else if time.Since(w.late) < lateHorizons*horizon {
		growth = min(float64(horizon)/float64(max(took, 1)), calmGrowth)
	}
	fits := int(min(float64(n)*growth, ceilingSlack+ceilingRate*w.roundTrip.Seconds(), maxWindow))
	if took > horizon || fits >= size {
		w.bytes, w.proven = max(fits, minWindow), time.Now()
	}
}

// reuse makes it a sender's window of at most so many bytes.
func (w *flowControl) reuse(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.first, w.bytes = firstSendWindow, min(w.bytes, bytes)
}

// sendWindows outlast a connection, so that a link which keeps breaking does not
// spend each connection on finding its rate. A compressed stream shrinks messages
// to a fraction and leaves packs as they are, so each kind has its own.
type sendWindows struct{ plain, packs flowControl }

// inherit returns the windows for a new connection.
func (w *sendWindows) inherit() (plain, packs *flowControl) {
	w.plain.reuse(inheritedPlain)
	w.packs.reuse(inheritedPacks)
	return &w.plain, &w.packs
}
