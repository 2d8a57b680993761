package bolt

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
	"github.com/edgepost/edgepost/store/bolt/internal/salvage"
	"github.com/edgepost/edgepost/store/internal/damage"
)

// Options adjust [Open]. The zero value is safe.
type Options struct {
	// AutoSalvage lets Open repair a damaged file, for a node with nobody on
	// site. Open then reads the whole file. If it is damaged, Open keeps it
	// under another name and goes on with what [Salvage] can read of it.
	AutoSalvage bool

	// Logger is told what a salvage lost, and where a store that was replaced
	// while open has been saved. The default is [slog.Default].
	Logger *slog.Logger

	// NoSync is unsafe: commits do not wait for the disk, so a power cut can
	// lose them or ruin the file. It is meant for tests.
	NoSync bool
}

// DB is a store in a bbolt file. It is safe for concurrent use.
type DB struct {
	bolt    *bbolt.DB
	file    *os.File // bolt's own; nil if the handle is the application's
	runner  *engine.Runner[*bbolt.Tx]
	roles   engine.Roles
	reserve engine.Reserve
	log     *slog.Logger
	close   func() error

	path     string
	pageSize int
	counted  bool // bbolt keeps statistics, and so tells its free pages

	writing  atomic.Pointer[write] // the latest write transaction that the store began
	unsynced atomic.Int64          // the ID of an application's commit that may not be on disk
	shared   atomic.Bool           // the application has the handle
	stuck    atomic.Bool           // bbolt panicked with its locks held

	mapped *mappedPages // nil if the handle is the application's

	identity      identity
	pendingBefore atomic.Int64 // bytes that readers kept before the latest commit
}

var _ store.DB[*bbolt.Tx] = (*DB)(nil)

// Open opens the store at path, and creates it if there is no such file. It
// fails with [store.ErrLocked] if another process has the file open, with
// [store.ErrCorrupt] if the file is damaged or of another kind, and with
// [store.ErrNewerFormat] if a later release wrote it.
func Open(path string, opts Options) (*DB, error) {
	db, err := open(path, opts)
	return db, engine.OpError("open", path, err)
}

func open(name string, opts Options) (*DB, error) {
	log := cmp.Or(opts.Logger, slog.Default())
	path, err := damage.Locate(name, log)
	if err != nil {
		return nil, err
	}
	if err := engine.CreateIfMissing(path, func(tmp string) error { return dbfile.Build(tmp, nil) }); err != nil {
		return nil, err
	}
	if opts.AutoSalvage {
		err = salvage.Repair(path, log)
	} else {
		err = salvage.Screen(path, log)
	}
	if err != nil {
		return nil, err
	}
	handle, file, err := dbfile.Open(path, false, opts.NoSync)
	if err != nil {
		return nil, err
	}
	return adopt(&DB{bolt: handle, file: file, log: log, mapped: new(mappedPages)}, name)
}

// Wrap makes a store of a database that the application has opened, and must
// close after the store. It refuses settings that could lose a commit.
func Wrap(handle *bbolt.DB) (*DB, error) {
	var problem string
	switch {
	case handle == nil:
		problem = "the handle is nil"
	case handle.IsReadOnly():
		problem = "it is read-only; open it without Options.ReadOnly"
	case handle.NoSync:
		problem = "a power cut could lose its commits; open it without Options.NoSync"
	case handle.NoGrowSync:
		problem = "a power cut could damage it as it grows; open it without Options.NoGrowSync"
	}
	if problem != "" {
		return nil, fmt.Errorf("wrap bbolt database: %w: %s", store.ErrInvalid, problem)
	}
	db, err := adopt(&DB{bolt: handle, log: slog.Default()}, handle.Path())
	return db, engine.OpError("wrap", handle.Path(), err)
}

// adopt makes a store of db, whose file the user knows by name.
func adopt(db *DB, name string) (*DB, error) {
	db.path, db.identity.path = db.bolt.Path(), db.bolt.Path()
	db.shared.Store(db.file == nil)
	db.runner = engine.NewRunner(db.transact)
	db.close = sync.OnceValue(db.shutDown)
	if err := db.prepare(name); err != nil {
		_ = db.runner.Fail(err) // so that closing writes nothing
		_ = db.Close()
		return nil, err
	}
	return db, nil
}

func (db *DB) prepare(name string) (err error) {
	if db.identity.pin, err = engine.NewPin(name); err != nil {
		return err
	}
	var fresh bool
	err = db.View(context.Background(), func(tx *bbolt.Tx) (err error) {
		db.pageSize, db.counted = db.bolt.Info().PageSize, db.bolt.Stats().TxN > 0
		db.identity.noteCommit(tx.ID())
		fresh, err = checkFormat(tx)
		return err
	})
	if err != nil {
		return err
	}
	db.reserve.Open(db.path)
	defer db.reserve.Refill()
	if fresh {
		return db.Update(context.Background(), dbfile.CreateBuckets)
	}
	db.markIfCopied()
	// The last process may have died between a commit and its sync.
	return db.sync()
}

// checkFormat reports whether the file has yet to be made a store.
func checkFormat(tx *bbolt.Tx) (fresh bool, err error) {
	meta, keys := tx.Bucket([]byte(dbfile.MetaBucket)), tx.Bucket([]byte(dbfile.KeysBucket))
	if meta == nil && keys == nil {
		return true, nil
	}
	var format int64
	if meta != nil {
		format, _ = strconv.ParseInt(string(meta.Get([]byte(dbfile.FormatKey))), 10, 64) // 0 is refused
	}
	err = engine.CheckFormat(format)
	if err == nil && keys == nil {
		err = errNoKeys
	}
	return false, err
}

// Bolt returns the underlying handle, for transactions that the application
// begins itself. Close the store, not the handle.
func (db *DB) Bolt() *bbolt.DB {
	db.shared.Store(true)
	return db.bolt
}

// DiskFull implements [store.DB].
func (db *DB) DiskFull() <-chan struct{} { return db.runner.DiskFull() }

// Lock implements [store.DB]. bbolt itself keeps other processes out.
func (db *DB) Lock(role string) (unlock func(), err error) { return db.roles.Lock(role) }

// Close waits for the transactions under way, and closes the file unless it
// came from [Wrap]. Later calls fail with [store.ErrClosed].
func (db *DB) Close() error { return db.close() }

func (db *DB) shutDown() error {
	db.runner.Close()
	db.roles.Close()
	defer db.reserve.Close()
	db.rescue()
	switch {
	case db.file == nil:
		return nil
	case db.stuck.Load():
		return db.file.Close()
	}
	db.saveFreelist()
	return db.bolt.Close()
}
