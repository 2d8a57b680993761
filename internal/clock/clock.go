// Package clock counts a node's running time, which is monotonic, stands
// still while the node is off, and does not depend on the date. It knows no
// store: each user keeps its latest reading in a record of its own.
package clock

import "time"

// Running reads the running time.
type Running struct {
	base  time.Duration
	start time.Time
}

// Resume goes on from the latest reading that was stored.
func Resume(stored time.Duration) Running { return Running{base: stored, start: time.Now()} }

// Now returns the running time.
func (r Running) Now() time.Duration { return r.base + time.Since(r.start) }
