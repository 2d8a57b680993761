package damage

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// ErrFolder refuses a path that names a folder.
var ErrFolder = fmt.Errorf("%w: it is a folder; name a file", store.ErrInvalid)

// CheckSize refuses a file of fewer than least bytes. A new store is never that
// short, so the file may be a store that lost everything.
func CheckSize(path string, least int64) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return ErrFolder
	case info.Size() < least:
		return fmt.Errorf("%w: the file is empty or cut short; restore a backup, or remove it to start a new store", store.ErrCorrupt)
	}
	return nil
}

// CheckKind accepts a file that is or was a store of the given kind, so that
// nothing else is salvaged when a path is wrong. A store whose start is
// destroyed is known by the reserve beside it. Least is as for [CheckSize].
func CheckKind(want string, file *os.File, least int64) error {
	kind := engine.Kind(file)
	if kind == want || kind == "" && engine.Exists(file.Name()+engine.ReserveSuffix) {
		return nil
	}
	if err := CheckSize(file.Name(), least); err != nil {
		return err
	}
	if kind != "" {
		return fmt.Errorf("%w: it is not a %s store; open it with the engine %s", store.ErrCorrupt, want, kind)
	}
	return fmt.Errorf("%w: it is not a %s store, or its start is destroyed; check the path, or restore a backup", store.ErrCorrupt, want)
}

// While a file with this suffix exists, it is the store, and is on its way to
// the store's name.
const salvagedSuffix = "-salvaged"

// Repair replaces the damaged store at path with the copy that salvage creates
// at dst, and keeps the original. The caller holds the [engine.Claim].
func Repair(path string, log *slog.Logger, salvage func(dst string) (store.Report, error)) error {
	engine.RemoveLeftovers(path + salvagedSuffix)
	_ = os.Truncate(path+engine.ReserveSuffix, 0) // the copy may need the room
	report, err := salvage(path + salvagedSuffix)
	if err != nil {
		return fmt.Errorf("%w: the file is damaged, and salvaging it failed: %w", store.ErrCorrupt, err)
	}
	kept := engine.FreeName(path, "damaged")
	log.Error("the store was damaged; going on with what could be salvaged",
		"path", path, "kept", kept, "records", report.Records, "keys", report.Keys, "findings", len(report.Damage)+report.More)
	for _, d := range report.Damage {
		log.Error("damage in the store", "where", d.Where, "what", d.What)
	}
	return swap(path)
}

// Locate returns the path of the store that the user knows by name. If a crash
// cut a [Repair] of that store short, Locate completes it, so an engine calls
// Locate before it looks at the file.
func Locate(name string, log *slog.Logger) (path string, err error) {
	path, err = engine.Resolve(name)
	if err != nil || !engine.Exists(path+salvagedSuffix) {
		return path, err
	}
	release, err := engine.Claim(path)
	if err != nil {
		return "", err
	}
	defer release()
	if !engine.Exists(path + salvagedSuffix) {
		return path, nil
	}
	log.Error("the store was damaged; finishing an interrupted salvage", "path", path)
	return path, swap(path)
}

// swap sets the damaged files aside and gives the copy their name. It can be run
// again from any point. SQLite's WAL goes first, since it must never be found
// beside the new file.
func swap(path string) error {
	kept := engine.FreeName(path, "damaged")
	for _, suffix := range []string{"-wal", "-shm", "-journal", ""} {
		if err := os.Rename(path+suffix, kept+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := engine.SyncDir(path); err != nil {
		return err
	}
	return engine.Replace(path+salvagedSuffix, path)
}
