package main

import (
	"database/sql"
	"encoding/binary"
	"path/filepath"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
)

// engine opens new databases of one kind, all with full durability.
type engine[Tx any] struct {
	name  string
	store func(*trial) (store.DB[Tx], state[Tx])
	bare  func(*trial) bare[Tx]
}

// stateRows is the size of the application's table: a row for each writer.
const stateRows = 64

// state is the application's data, which is the same for every contender. Its
// rows are counters, so their total shows a write that was lost or repeated.
type state[Tx any] struct {
	bump  func(tx Tx, row int) error
	total func() int
}

// bare is an engine with nothing of edgepost.
type bare[Tx any] struct {
	state  state[Tx]
	update func(func(Tx) error) error
	// add appends a message, and messages counts them.
	add      func(tx Tx, id string, data []byte) error
	messages func() int
	// remember reports whether id is new.
	remember func(tx Tx, id string) (bool, error)
}

var onSQLite = engine[*sql.Tx]{
	name: "sqlite",
	store: func(t *trial) (store.DB[*sql.Tx], state[*sql.Tx]) {
		db, err := sqlite.Open(filepath.Join(t.TempDir(), "db"), sqlite.Options{})
		t.check(err)
		return db, sqlState(t, db.SQL())
	},
	bare: func(t *trial) bare[*sql.Tx] { return bareSQL(t, openSQL(t)) },
}

// openSQL allows one connection, since writers queue faster in the pool than at
// SQLite's lock.
func openSQL(t *trial) *sql.DB {
	db, err := sql.Open("sqlite", "file:"+filepath.Join(t.TempDir(), "db")+
		"?_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)")
	t.check(err)
	db.SetMaxOpenConns(1)
	return db
}

func sqlUpdate(db *sql.DB, fn func(*sql.Tx) error) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	if err := fn(tx); err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit()
}

func sqlCount(t *trial, db *sql.DB, query string) (n int) {
	t.check(db.QueryRow(query).Scan(&n))
	return n
}

// sqlTable creates a table, and prepares the statement that writes to it.
func sqlTable(t *trial, db *sql.DB, table, write string) *sql.Stmt {
	_, err := db.Exec("CREATE TABLE " + table)
	t.check(err)
	stmt, err := db.Prepare(write)
	t.check(err)
	return stmt
}

func sqlState(t *trial, db *sql.DB) state[*sql.Tx] {
	bump := sqlTable(t, db, `state(id INTEGER PRIMARY KEY, n INTEGER)`,
		`INSERT INTO state VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1`)
	return state[*sql.Tx]{
		bump: func(tx *sql.Tx, row int) error {
			_, err := tx.Stmt(bump).Exec(row % stateRows)
			return err
		},
		total: func() int { return sqlCount(t, db, `SELECT coalesce(sum(n), 0) FROM state`) },
	}
}

func bareSQL(t *trial, db *sql.DB) bare[*sql.Tx] {
	add := sqlTable(t, db, `outbox(seq INTEGER PRIMARY KEY, id TEXT, subject TEXT, data BLOB)`,
		`INSERT INTO outbox(id, subject, data) VALUES (?, ?, ?)`)
	remember := sqlTable(t, db, `seen(id TEXT PRIMARY KEY) WITHOUT ROWID`, `INSERT OR IGNORE INTO seen VALUES (?)`)
	return bare[*sql.Tx]{
		state:  sqlState(t, db),
		update: func(fn func(*sql.Tx) error) error { return sqlUpdate(db, fn) },
		add: func(tx *sql.Tx, id string, data []byte) error {
			_, err := tx.Stmt(add).Exec(id, fullSubject, data)
			return err
		},
		messages: func() int { return sqlCount(t, db, `SELECT count(*) FROM outbox`) },
		remember: func(tx *sql.Tx, id string) (bool, error) {
			result, err := tx.Stmt(remember).Exec(id)
			if err != nil {
				return false, err
			}
			n, err := result.RowsAffected()
			return n == 1, err
		},
	}
}

var onBolt = engine[*bbolt.Tx]{
	name: "bolt",
	store: func(t *trial) (store.DB[*bbolt.Tx], state[*bbolt.Tx]) {
		db, err := bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{})
		t.check(err)
		update := func(fn func(*bbolt.Tx) error) error { return db.Update(t.ctx, fn) }
		view := func(fn func(*bbolt.Tx) error) error { return db.View(t.ctx, fn) }
		return db, boltState(t, update, view)
	},
	bare: bareBolt,
}

// A boltRunner runs a function in a transaction.
type boltRunner func(func(*bbolt.Tx) error) error

func boltBucket(t *trial, update boltRunner, name string) []byte {
	t.check(update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte(name))
		return err
	}))
	return []byte(name)
}

func boltState(t *trial, update, view boltRunner) state[*bbolt.Tx] {
	name := boltBucket(t, update, "state")
	return state[*bbolt.Tx]{
		bump: func(tx *bbolt.Tx, row int) error {
			b, key := tx.Bucket(name), []byte{byte(row % stateRows)}
			n, _ := binary.Uvarint(b.Get(key))
			return b.Put(key, binary.AppendUvarint(nil, n+1))
		},
		total: func() (total int) {
			t.check(view(func(tx *bbolt.Tx) error {
				return tx.Bucket(name).ForEach(func(_, value []byte) error {
					n, _ := binary.Uvarint(value)
					total += int(n)
					return nil
				})
			}))
			return total
		},
	}
}

func bareBolt(t *trial) bare[*bbolt.Tx] {
	// A freelist that is not written is rebuilt at the next open: no commit is at risk.
	db, err := bbolt.Open(filepath.Join(t.TempDir(), "db"), 0o600,
		&bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 28})
	t.check(err)
	outbox, seen := boltBucket(t, db.Update, "outbox"), boltBucket(t, db.Update, "seen")
	return bare[*bbolt.Tx]{
		state:  boltState(t, db.Update, db.View),
		update: db.Update,
		add: func(tx *bbolt.Tx, id string, data []byte) error {
			b := tx.Bucket(outbox)
			b.FillPercent = 1
			seq, err := b.NextSequence()
			if err != nil {
				return err
			}
			return b.Put(binary.BigEndian.AppendUint64(nil, seq), append([]byte(id+" "+fullSubject+" "), data...))
		},
		messages: func() (n int) {
			t.check(db.View(func(tx *bbolt.Tx) error {
				n = tx.Bucket(outbox).Stats().KeyN
				return nil
			}))
			return n
		},
		remember: func(tx *bbolt.Tx, id string) (bool, error) {
			b := tx.Bucket(seen)
			if b.Get([]byte(id)) != nil {
				return false, nil
			}
			return true, b.Put([]byte(id), []byte{1})
		},
	}
}
