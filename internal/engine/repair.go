package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/edgepost/edgepost/store"
)

// LockWait is long enough for a process that was just killed to let go.
const LockWait = 2 * time.Second

// Claim keeps other processes away from the store at path. It locks a file of
// its own, since closing any descriptor of a database drops SQLite's locks.
func Claim(path string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), LockWait)
	defer cancel()
	lock := flock.New(path+"-lock", flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("%w: another node is running on %s; stop it first", store.ErrLocked, path)
	} else if err != nil {
		return nil, MarkFull(err)
	}
	return func() { _ = lock.Close() }, nil
}

// Kind names the engine whose mark a file bears, or returns "".
func Kind(file io.ReaderAt) string {
	var head [20]byte
	_, _ = file.ReadAt(head[:], 0) // a short file bears no mark
	switch magic := string(head[16:]); {
	case bytes.HasPrefix(head[:], []byte("SQLite format 3\x00")):
		return "sqlite"
	case magic == "\xed\xda\x0c\xed", magic == "\xed\x0c\xda\xed":
		return "bolt"
	}
	return ""
}

// Foreign returns the error for a file that the engine does not recognise.
func Foreign(engine string, file io.ReaderAt) error {
	if kind := Kind(file); kind != "" && kind != engine {
		return fmt.Errorf("%w: it is not a %s store; open it with the engine %s", store.ErrCorrupt, engine, kind)
	}
	return fmt.Errorf("%w: it is not a %s store, or its start is destroyed; check the path, or restore a backup", store.ErrCorrupt, engine)
}

// ErrEmpty refuses a file with nothing in it. A new store is never empty, so
// it may be one that lost everything.
var ErrEmpty = fmt.Errorf("%w: the file is empty or cut short; restore a backup, or remove it to start a new store", store.ErrCorrupt)

// WasStore reports whether a file that the engine does not recognise is the
// wreck of a store, and not something else that a wrong path led to.
func WasStore(engine, path string, file io.ReaderAt) bool {
	kind := Kind(file)
	return kind == engine || kind == "" && exists(path+reserveSuffix)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// While a file with this suffix exists, it is the store, and is on its way to
// the store's name.
const salvagedSuffix = "-salvaged"

// Repair replaces the damaged store at path with the copy that salvage creates
// at dst, and keeps the original. The caller holds the [Claim].
func Repair(path string, log *slog.Logger, salvage func(dst string) (store.Report, error)) error {
	RemoveLeftovers(path + salvagedSuffix)
	_ = os.Truncate(path+reserveSuffix, 0) // the copy may need the room
	report, err := salvage(path + salvagedSuffix)
	if err != nil {
		return fmt.Errorf("%w: the file is damaged, and salvaging it failed: %w", store.ErrCorrupt, err)
	}
	kept := FreeName(path, "damaged")
	log.Error("the store was damaged; going on with what could be salvaged",
		"path", path, "kept", kept, "records", report.Records, "keys", report.Keys, "findings", len(report.Damage)+report.More)
	for _, d := range report.Damage {
		log.Error("damage in the store", "where", d.Where, "what", d.What)
	}
	return swap(path)
}

// FinishRepair completes a [Repair] that a crash cut short, if there was one.
func FinishRepair(path string, log *slog.Logger) error {
	if !exists(path + salvagedSuffix) {
		return nil
	}
	release, err := Claim(path)
	if err != nil {
		return err
	}
	defer release()
	if !exists(path + salvagedSuffix) {
		return nil
	}
	log.Error("the store was damaged; finishing an interrupted salvage", "path", path)
	return swap(path)
}

// swap can be run again from any point. SQLite's WAL goes first, since it must
// never be found beside the new file.
func swap(path string) error {
	kept := FreeName(path, "damaged")
	for _, suffix := range []string{"-wal", "-shm", "-journal", ""} {
		if err := os.Rename(path+suffix, kept+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := syncDir(path); err != nil {
		return err
	}
	return Replace(path+salvagedSuffix, path)
}

// RemoveLeftovers removes what a crash left of an attempt to [Create] path. The
// caller makes sure that no attempt is under way.
func RemoveLeftovers(path string) {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir) // they cost only space
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), filepath.Base(path)+tmpSuffix) {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}
