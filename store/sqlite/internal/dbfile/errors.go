package dbfile

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"

	msqlite "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// ErrEnded refuses a transaction that can no longer be used.
var ErrEnded = fmt.Errorf("%w: the transaction is nil or has ended", store.ErrInvalid)

// Code returns SQLite's extended result code, or 0 if err is not SQLite's.
func Code(err error) int {
	if e, ok := errors.AsType[*msqlite.Error](err); ok {
		return e.Code()
	}
	return 0
}

// PrimaryCode is [Code] without the extended part.
func PrimaryCode(err error) int { return Code(err) & 0xff }

// Translate gives SQLite's errors their meaning in package store. It returns
// any other error as it is.
func Translate(err error) error {
	if err == nil || errors.Is(err, store.ErrFull) || errors.Is(err, store.ErrCorrupt) {
		return err
	}
	switch primary := PrimaryCode(err); {
	case primary == sqlite3.SQLITE_FULL, Code(err) == sqlite3.SQLITE_IOERR_SHMSIZE:
		return fmt.Errorf("%w (%w)", engine.ErrDiskFull, err)
	case primary == sqlite3.SQLITE_NOTADB:
		return fmt.Errorf("%w: %w; check the path and the engine, or salvage the file", store.ErrCorrupt, err)
	case primary == sqlite3.SQLITE_CORRUPT:
		return engine.Damaged(err)
	}
	return err
}

// Malformed is [Translate] for a statement of ours, which SQLite can find fault
// with only if the file is not as we wrote it.
func Malformed(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sql.ErrTxDone):
		return ErrEnded
	case PrimaryCode(err) == sqlite3.SQLITE_ERROR:
		return engine.Damaged(err)
	case PrimaryCode(err) == sqlite3.SQLITE_TOOBIG:
		return fmt.Errorf("%w: %w", store.ErrTooLarge, err)
	}
	return Translate(err)
}

// LacksExtension reports whether err is about a function, collation or module
// that the application registers and this process has not. SQLite has no code
// of their own for these.
func LacksExtension(err error) bool {
	return PrimaryCode(err) == sqlite3.SQLITE_ERROR &&
		(strings.Contains(err.Error(), "no such ") || strings.Contains(err.Error(), "unknown function"))
}

// IsDuplicate reports whether err comes from a UNIQUE or PRIMARY KEY
// constraint.
func IsDuplicate(err error) bool {
	switch Code(err) {
	case sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY, sqlite3.SQLITE_CONSTRAINT_ROWID:
		return true
	}
	return false
}

// Refused reports whether err is the fault of what a statement was given, which
// in a salvage is a finding and no reason to stop.
func Refused(err error) bool {
	switch PrimaryCode(err) {
	case sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG:
		return true
	}
	return false
}
