package store

import (
	"fmt"
	"strings"
	"time"
)

// Health tells what is wrong with a store at one moment. The DB of each engine
// has a method Health, which commits nothing and waits for no transaction.
type Health struct {
	// Failed says why the store takes no commits until it is opened again,
	// as after its file was replaced. It wraps [ErrClosed].
	Failed error

	// Blocked is how long writes have been waiting for a lock that another
	// program holds, or a transaction that the application began itself.
	Blocked time.Duration

	// Writing is how long the transaction of an Update or a Batch has been
	// open, its commit included.
	Writing time.Duration

	// Retained is how many bytes the store cannot reuse because a reader
	// holds an old snapshot open. It is 0 while that is less than 8 MiB.
	Retained int64

	// DiskFull reports that the disk has next to no room, or had none for
	// the latest write.
	DiskFull bool
}

// Report is what a check or a salvage found in a file.
type Report struct {
	// Records and Keys count edgepost's own data that is intact.
	Records int64 `json:"records"`
	Keys    int64 `json:"keys"`
	// Damage lists the first findings, and More counts the rest.
	Damage []Damage `json:"damage,omitempty"`
	More   int      `json:"more,omitempty"`
}

// Damage is one finding in a [Report].
type Damage struct {
	Where string `json:"where"` // such as "log 0" or "table orders"
	What  string `json:"what"`
}

func (d Damage) String() string { return d.Where + ": " + d.What }

// String gives a line of counts, and a line for each finding.
func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d records and %d keys are intact", r.Records, r.Keys)
	for _, d := range r.Damage {
		fmt.Fprintf(&b, "\n%s", d)
	}
	if r.More > 0 {
		fmt.Fprintf(&b, "\nand %d more findings", r.More)
	}
	return b.String()
}

// Compaction gives a store's size in bytes before and after it was compacted.
type Compaction struct {
	Before int64 `json:"before"`
	After  int64 `json:"after"`
}
