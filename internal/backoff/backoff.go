// Package backoff spaces out retries, so that the nodes of a fleet do not all
// come back at once. It knows nothing of what is retried.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Jitter picks a duration under limit. A simulation replaces it before
// anything runs, so that its runs can be repeated.
var Jitter = rand.N[time.Duration]

// Delay returns the wait after the given number of failures in a row, counted
// from 1. It doubles from first up to limit, less a random share of up to half.
func Delay(failures int, first, limit time.Duration) time.Duration {
	d := min(first, limit)
	for ; failures > 1 && d < limit; failures-- {
		d += min(d, limit-d)
	}
	return d - Jitter(d/2+1)
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return true
	case <-ctx.Done():
		return false
	}
}
