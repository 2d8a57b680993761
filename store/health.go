package store

import "time"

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
