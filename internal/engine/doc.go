// Package engine holds what the SQLite and bbolt engines share. It imports no
// database, and learns what it must know about the owners of keys from package
// layout. An engine supplies a [Transact], which runs one write transaction, and
// a [Raw], which reads and writes bytes in it.
//
// # States and invariants
//
// A [Runner] is open, failed or closed, and never goes back. The engine calls
// [Runner.Fail] when it can no longer trust its file, and every later write gets
// that error. [Runner.Close] refuses new calls and waits for those under way.
//
// A caller of Batch is waiting, then either started or abandoned. Only a waiting
// caller can be abandoned by its context, so one that started learns the outcome.
//
//   - No function runs again after a commit that may have happened.
//   - [Data] stores every value with a checksum of the value and its address.
//   - On a full disk, a transaction that appends gets none of the [Reserve], and
//     one that drains the store gets the most.
//   - A file from [Create] appears whole and on disk, or not at all.
//
// # Goroutines and locks
//
// One write runs at a time, under the runner's write token. Update runs on its
// caller's goroutine, and the functions of Batch on the batcher's. The holder of
// the token owns the Reserve. A Data belongs to the user of its transaction.
// [Roles] and the times behind [Runner.Health] each have a mutex of their own.
//
// # Files
//
//	runner.go, batch.go  writes: one at a time and timed; shared commits
//	data.go, format.go   keys and logs; checksums and the format version
//	reserve.go           space for a full disk, and who may take it
//	roles.go             one holder of a role, one node on a store
//	pin.go               whether a path still names an open file
//	files.go             creating and replacing files safely
//	sys_*.go, owner_*.go what differs between operating systems
package engine
