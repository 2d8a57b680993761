package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/edgepost/edgepost/store"
)

const (
	// MuchRetained is the size from which [store.Health] reports what a
	// reader keeps from being reused.
	MuchRetained = 8 << 20

	// retryGap is how soon after one write gave up on the lock the next must
	// come for their waits to count as one.
	retryGap = 5 * time.Second
)

// writeTimes follows the write transaction that is under way.
type writeTimes struct {
	mu       sync.Mutex
	waiting  time.Time // since when writes have been without the lock
	gaveUp   time.Time // when the last write stopped waiting, unless one waits now
	writing  time.Time // since when a write has had the lock
	diskFull bool      // the latest write that had anything to write found no room
}

func (w *writeTimes) wait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); w.waiting.IsZero() || now.Sub(w.gaveUp) > retryGap {
		w.waiting = now
	}
	w.gaveUp = time.Time{}
}

func (w *writeTimes) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting, w.writing = time.Time{}, time.Now()
}

func (w *writeTimes) end(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writing = time.Time{}
	if errors.Is(err, store.ErrBusy) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		w.gaveUp = time.Now()
	} else {
		w.waiting = time.Time{}
	}
	w.diskFull = errors.Is(err, ErrDiskFull) || w.diskFull && err != nil
}

func (w *writeTimes) health() store.Health {
	w.mu.Lock()
	defer w.mu.Unlock()
	h := store.Health{DiskFull: w.diskFull}
	switch {
	case !w.writing.IsZero():
		h.Writing = time.Since(w.writing)
	case w.waiting.IsZero():
	case w.gaveUp.IsZero():
		h.Blocked = time.Since(w.waiting)
	case time.Since(w.gaveUp) <= retryGap:
		h.Blocked = w.gaveUp.Sub(w.waiting)
	}
	return h
}
