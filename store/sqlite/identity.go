package sqlite

import (
	"io"
	"log/slog"
	"math"
	"os"
	"sync"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// staleWALKind is in the name of a WAL that was set aside.
const staleWALKind = "stale-wal"

// identity tells whether the files at the store's path are still the store.
//
// SQLite finds a database's WAL by name alone, and applies it to whatever file
// has the database's name. A backup that replaced an open store would therefore
// be mixed with the store's last commits.
type identity struct {
	path string
	main *dbfile.Descriptor

	mu sync.Mutex
	// named is the database by the path that the user gave, and resolved by
	// the one that the other files are beside.
	named, resolved engine.Pin
	lock            engine.Pin   // while a role is held
	wal, shm        engine.Pin   // while the writer is connected
	walFile         *os.File     // while the writer is connected; SQLite keeps no locks on it
	watch           engine.Watch // of all these
	walSize         int64        // at the last check of the pins
	counter         uint32       // the latest change counter in the header
	overwritten     bool         // another file was copied over the store
	staleWAL        string       // where the WAL was moved to
}

// pinDatabase starts the checks, once the file is in WAL mode.
func (id *identity) pinDatabase(name string) (err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if _, id.counter, err = id.main.Header(); err != nil {
		return err
	}
	if id.resolved, err = engine.NewPin(id.path); err != nil {
		return err
	}
	id.named, err = id.pin(name)
	return err
}

func (id *identity) pin(path string) (engine.Pin, error) {
	pin, err := engine.NewPin(path)
	if err == nil {
		id.watch.Add(pin)
	}
	return pin, err
}

// close must come after the last commit.
func (id *identity) close() {
	id.unpinWAL()
	id.mu.Lock()
	defer id.mu.Unlock()
	id.watch.Close()
}

// pinWAL is for a writer that has just begun a transaction. Its connection
// keeps SQLite from removing the WAL.
func (id *identity) pinWAL() (err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.walFile != nil {
		return nil
	}
	if id.wal, err = id.pin(id.path + dbfile.WALSuffix); err != nil {
		return err
	}
	if id.shm, err = id.pin(id.path + dbfile.SHMSuffix); err != nil {
		return err
	}
	id.walFile, err = os.OpenFile(id.path+dbfile.WALSuffix, os.O_RDWR, 0)
	return err
}

func (id *identity) unpinWAL() {
	id.mu.Lock()
	defer id.mu.Unlock()
	_ = id.walFile.Close()
	id.walFile, id.wal, id.shm = nil, engine.Pin{}, engine.Pin{}
}

// claim is [engine.Claim] with the lock file pinned, since a second node could
// start once that is gone.
func (id *identity) claim() (release func(), err error) {
	unlock, err := engine.Claim(id.path)
	if err != nil {
		return nil, err
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	pin, err := id.pin(id.path + engine.LockSuffix)
	if err != nil {
		unlock()
		return nil, err
	}
	id.lock = pin
	return func() {
		id.mu.Lock()
		id.lock = engine.Pin{}
		id.mu.Unlock()
		unlock()
	}, nil
}

// check returns the size of the WAL, or why the next Open would not find a
// commit. If another database has the store's name, check moves the WAL away
// at once, since any program that opened that database would apply it.
func (id *identity) check() (walSize int64, err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.resolved == (engine.Pin{}) {
		return 0, nil
	}
	id.checkHeader()
	if id.overwritten {
		id.moveWAL()
		return 0, engine.Overwritten(id.path)
	}
	err = id.watch.Check(id.checkPins)
	return id.walSize, err
}

func (id *identity) checkPins() (err error) {
	if _, err = id.named.Check(); err != nil {
		id.moveWAL()
		return err
	}
	if id.walSize, err = id.wal.Check(); err != nil {
		return err
	}
	if _, err = id.shm.Check(); err != nil {
		return err
	}
	_, err = id.lock.Check()
	return err
}

// checkHeader finds a file that was copied over the store. Its size and its
// time tell nothing, since any program's checkpoint changes those.
func (id *identity) checkHeader() {
	mode, counter, err := id.main.Header()
	switch {
	case err != nil: // SQLite will meet it too
	case mode != dbfile.WALMode || int32(counter-id.counter) < 0:
		id.overwritten = true
	default:
		id.counter = counter
	}
}

// noteCheckpoint follows a commit, which may have raised the header's counter.
func (id *identity) noteCheckpoint() {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.checkHeader()
}

// usurped reports whether another database has the store's name. While none
// has, the WAL stays where it is, for the store may be put back.
func (id *identity) usurped() bool {
	_, err := os.Stat(id.path)
	return id.overwritten || err == nil && !id.resolved.Holds()
}

func (id *identity) moveWAL() {
	if id.walFile == nil || !id.usurped() {
		return
	}
	name := engine.FreeName(id.path, staleWALKind)
	if id.wal.Holds() && os.Rename(id.path+dbfile.WALSuffix, name) == nil {
		id.staleWAL = name
	}
	if id.shm.Holds() {
		_ = os.Remove(id.path + dbfile.SHMSuffix) // it only indexes the WAL
	}
}

// loss reports whether the store was overwritten, and whether its database or
// its WAL has lost its name.
func (id *identity) loss() (overwritten, unnamed bool) {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.overwritten, !id.named.Holds() || !id.wal.Holds()
}

// emptyWAL leaves a checkpoint nothing to copy. Unless the store was saved, a
// copy of the WAL is kept.
func (id *identity) emptyWAL(saved bool, log *slog.Logger) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if !id.overwritten && id.staleWAL == "" {
		return // it is still beside its own database
	}
	_ = os.Remove(id.staleWAL)
	if !saved {
		kept := engine.FreeName(id.path, staleWALKind)
		err := engine.CreateWith(kept, func(file io.Writer) error {
			_, err := io.Copy(file, io.NewSectionReader(id.walFile, 0, math.MaxInt64))
			return err
		})
		log.Error("the store was overwritten; only its WAL is left", "path", id.path, "kept", kept, "error", err)
	}
	_ = id.walFile.Truncate(0)
}
