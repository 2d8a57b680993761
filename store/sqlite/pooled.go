package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// A pooledTx is a transaction that is not on the writer: a View, or one that the
// application began. It implements executor through database/sql.
type pooledTx struct {
	tx       *sql.Tx
	data     engine.Data
	commits  *commitWatcher        // nil in a View, which may not write
	prepared [statements]*sql.Stmt // closed with tx
	locked   bool                  // it is known to hold the write lock
}

func newPooledTx(tx *sql.Tx, commits *commitWatcher) *pooledTx {
	p := &pooledTx{tx: tx, commits: commits}
	p.data = engine.Data{Raw: tables{p}, Writable: commits != nil}
	return p
}

func (p *pooledTx) prepare(s statement, values []driver.Value) (stmt *sql.Stmt, args []any, err error) {
	if p.prepared[s] == nil {
		p.prepared[s], err = p.tx.Prepare(queries[s])
	}
	for _, v := range values {
		args = append(args, v)
	}
	return p.prepared[s], args, err
}

func (p *pooledTx) exec(s statement, values ...driver.Value) error {
	stmt, args, err := p.prepare(s, values)
	if err == nil {
		_, err = stmt.Exec(args...)
	}
	p.locked = p.locked || err == nil
	return p.explain(err)
}

func (p *pooledTx) query(s statement, more func(row) bool, values ...driver.Value) error {
	stmt, args, err := p.prepare(s, values)
	if err != nil {
		return p.explain(err)
	}
	rows, err := stmt.Query(args...)
	if err != nil {
		return p.explain(err)
	}
	defer rows.Close()
	var cells [len(row{})]cell
	dest := []any{&cells[0]}
	if s == scanKeys || s == scanRecords {
		dest = append(dest, &cells[1])
	}
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return p.explain(err)
		}
		if !more(row{cells[0].value, cells[1].value}) {
			break
		}
	}
	return p.explain(rows.Err())
}

// explain tells a transaction that has ended, whose statements fail with no
// error to test for, from any other failure.
func (p *pooledTx) explain(err error) error {
	if err != nil && dbfile.Code(err) == 0 {
		if _, probe := p.tx.Exec(`SELECT 1`); errors.Is(probe, sql.ErrTxDone) {
			return engine.ErrEnded
		}
	}
	return dbfile.Malformed(err)
}

// A cell takes a value without the copy that database/sql would make. The
// driver has made one already.
type cell struct{ value driver.Value }

func (c *cell) Scan(value any) error {
	c.value = value
	return nil
}

// Notify takes the write lock, since the [commitWatcher] depends on that.
func (p *pooledTx) Notify(ch chan<- struct{}) {
	if !p.locked {
		// If it cannot write, it has nothing to commit.
		_, err := p.tx.Exec(`DELETE FROM edgepost_meta WHERE 0`)
		p.locked = err == nil
	}
	p.commits.add(ch)
}

// A commitWatcher signals listeners once the application's transaction has ended.
// SQLite does not report that. But the transaction holds the write lock, so
// whoever gets the lock next knows that it has ended.
type commitWatcher struct {
	runner *engine.Runner[*sql.Tx]

	mu       sync.Mutex
	waiting  engine.Listeners
	watching bool // a goroutine is in watch
}

func (w *commitWatcher) add(ch chan<- struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting.Add(ch)
	if !w.watching && w.runner.Enter(context.Background()) == nil {
		w.watching = true
		go w.watch()
	}
}

var errOnlyPassing = errors.New("only passing through the write lock")

func (w *commitWatcher) watch() {
	defer w.runner.Leave()
	for {
		w.mu.Lock()
		waiting := w.waiting
		w.waiting, w.watching = nil, len(waiting) > 0
		w.mu.Unlock()
		if len(waiting) == 0 {
			return
		}
		for errors.Is(w.runner.Update(context.Background(), func(*sql.Tx) error { return errOnlyPassing }), errBusy) {
			continue
		}
		waiting.Signal()
	}
}
