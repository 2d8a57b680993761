package sim

import (
	"math/rand/v2"
	"time"
)

// jitter stands in for that of backoffs. It draws on the bubble's clock alone,
// so it does not matter which goroutine asks first, or what runs in another
// bubble.
func jitter(limit time.Duration) time.Duration {
	r := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), uint64(limit)))
	return time.Duration(r.Int64N(int64(limit)))
}
