// Package testdb opens either real engine behind one type, so that a test of
// policy is written once. Commits are not synced.
package testdb

import (
	"context"
	"database/sql"
	"io"
	"path/filepath"
	"sync/atomic"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
)

// Engines are the names that Open takes.
var Engines = []string{"bolt", "sqlite"}

// Open opens or creates the store at path.
func Open(engine, path string) (DB, error) {
	if engine == "bolt" {
		db, err := bolt.Open(path, bolt.Options{NoSync: true})
		return &erased[*bbolt.Tx]{db: db}, err
	}
	db, err := sqlite.Open(path, sqlite.Options{NoSync: true})
	return &erased[*sql.Tx]{db: db}, err
}

// New returns an empty store that lasts until the test ends.
func New(t testing.TB, engine string) DB {
	t.Helper()
	db, err := Open(engine, filepath.Join(t.TempDir(), "store"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

// Each runs test for each engine, in parallel.
func Each(t *testing.T, test func(t *testing.T, engine string)) {
	t.Parallel()
	for _, engine := range Engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, engine)
		})
	}
}

// DB is a real engine whose transactions are its store.Data.
type DB interface {
	store.DB[store.Data]
	io.Closer
	Health() store.Health
	Backup(ctx context.Context, path string) error
	// Commits counts the transactions that were committed.
	Commits() int64
}

// erased hides the type of an engine's transactions behind their store.Data.
type erased[Tx any] struct {
	db interface {
		store.DB[Tx]
		io.Closer
		Health() store.Health
		Backup(ctx context.Context, path string) error
	}
	committed atomic.Int64
}

func (e *erased[Tx]) counted(err error) error {
	if err == nil {
		e.committed.Add(1)
	}
	return err
}

func (e *erased[Tx]) Update(ctx context.Context, fn func(store.Data) error) error {
	return e.counted(e.db.Update(ctx, intx.Data(e.db, fn)))
}

func (e *erased[Tx]) Batch(ctx context.Context, fn func(store.Data) error) error {
	return e.counted(e.db.Batch(ctx, intx.Data(e.db, fn)))
}

func (e *erased[Tx]) View(ctx context.Context, fn func(store.Data) error) error {
	return e.db.View(ctx, intx.Data(e.db, fn))
}

func (e *erased[Tx]) Backup(ctx context.Context, path string) error { return e.db.Backup(ctx, path) }

func (e *erased[Tx]) Data(d store.Data) (store.Data, error) { return d, nil }
func (e *erased[Tx]) Lock(role string) (func(), error)      { return e.db.Lock(role) }
func (e *erased[Tx]) DiskFull() <-chan struct{}             { return e.db.DiskFull() }
func (e *erased[Tx]) Health() store.Health                  { return e.db.Health() }
func (e *erased[Tx]) Close() error                          { return e.db.Close() }
func (e *erased[Tx]) Commits() int64                        { return e.committed.Load() }
