package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// A guest is a transaction that is not on the writer: a View, or one that the
// application began. It implements executor.
type guest struct {
	db       *DB
	tx       *sql.Tx
	prepared [statements]*sql.Stmt // closed with tx
	locked   bool                  // it is known to hold the write lock
}

func (g *guest) prepare(s statement, values []driver.Value) (stmt *sql.Stmt, args []any, err error) {
	if g.prepared[s] == nil {
		g.prepared[s], err = g.tx.Prepare(queries[s])
	}
	for _, v := range values {
		args = append(args, v)
	}
	return g.prepared[s], args, err
}

func (g *guest) exec(s statement, values ...driver.Value) error {
	stmt, args, err := g.prepare(s, values)
	if err == nil {
		_, err = stmt.Exec(args...)
	}
	g.locked = g.locked || err == nil
	return g.explain(err)
}

func (g *guest) query(s statement, more func(row) bool, values ...driver.Value) error {
	stmt, args, err := g.prepare(s, values)
	if err != nil {
		return g.explain(err)
	}
	rows, err := stmt.Query(args...)
	if err != nil {
		return g.explain(err)
	}
	defer rows.Close()
	var cells [len(row{})]cell
	dest := []any{&cells[0]}
	if s == scanKeys || s == scanRecords {
		dest = append(dest, &cells[1])
	}
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return g.explain(err)
		}
		if !more(row{cells[0].value, cells[1].value}) {
			break
		}
	}
	return g.explain(rows.Err())
}

// explain tells a transaction that has ended, whose statements fail with no
// error to test for, from any other failure.
func (g *guest) explain(err error) error {
	if err != nil && code(err) == 0 {
		if _, probe := g.tx.Exec(`SELECT 1`); errors.Is(probe, sql.ErrTxDone) {
			return errEnded
		}
	}
	return malformed(err)
}

// A cell takes a value without the copy that database/sql would make. The
// driver has made one already.
type cell struct{ value driver.Value }

func (c *cell) Scan(value any) error {
	c.value = value
	return nil
}

// Notify cannot hear the transaction end. But the transaction holds the write
// lock, so whoever gets the lock next knows that it has.
func (g *guest) Notify(ch chan<- struct{}) {
	if !g.locked {
		// If it cannot write, it has nothing to commit.
		_, err := g.tx.Exec(`DELETE FROM edgepost_meta WHERE 0`)
		g.locked = err == nil
	}
	guests := &g.db.guests
	guests.mu.Lock()
	defer guests.mu.Unlock()
	guests.waiting.Add(ch)
	if !guests.watching && g.db.runner.Enter(context.Background()) == nil {
		guests.watching = true
		go g.db.watchGuests()
	}
}

// guests tracks the transactions that the application began.
type guests struct {
	mu       sync.Mutex
	tx       *sql.Tx // the latest, which need not be vetted again
	data     *engine.Data
	waiting  engine.Listeners
	watching bool
}

var errOnlyPassing = errors.New("only passing through the write lock")

func (db *DB) watchGuests() {
	defer db.runner.Leave()
	g := &db.guests
	for {
		g.mu.Lock()
		waiting := g.waiting
		g.waiting, g.watching = nil, len(waiting) > 0
		g.mu.Unlock()
		if len(waiting) == 0 {
			return
		}
		for errors.Is(db.Update(context.Background(), func(*sql.Tx) error { return errOnlyPassing }), errBusy) {
			continue
		}
		waiting.Signal()
	}
}

func (db *DB) guestData(tx *sql.Tx) (store.Data, error) {
	if tx == nil {
		return nil, errEnded
	}
	if err := db.runner.Enter(context.Background()); err != nil {
		return nil, err
	}
	defer db.runner.Leave()
	g := &db.guests
	g.mu.Lock()
	latest, data := g.tx, g.data
	g.mu.Unlock()
	if latest == tx {
		return data, db.runner.Failed()
	}
	if err := db.verify(); err != nil {
		return nil, err
	}
	if err := db.vet(tx); err != nil {
		return nil, err
	}
	data = &engine.Data{Raw: tables{&guest{db: db, tx: tx}}, Writable: true}
	g.mu.Lock()
	g.tx, g.data = tx, data
	g.mu.Unlock()
	return data, nil
}
