package jetstream

import (
	"sync"
	"time"
)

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

// sendWindow says how many bytes to keep on their way to the broker: what the
// link carries in a round trip and a second. Less would waste the link, and
// more would make an urgent message wait behind them.
//
// It goes by time alone, so its bytes need not be those of the wire. But they
// must all be of one kind, since a compressed stream shrinks messages to a
// fraction and leaves packs as they are.
type sendWindow struct {
	mu        sync.Mutex
	bytes     int
	proven    time.Time // when the link last carried about that many bytes in a horizon
	late      time.Time // when an answer last took more than a horizon
	roundTrip time.Duration
}

func (w *sendWindow) size() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bytes == 0 {
		return firstSendWindow
	}
	if time.Since(w.proven) > windowExpiry {
		return min(w.bytes, firstSendWindow)
	}
	return w.bytes
}

// horizon is how long a full window should take to be answered.
func (w *sendWindow) horizon() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return min(w.roundTrip+time.Second, maxHorizon)
}

// timed notes how long an answer took that queued behind nothing.
func (w *sendWindow) timed(roundTrip time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.roundTrip = roundTrip
}

func (w *sendWindow) isTimed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.roundTrip > 0
}

// carried notes that n bytes were on their way at once, and took so long.
// Few bytes that were quick say nothing against a large window.
func (w *sendWindow) carried(n int, took time.Duration) {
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

// limit shrinks the window to at most so many bytes.
func (w *sendWindow) limit(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bytes = min(w.bytes, bytes)
}

// sendWindows outlast a connection, so that a link which keeps breaking does not
// spend each connection on finding its rate.
type sendWindows struct{ plain, packs sendWindow }

// inherit returns the windows for a new connection.
func (w *sendWindows) inherit() (plain, packs *sendWindow) {
	w.plain.limit(inheritedPlain)
	w.packs.limit(inheritedPacks)
	return &w.plain, &w.packs
}
