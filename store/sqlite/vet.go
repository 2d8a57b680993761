package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"

	"github.com/edgepost/edgepost/store"
)

// vet makes sure that what tx commits will be in this store, and on disk.
func (db *DB) vet(tx *sql.Tx) error {
	if err := checkLibrary(tx); err != nil {
		return err
	}
	var seq, synchronous int
	var name, path string
	if err := tx.QueryRow(`PRAGMA database_list`).Scan(&seq, &name, &path); err != nil {
		return malformed(err)
	}
	// A commit goes to the WAL, and a hard link to the file has one of its own.
	if path != db.path && !sameFile(path+walSuffix, db.path+walSuffix) {
		return fmt.Errorf("%w: the transaction belongs to %q, not to the store %s", store.ErrInvalid, path, db.path)
	}
	if err := tx.QueryRow(`PRAGMA synchronous`).Scan(&synchronous); err != nil {
		return malformed(err)
	}
	if synchronous < synchronousFull && !db.noSync {
		return unsafeSetting("the transaction's connection has a synchronous setting below FULL, so a power cut could lose its commit")
	}
	return db.checkCurrent(tx)
}

// checkLibrary finds out whose transaction tx is. database/sql does not tell,
// but hands on the driver's errors, and a syntax error leaves tx as it was.
func checkLibrary(tx *sql.Tx) error {
	_, err := tx.Exec(`edgepost_expects_a_syntax_error_here`)
	switch {
	case code(err) != 0:
		return nil
	case errors.Is(err, sql.ErrTxDone):
		return errEnded
	}
	return otherLibrary(fmt.Sprintf("the transaction is of another driver, whose errors are of type %T", err))
}

func otherLibrary(finding string) error {
	return fmt.Errorf(`%w: %s; two SQLite libraries in one process drop each other's file locks and corrupt the database, `+
		`so close that handle, and use DB.SQL() or the driver "sqlite" of modernc.org/sqlite`, store.ErrInvalid, finding)
}

type rowQuerier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// checkCurrent refuses a connection that has outlived an earlier store, and is
// still on the file that had the path then.
func (db *DB) checkCurrent(conn rowQuerier) error {
	var opened int64
	if err := conn.QueryRowContext(context.Background(), selectOpened).Scan(&opened); err != nil {
		return malformed(err)
	}
	if opened < db.opened {
		return fmt.Errorf("%w: a connection is still on a file that %s has replaced; close its handle, and open a new one", store.ErrInvalid, db.path)
	}
	return nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
