package jetstream

import (
	"cmp"
	"sync"
	"time"
)

const (
	minWindow   = 2 << 10
	firstWindow = 8 << 10
	maxWindow   = 8 << 20
	// maxGrowth limits what one sample may claim, since a link can pass a
	// burst much faster than it keeps up.
	maxGrowth = 16
	// maxHorizon stays well under the 10 seconds after which the server drops
	// a batch that it hears nothing of.
	maxHorizon = 5 * time.Second
	// windowExpiry is how long a large window is trusted without new proof. A link
	// that was fast an hour ago may be crawling now.
	windowExpiry = 30 * time.Second
)

// flowControl says how many bytes to keep on their way in one direction: what the
// link carries in a round trip and a second. Less would waste the link, and
// more would make whatever comes next wait behind them. It goes by time alone, so
// its bytes need not be those of the wire.
type flowControl struct {
	mu        sync.Mutex
	first     int // the size while nothing is proven, if not firstWindow
	bytes     int
	proven    time.Time // when the link last carried about that many bytes in a horizon
	late      time.Time // when an acknowledgement last took more than a horizon
	roundTrip time.Duration
}

func (w *flowControl) size() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	first := cmp.Or(w.first, firstWindow)
	if w.bytes == 0 {
		return first
	}
	if time.Since(w.proven) > windowExpiry {
		return min(w.bytes, first)
	}
	return w.bytes
}

// horizon is how long a full window should take to be answered.
func (w *flowControl) horizon() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return min(w.roundTrip+time.Second, maxHorizon)
}

// timed notes how long an answer took that queued behind nothing.
func (w *flowControl) timed(roundTrip time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.roundTrip = roundTrip
}

// received notes that n bytes were on their way at once, and took so long.
// Few bytes that were quick say nothing against a large window.
func (w *flowControl) received(n int, took time.Duration) {
	size, horizon := w.size(), w.horizon()
	fits := int(min(float64(n)*min(float64(horizon)/float64(max(took, 1)), maxGrowth), maxWindow))
	if took <= horizon && fits < size {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bytes, w.proven = max(fits, minWindow), time.Now()
}
