package store

import "errors"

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
