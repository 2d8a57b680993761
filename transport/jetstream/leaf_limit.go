package jetstream

import (
	"sync"
	"time"
)

const (
	// usualPayload is taken to pass any leaf node until there is reason to doubt it.
	usualPayload = 64 << 10
	// leastPayload is never doubted.
	leastPayload = 8 << 10
	// doubtTime is how long unanswered sends count as such a reason.
	doubtTime = 10 * time.Minute
)

// farLimit narrows down the max_payload of the server behind a leaf node.
type farLimit struct {
	mu       sync.Mutex
	passed   int          // the largest payload that was acknowledged
	refused  int          // the smallest that was found too large, or zero
	silences [2]time.Time // the latest sends that went unanswered
}

// trusted returns the largest payload that may go among other messages.
func (f *farLimit) trusted() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	// One silence is any outage. Two may be a limit under the usual one.
	if time.Since(f.silences[0]) < doubtTime || f.refused > 0 && f.refused <= usualPayload {
		return max(f.passed, leastPayload)
	}
	return max(f.passed, usualPayload)
}

func (f *farLimit) notePassed(payload int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.passed = max(f.passed, payload)
	if f.refused <= payload {
		f.refused = 0
	}
}

func (f *farLimit) noteRefused(payload int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refused == 0 || payload < f.refused {
		f.refused = payload
	}
}

func (f *farLimit) hasRefused(payload int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.refused > 0 && payload >= f.refused
}

// noteSilence forgets what has passed, since the far limit may have been lowered.
func (f *farLimit) noteSilence() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.passed, f.silences = 0, [2]time.Time{f.silences[1], time.Now()}
}
