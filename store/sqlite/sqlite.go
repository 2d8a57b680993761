package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	msqlite "modernc.org/sqlite"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/internal/damage"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
	"github.com/edgepost/edgepost/store/sqlite/internal/salvage"
)

const (
	// safeParams is what every connection to a store needs in its DSN.
	safeParams = "_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=synchronous(FULL)"
	walParam   = "_pragma=journal_mode(WAL)"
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

// DB is a store in an SQLite file. It is safe for concurrent use.
type DB struct {
	pool     *sql.DB
	owned    bool  // the pool is ours to close
	opened   int64 // see recordOpening
	noSync   bool
	path     string
	runner   *engine.Runner[*sql.Tx]
	roles    engine.Roles
	reserve  engine.Reserve
	writer   writer
	views    sync.Map                 // *sql.Tx to *engine.Data
	lastApp  atomic.Pointer[pooledTx] // the application's latest, which need not be checked again
	commits  commitWatcher
	identity identity
	wal      walState
	log      *slog.Logger
	close    func() error
}

var _ store.DB[*sql.Tx] = (*DB)(nil)

// Open opens the store at path, and creates it if there is no such file. An
// application's database gains edgepost's tables and is put in WAL mode.
// Foreign keys are enforced.
//
// Open fails with [store.ErrCorrupt] if the file is damaged or of another kind,
// and with [store.ErrNewerFormat] if a later release wrote it.
func Open(path string, opts Options) (*DB, error) {
	db, err := open(path, opts)
	return db, engine.OpError("open", path, err)
}

func open(name string, opts Options) (*DB, error) {
	if name == ":memory:" || strings.HasPrefix(name, "file:") {
		return nil, fmt.Errorf("%w: Open takes the path of a file; for a DSN, use sql.Open and Wrap", store.ErrInvalid)
	}
	log := cmp.Or(opts.Logger, slog.Default())
	path, err := damage.Locate(name, log)
	if err != nil {
		return nil, err
	}
	if err := createIfMissing(path); err != nil {
		return nil, err
	}
	if err := setAsideForeignWAL(path, log); err != nil {
		return nil, err
	}
	if opts.AutoSalvage {
		err = salvage.Repair(path, log)
	} else {
		err = damage.CheckSize(path, dbfile.MinPageSize)
	}
	if err != nil {
		return nil, err
	}
	params := safeParams
	if opts.NoSync {
		params = strings.Replace(params, "FULL", "OFF", 1)
	}
	base, err := msqlite.NewConnector(dbfile.URI(path) + "?mode=rw&_pragma=foreign_keys(1)&_pragma=fullfsync(1)&" + params)
	if err != nil {
		return nil, err
	}
	db := &DB{owned: true, noSync: opts.NoSync, path: path, log: log}
	db.pool = sql.OpenDB(connector{base, db.verify})
	db.pool.SetMaxIdleConns(4)
	return adopt(db, name)
}

func setAsideForeignWAL(path string, log *slog.Logger) error {
	if err := dbfile.CheckWAL(path); !errors.Is(err, dbfile.ErrForeignWAL) {
		return err
	}
	kept := engine.FreeName(path, staleWALKind)
	log.Warn("the WAL belongs to a file that this one has replaced, and is set aside", "path", path, "kept", kept)
	if err := os.Remove(path + dbfile.SHMSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return engine.Replace(path+dbfile.WALSuffix, kept)
}

func createIfMissing(path string) error {
	// The WAL is looked at first, in case another process is creating both.
	walSize := dbfile.Size(path + dbfile.WALSuffix)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if walSize > 0 {
		return fmt.Errorf("%w: the file is gone, but %s-wal still holds commits; put the file back, or remove that one to start a new store", store.ErrCorrupt, path)
	}
	return engine.CreateIfMissing(path, func(tmp string) error { return dbfile.Build(tmp, nil) })
}

// Wrap makes a store of a database that the application has opened with the
// driver modernc.org/sqlite, and must close after the store. The store keeps
// one of its connections. Wrap refuses settings that could lose a commit or
// fail a transaction, and names the DSN to use.
func Wrap(pool *sql.DB) (*DB, error) {
	path, err := checkSettings(pool)
	if err != nil {
		return nil, fmt.Errorf("wrap SQLite database: %w", dbfile.Translate(err))
	}
	db, err := adopt(&DB{pool: pool, path: path, log: slog.Default()}, path)
	return db, engine.OpError("wrap", path, err)
}

// adopt makes a store of db, whose file the user knows by name.
func adopt(db *DB, name string) (*DB, error) {
	db.identity.path = db.path
	db.runner = engine.NewRunner(db.transact)
	db.commits.runner = db.runner
	db.roles.Claim = db.identity.claim
	db.close = sync.OnceValue(db.shutDown)
	if err := db.prepare(context.Background(), name); err != nil {
		_ = db.Close()
		return nil, dbfile.Translate(err)
	}
	return db, nil
}

func (db *DB) prepare(ctx context.Context, name string) (err error) {
	if db.identity.main, _, err = dbfile.OpenDescriptor(db.path); err != nil {
		return err
	}
	inspect := func() error {
		return db.View(ctx, func(tx *sql.Tx) error {
			_, err := dbfile.ReadFormat(ctx, tx)
			return err
		})
	}
	err = inspect()
	if errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrNewerFormat) {
		return err
	}
	mark := db.unmarkedBackup()
	db.reserve.Open(db.path)
	if err != nil {
		// On a full disk even reading needs room, for the WAL's index.
		db.reserve.Lend()
		err = inspect()
	}
	if err == nil {
		err = db.whileBusy(ctx, func() error {
			_, err := db.pool.ExecContext(ctx, `PRAGMA journal_mode = WAL`)
			return err
		})
	}
	if err == nil {
		err = db.identity.pinDatabase(name)
	}
	if err != nil {
		return err
	}
	err = db.Update(ctx, func(tx *sql.Tx) error { return db.recordOpening(tx, mark) })
	if err != nil || db.owned {
		return err
	}
	return eachConn(db.pool, func(conn *sql.Conn) error { return db.checkCurrent(conn) })
}

// SQL returns the underlying handle, for queries and for transactions that the
// application begins itself. Close the store, not the handle.
func (db *DB) SQL() *sql.DB { return db.pool }

// DiskFull implements [store.DB].
func (db *DB) DiskFull() <-chan struct{} { return db.runner.DiskFull() }

// Lock implements [store.DB].
func (db *DB) Lock(role string) (unlock func(), err error) { return db.roles.Lock(role) }

// Close waits for the transactions under way, and closes the file unless it
// came from [Wrap]. Later calls fail with [store.ErrClosed].
func (db *DB) Close() error { return db.close() }

func (db *DB) shutDown() error {
	db.runner.Close()
	if main := db.identity.main; main != nil {
		defer main.Release()
	}
	defer db.roles.Close()
	defer db.reserve.Close()
	db.rescue()
	db.identity.close()
	db.writer.disconnect()
	if db.owned {
		return db.pool.Close()
	}
	return nil
}

// IsDuplicate reports whether err comes from a UNIQUE or PRIMARY KEY
// constraint.
func IsDuplicate(err error) bool { return dbfile.IsDuplicate(err) }
