package sim

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// disk outlives the processes that use it.
type disk struct{ atomic.Pointer[image] }

func newDisk() *disk {
	d := &disk{}
	d.Store(&image{})
	return d
}

// mishaps decides when a store's calls go on, and what goes wrong in them.
type mishaps interface {
	// hold reports false if the process has died.
	hold(what string, ready func() bool) bool
	yield()
	strikes(f fault) bool
	pick(n int) int
	// committed hears of each commit that reached the disk.
	committed(ctx context.Context)
}

// noMishaps lets every call go on at once, and succeed.
type noMishaps struct{}

func (noMishaps) hold(string, func() bool) bool { return true }
func (noMishaps) yield()                        {}
func (noMishaps) strikes(fault) bool            { return false }
func (noMishaps) pick(int) int                  { return 0 }
func (noMishaps) committed(context.Context)     {}

// memDB is a [store.DB] in memory, on the parts that the real engines share.
type memDB struct {
	*engine.Runner[*tx]
	engine.Roles
	disk *disk
	luck mishaps
	// failed is set by a commit in doubt, after which an engine refuses all.
	failed atomic.Bool
}

func openDB(d *disk, luck mishaps) *memDB {
	db := &memDB{disk: d, luck: luck}
	db.Runner = engine.NewRunner(db.transact)
	return db
}

func (db *memDB) Close() error {
	db.Runner.Close()
	db.Roles.Close()
	return nil
}

// Update yields, or writers that woke together would race for the write lock.
func (db *memDB) Update(ctx context.Context, fn func(*tx) error) error {
	db.luck.yield()
	return db.returning(db.Runner.Update(ctx, fn))
}

func (db *memDB) Batch(ctx context.Context, fn func(*tx) error) error {
	return db.returning(db.Runner.Batch(ctx, fn))
}

// returning lets those who hear of a full disk go before the writer.
func (db *memDB) returning(err error) error {
	if errors.Is(err, engine.ErrDiskFull) {
		db.luck.yield()
	}
	return err
}

func (db *memDB) begin(ctx context.Context, what string, writable bool) (*tx, error) {
	if !db.luck.hold(what, nil) || db.failed.Load() {
		return nil, engine.ErrClosed
	}
	t := &tx{image: *db.disk.Load(), db: db}
	t.data = engine.Data{Raw: t, Writable: writable}
	if db.luck.strikes(failedAccess) {
		t.failIn = 1 + db.luck.pick(20)
	}
	return t, ctx.Err()
}

func (db *memDB) View(ctx context.Context, fn func(*tx) error) error {
	if err := db.Enter(ctx); err != nil {
		return err
	}
	defer db.Leave()
	t, err := db.begin(ctx, "view", false)
	if err != nil {
		return err
	}
	err = fn(t)
	t.ended = true
	// What the caller has read may be stale by the time that it acts.
	if !db.luck.hold("end of view", nil) {
		return engine.ErrClosed
	}
	return err
}

func (db *memDB) Data(t *tx) (store.Data, error) {
	if t == nil || t.db != db || t.ended {
		return nil, errEnded
	}
	return &t.data, nil
}

func (db *memDB) transact(ctx context.Context, body func(engine.Step[*tx]) error) (unsure bool, err error) {
	t, err := db.begin(ctx, "begin", true)
	if err != nil {
		return false, err
	}
	defer func() { t.ended = true }()
	if err := body(func(fn func(*tx) error) error { return fn(t) }); err != nil {
		return false, err
	}
	switch {
	case !db.luck.hold("commit", nil):
		return true, engine.ErrClosed
	case db.luck.strikes(failedCommit):
		return false, errIO
	case db.luck.strikes(fullDisk):
		return false, engine.ErrDiskFull
	}
	if unsure = db.luck.strikes(doubtfulCommit); unsure {
		err = errIO
		if db.luck.pick(2) == 0 {
			db.failed.Store(true)
			err = errors.Join(err, engine.ErrClosed)
		}
	}
	if !unsure || db.luck.pick(3) > 0 {
		db.disk.Store(new(t.frozen()))
		db.luck.committed(ctx)
	}
	if !db.luck.hold("end of commit", nil) {
		return true, engine.ErrClosed
	}
	t.listeners.Signal()
	if len(t.listeners) > 0 {
		db.luck.yield()
	}
	return unsure, err
}
