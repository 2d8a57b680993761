package sqlite

import (
	"database/sql/driver"
	"fmt"
	"slices"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// A statement is one of the queries.
type statement int

const (
	getKey statement = iota
	putKey
	deleteKey
	scanKeys
	getRecord
	putRecord
	lastRecord
	deleteRecords
	scanRecords
	statements
)

var queries = [statements]string{
	getKey:        `SELECT value FROM edgepost_keys WHERE key = ?`,
	putKey:        `INSERT OR REPLACE INTO edgepost_keys VALUES (?, ?)`,
	deleteKey:     `DELETE FROM edgepost_keys WHERE key = ?`,
	scanKeys:      `SELECT key, value FROM edgepost_keys WHERE key >= ? AND key < ? ORDER BY key`,
	getRecord:     `SELECT record FROM edgepost_log WHERE id = ?`,
	putRecord:     `INSERT OR REPLACE INTO edgepost_log VALUES (?, ?)`,
	lastRecord:    `SELECT id FROM edgepost_log WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1`,
	deleteRecords: `DELETE FROM edgepost_log WHERE id BETWEEN ? AND ?`,
	scanRecords:   `SELECT id, record FROM edgepost_log WHERE id BETWEEN ? AND ? ORDER BY id`,
}

// A row holds the one or two columns of a result.
type row [2]driver.Value

// An executor runs statements in one transaction.
type executor interface {
	exec(s statement, args ...driver.Value) error
	// query calls more with each row until it returns false. More must not
	// use the transaction.
	query(s statement, more func(row) bool, args ...driver.Value) error
	Notify(ch chan<- struct{})
}

// tables implements [engine.Raw].
type tables struct{ executor }

// StoreFailed picks out the driver's errors that are no fault of the statement
// that met them.
func (tables) StoreFailed(err error) bool {
	return dbfile.Is(err, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CORRUPT)
}

// blob reads a column that should hold bytes. Whatever else damage has made of
// it then fails its checksum.
func blob(v driver.Value) []byte {
	b, _ := v.([]byte)
	return b
}

func (t tables) one(s statement, args ...driver.Value) (v driver.Value, found bool, err error) {
	err = t.query(s, func(r row) bool {
		v, found = r[0], true
		return false
	}, args...)
	return v, found, err
}

func (t tables) GetKey(key []byte) ([]byte, bool, error) {
	v, found, err := t.one(getKey, key)
	return blob(v), found, err
}

func (t tables) PutKey(key, stored []byte) error { return t.exec(putKey, key, stored) }

func (t tables) DeleteKey(key []byte) error { return t.exec(deleteKey, key) }

func (t tables) GetRecord(log uint16, seq uint64) ([]byte, bool, error) {
	v, found, err := t.one(getRecord, dbfile.RowID(log, seq))
	return blob(v), found, err
}

func (t tables) PutRecord(log uint16, seq uint64, stored []byte) error {
	return t.exec(putRecord, dbfile.RowID(log, seq), stored)
}

// LastRecord asks every time. A remembered answer would outlive the
// application's ROLLBACK TO, of which SQLite tells us nothing.
func (t tables) LastRecord(log uint16) (uint64, error) {
	v, _, err := t.one(lastRecord, dbfile.RowID(log, 1), dbfile.RowID(log, engine.MaxSeq))
	id, _ := v.(int64)
	_, seq := dbfile.SplitRowID(id)
	return seq, err
}

func (t tables) DeleteRecords(log uint16, first, last uint64) error {
	return t.exec(deleteRecords, dbfile.RowID(log, first), dbfile.RowID(log, last))
}

func (t tables) ScanKeys(from, to []byte, yield func(key, stored []byte) bool) error {
	from = append([]byte{}, from...) // nil would be NULL
	return t.scan(scanKeys, from, to, func(r row) (driver.Value, error) {
		key := blob(r[0])
		if string(key) < string(from) {
			return nil, engine.Damaged(fmt.Sprintf("key %q is out of order", key))
		}
		from = slices.Concat(key, []byte{0})
		return from, nil
	}, func(r row) bool { return yield(blob(r[0]), blob(r[1])) })
}

func (t tables) ScanRecords(log uint16, first uint64, yield func(seq uint64, stored []byte) bool) error {
	from := dbfile.RowID(log, first)
	return t.scan(scanRecords, from, dbfile.RowID(log, engine.MaxSeq), func(r row) (driver.Value, error) {
		id, _ := r[0].(int64)
		if id < from {
			return nil, engine.Damaged(fmt.Sprintf("log %d is out of order", log))
		}
		from = id + 1
		return from, nil
	}, func(r row) bool {
		id, _ := r[0].(int64)
		_, seq := dbfile.SplitRowID(id)
		return yield(seq, blob(r[1]))
	})
}

// scan reads rows in chunks, so that no statement is open while yield runs and
// yield may read too. The chunks start small, for a caller who wants only the
// first few rows. After returns where to go on from the last row of a chunk.
func (t tables) scan(s statement, from, to driver.Value, after func(row) (driver.Value, error), yield func(row) bool) error {
	const maxRows, maxBytes = 128, 256 << 10
	var chunk []row
	for limit := 2; ; limit = min(limit*4, maxRows) {
		size, cut := 0, false
		chunk = chunk[:0]
		err := t.query(s, func(r row) bool {
			chunk = append(chunk, r)
			size += len(blob(r[1]))
			cut = len(chunk) == limit || size >= maxBytes
			return !cut
		}, from, to)
		for _, r := range chunk {
			if !yield(r) {
				return nil
			}
		}
		if err != nil || !cut {
			return err
		}
		if from, err = after(chunk[len(chunk)-1]); err != nil {
			return err
		}
	}
}
