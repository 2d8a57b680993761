package sqlite

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/edgepost/edgepost/internal/engine"
)

// SQLite finds a database's WAL by name alone, and applies it to whatever file
// has the database's name. A backup that is put in the place of an open store
// would so be mixed with the store's last commits.

const (
	walSuffix = "-wal"
	shmSuffix = "-shm"

	staleWALKind = "stale-wal"
)

// identity tells whether the files at the store's path are still the store.
type identity struct {
	path string
	main *descriptor

	mu sync.Mutex
	// named is the database by the path that the user gave, and resolved by
	// the one that the other files are beside.
	named, resolved engine.Pin
	lock            engine.Pin   // while a role is held
	wal, shm        engine.Pin   // while the writer is connected
	walFile         *os.File     // the same; SQLite keeps no locks on it
	watch           engine.Watch // of all these
	walSize         int64        // at the last check of the pins
	counter         uint32       // the latest change counter in the header
	overwritten     bool
	staleWAL        string // where the WAL was moved to
}

// The format versions in a header, for writing and for reading.
const (
	journalMode = "\x01\x01"
	walMode     = "\x02\x02"
)

// A header is what the start of a database file says.
type header struct {
	mode string // journalMode or walMode, unless it is damaged
	// counter never falls. It rises when page 1 is first written after an
	// Open, so every copy from before that Open has a lower one.
	counter uint32
}

// readHeader takes what a short file lacks for zeros.
func readHeader(file io.ReaderAt) (header, error) {
	var b [28]byte
	if _, err := file.ReadAt(b[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return header{}, err
	}
	return header{mode: string(b[18:20]), counter: binary.BigEndian.Uint32(b[24:])}, nil
}

// pinDatabase starts the checks, once the file is in WAL mode.
func (id *identity) pinDatabase(name string) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	h, err := readHeader(id.main.file)
	if err != nil {
		return err
	}
	id.counter = h.counter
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

// close comes after the last commit.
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
	if id.wal, err = id.pin(id.path + walSuffix); err != nil {
		return err
	}
	if id.shm, err = id.pin(id.path + shmSuffix); err != nil {
		return err
	}
	id.walFile, err = os.OpenFile(id.path+walSuffix, os.O_RDWR, 0)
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
		id.unpinLock()
		unlock()
	}, nil
}

func (id *identity) unpinLock() {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.lock = engine.Pin{}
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
	h, err := readHeader(id.main.file)
	switch {
	case err != nil: // SQLite will meet it too
	case h.mode != walMode || int32(h.counter-id.counter) < 0:
		id.overwritten = true
	default:
		id.counter = h.counter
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
	if name := engine.FreeName(id.path, staleWALKind); id.wal.Holds() && os.Rename(id.path+walSuffix, name) == nil {
		id.staleWAL = name
	}
	if id.shm.Holds() {
		_ = os.Remove(id.path + shmSuffix) // it only indexes the WAL
	}
}
