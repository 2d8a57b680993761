// Package clock tells the time on a machine whose wall clock may be wrong.
//
// [Running] counts a node's running time, which is monotonic, stands still while
// the node is off, and does not depend on the date. A [Stamp] notes a moment by
// the wall clock and by the machine's uptime, and [Knowledge] finds its true date
// later. The package knows no store: each user keeps its own records.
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
