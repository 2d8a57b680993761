// Package bolt keeps a store in a bbolt file, which the application may share
// for its own buckets. It owns the top-level buckets whose names start with
// "edgepost_", and knows nothing of messages.
//
// # States and invariants
//
// A DB is open, failed or closed. It fails for good when its file is moved,
// replaced or overwritten, or after a commit that may or may not be on disk.
// Close saves a file that has lost its name under another.
//
//   - bbolt trusts its pages, so Open checks them first (in a large file, the
//     branches). A panic or a memory fault on a page becomes [store.ErrCorrupt].
//   - bbolt shows a commit before its last sync, so View waits for that sync.
//
// # Goroutines and locks
//
// The runner of internal/engine lets one write run at a time, and that write owns
// the disk reserve. It then takes bbolt's write lock, which the application may
// hold. What a View shares with it is atomic, or under the identity's mutex.
//
// # Files
//
//	bolt.go            Open, Wrap and Close
//	tx.go, buckets.go  transactions and a full disk; keys and logs as buckets
//	health.go          noticing a lost file, and pages that readers hold
//	backup.go          Backup, and the mark that it leaves in the copy
//	maintenance.go     Check, Compact and Salvage
//	mapped.go          letting go of the pages that were read
//	internal/salvage   reading and copying a file page by page
//	internal/dbfile    bucket names, and bbolt's errors and panics
package bolt
