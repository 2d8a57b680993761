package conn

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// minUpload is the least upload that counts as progress, so that a ping
	// which some middlebox swallows does not.
	minUpload = 1 << 10
	// StallBytes is what the slowest link that is catered for, 16 kbit/s,
	// carries in the default stall timeout.
	StallBytes = 90_000
)

// watchdog tells a stalled connection from a slow one.
type watchdog struct {
	timeout  time.Duration
	done     <-chan struct{} // closed when the connection has ended
	ping     func() bool     // waits for the pong, and reports whether it came
	progress func() progress
	stalled  func(after time.Duration) // ends the connection
	bulk     atomic.Int64              // bytes on their way in large messages

	mu   sync.Mutex
	pong chan struct{} // of the probe under way, if any
}

type progress struct {
	in, out    int64 // bytes that came in, and that left this machine
	unanswered bool  // the peer's TCP is known to have stopped answering
}

// probeDelay leaves the rest of the stall timeout to the probe.
func (w *watchdog) probeDelay() time.Duration { return w.timeout / 5 }

// watchIdle probes whenever nothing has arrived for a long time, until the
// connection ends. A server's own pings come a little more often than that.
func (w *watchdog) watchIdle() {
	tick := time.NewTicker(3 * w.timeout)
	defer tick.Stop()
	for {
		before := w.progress()
		select {
		case <-tick.C:
		case <-w.done:
			return
		}
		if w.progress().in == before.in {
			w.probe()
		}
	}
}

// probe pings the server, unless a ping is under way, and returns a channel
// that is closed at the pong. It ends the connection if that stalls first.
func (w *watchdog) probe() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pong == nil {
		w.pong = make(chan struct{})
		go w.awaitPong()
		go w.watchProgress(w.pong)
	}
	return w.pong
}

func (w *watchdog) awaitPong() {
	if w.ping() {
		w.mu.Lock()
		defer w.mu.Unlock()
		close(w.pong)
		w.pong = nil
	}
}

// watchProgress goes by bytes, since a ping waits behind what was sent before.
func (w *watchdog) watchProgress(pong <-chan struct{}) {
	tick := time.NewTicker(max(w.timeout/20, time.Millisecond))
	defer tick.Stop()
	last, since := w.progress(), time.Now()
	for {
		select {
		case <-tick.C:
		case <-pong:
			return
		case <-w.done:
			return
		}
		now := w.progress()
		if now.in != last.in || now.out >= last.out+minUpload {
			last, since = now, time.Now()
		}
		limit := w.timeout
		if !now.unanswered {
			// A large message may be crawling out of a buffer that cannot be
			// seen from here, and nothing comes back until it is through.
			limit = max(limit, limit/StallBytes*time.Duration(w.bulk.Load()))
		}
		if time.Since(since) >= limit-w.probeDelay() {
			w.stalled(limit)
			return
		}
	}
}
