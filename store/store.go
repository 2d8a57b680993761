// Package store says what edgepost needs of a database: transactions, and in
// each of them numbered logs and one ordered key space. It knows no engine
// and no policy.
//
// Programs open a database with package sqlite or bolt, and come here only
// for the errors.
package store

import (
	"context"
	"errors"
	"iter"
)

// The errors that a caller can act on, from any package of edgepost. Test for
// them with [errors.Is]; the error's text gives the details.
var (
	// ErrFull means that a quota or the disk is used up.
	ErrFull = errors.New("full")
	// ErrTooLarge means that a message or a value is over its size limit.
	ErrTooLarge = errors.New("too large")
	// ErrInvalid means that an argument or a setting can never work.
	ErrInvalid = errors.New("invalid")
	// ErrNotFound means that there is no such message, route or key.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that the request does not fit the present state.
	ErrConflict = errors.New("conflict")
	// ErrLocked means that another node owns the store.
	ErrLocked = errors.New("locked")
	// ErrBusy means that a write gave up waiting for another program's lock.
	ErrBusy = errors.New("busy")
	// ErrCorrupt means that a file or a record is damaged, or is not a store.
	ErrCorrupt = errors.New("corrupt")
	// ErrClosed means that the database was closed, or must be opened again.
	ErrClosed = errors.New("closed")
	// ErrNewerFormat means that a later release wrote the store.
	ErrNewerFormat = errors.New("newer format")
)

// DB is a database whose transactions have the engine's own type Tx.
//
// A function passed to Update, Batch or View must not end the transaction,
// keep it, or start another write on the same database.
type DB[Tx any] interface {
	// Update runs fn once, in a transaction of its own. A nil result means
	// that the commit is on disk. An error or a panic rolls it back.
	Update(ctx context.Context, fn func(Tx) error) error

	// Batch is Update with one commit shared among the callers who are
	// waiting. A caller's error or panic harms no other, but fn may then run
	// more than once. Once fn has started, Batch returns the true outcome
	// even if ctx ends.
	Batch(ctx context.Context, fn func(Tx) error) error

	// View runs fn on a snapshot. All that edgepost wrote in it is on disk.
	View(ctx context.Context, fn func(Tx) error) error

	// Data returns edgepost's own data as tx sees it. The transaction may be
	// one that the user began. Applications have no need of it.
	Data(tx Tx) (Data, error)

	// Lock makes the caller the only one to play role in this store, and
	// this process the only one to play any, until unlock is called or the
	// database is closed. It fails with ErrLocked within seconds.
	Lock(role string) (unlock func(), err error)

	// DiskFull receives after a write has failed for want of disk space. It
	// is for the outbox, which then gives up its history.
	DiskFull() <-chan struct{}
}

// Data is edgepost's share of one transaction.
//
// The engine checksums each value together with its key or seq. Bytes that it
// returns are valid until the transaction ends, and bytes that it is given
// are copied. Nothing may be written while a scan is under way.
type Data interface {
	// Keys returns the key space.
	Keys() Keys

	// Log returns log number id, which is below 32768. A log that was never
	// written is empty.
	Log(id uint16) Log

	// Notify sends on ch, without blocking, once the transaction is on disk.
	// It may also do so after a rollback.
	Notify(ch chan<- struct{})
}

// Keys maps keys of up to 8 KiB to values, in byte order.
type Keys interface {
	// Get fails with ErrNotFound, or with ErrCorrupt for a damaged value.
	Get(key []byte) ([]byte, error)
	Put(key, value []byte) error
	// Delete does nothing if the key is absent.
	Delete(key []byte) error
	// Scan yields the keys from from up to, and not including, to. An error
	// is the last thing that it yields.
	Scan(from, to []byte) iter.Seq2[Entry, error]
}

// Log holds records under sequence numbers from 1 up to 2^48-1. The caller
// picks the numbers, and the engine is laid out for rising ones.
type Log interface {
	// Get fails with ErrNotFound, or with ErrCorrupt for a damaged record.
	Get(seq uint64) ([]byte, error)
	// Put adds a record, or replaces the one at seq.
	Put(seq uint64, record []byte) error
	// Last returns the highest number in the log, or 0 if it is empty.
	Last() (uint64, error)
	// Delete removes the records from first through last.
	Delete(first, last uint64) error
	// Scan yields the records from first on. An error is the last thing that
	// it yields.
	Scan(first uint64) iter.Seq2[Entry, error]
}

// Entry is one result of a scan.
type Entry struct {
	Key   []byte // in a key space
	Seq   uint64 // in a log
	Value []byte
	// Damaged reports a failed checksum. Value is then whatever was found.
	Damaged bool
}
