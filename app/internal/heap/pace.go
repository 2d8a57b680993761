package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

const (
	// Up to roomy, the heap grows as by default.
	roomy = 64 << 20
	// Beyond it, the heap may grow by growthPerScanned times what the collector had to
	// scan, and always by minGrowth. So the cost for each byte allocated stays bounded.
	growthPerScanned = 2
	minGrowth        = 8 << 20
	defaultPercent   = 100
	// Each change stops the world for a moment, so the percentage moves in steps.
	percentStep = 5
)

// buffers is about how much of the heap was in plain buffers at the last collection.
var buffers atomic.Int64

// Pace sets the collector's pace from now on, unless the user has set GOGC. It
// leaves GOMEMLIMIT as it is, and does work only after a collection.
func Pace() { afterCollection(defaultPercent, os.Getenv("GOGC") == "") }

// afterCollection measures the heap once the next collection is over. If adjust
// is true, it then changes the percentage from current.
func afterCollection(current int, adjust bool) {
	// The object has a pointer, or it might share its memory with one that lives on.
	runtime.AddCleanup(new(*byte), func(current int) {
		samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
		metrics.Read(samples)
		live, scanned := int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
		// What has pointers leads to about as much again that has none, such as strings.
		buffers.Store(live - 2*scanned)
		next := percent(live, scanned)
		if adjust && next != current {
			debug.SetGCPercent(next)
		}
		afterCollection(next, adjust)
	}, current)
}

// percent returns the GOGC for a heap of so many live bytes.
func percent(live, scanned int64) int {
	growth := max(roomy-live, growthPerScanned*scanned, minGrowth)
	exact := int(min(100*growth/max(live, 1), defaultPercent))
	return max(exact-exact%percentStep, percentStep)
}
