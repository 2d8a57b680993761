// Package damage holds what the two engines' checks and salvages share: it
// collects findings, tells a wrecked store from a file of another kind, and
// swaps a salvaged copy in. It knows neither engine's pages.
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

const maxFindings = 100

// Findings builds a [store.Report].
type Findings struct {
	Report store.Report
	// Severe is the first damage that a node cannot work around. A node sets a
	// damaged record aside by itself, but needs its keys and a sound file.
	Severe error
}

// Note adds damage that a node can work around.
func (f *Findings) Note(where, format string, args ...any) {
	if len(f.Report.Damage) == maxFindings {
		f.Report.More++
		return
	}
	f.Report.Damage = append(f.Report.Damage, store.Damage{Where: where, What: fmt.Sprintf(format, args...)})
}

// Fault adds severe damage.
func (f *Findings) Fault(where, format string, args ...any) {
	f.Note(where, format, args...)
	if f.Severe == nil {
		f.Severe = engine.Damaged(where + ": " + fmt.Sprintf(format, args...))
	}
}

// Key counts a stored key, and reports whether it is intact.
func (f *Findings) Key(key, stored []byte) bool {
	_, ok := engine.OpenKey(key, stored)
	if ok {
		f.Report.Keys++
	} else {
		f.Fault("keys", "key %.80q fails its checksum", key)
	}
	return ok
}

// Record counts a stored record, and reports whether it is intact.
func (f *Findings) Record(log uint16, seq uint64, stored []byte) bool {
	_, ok := engine.OpenRecord(log, seq, stored)
	if ok {
		f.Report.Records++
	} else {
		f.Note(fmt.Sprint("log ", log), "record %d fails its checksum", seq)
	}
	return ok
}

// Verdict returns the result of a check of path that ended with err.
func (f *Findings) Verdict(path string, err error) (store.Report, error) {
	if err == nil && len(f.Report.Damage) > 0 {
		err = engine.Damaged(f.Report.Damage[0])
	}
	return f.Report, engine.OpError("check", path, err)
}

// PageSet is a set of page numbers, for walking a file that may be damaged.
type PageSet []uint64

// NewPageSet returns an empty set for numbers up to highest.
func NewPageSet(highest uint64) PageSet { return make(PageSet, highest/64+1) }

// Has reports whether n is in the set.
func (s PageSet) Has(n uint64) bool { return s[n/64]&(1<<(n%64)) != 0 }

// Add puts n in the set, and reports whether it is new.
func (s PageSet) Add(n uint64) bool {
	had := s.Has(n)
	s[n/64] |= 1 << (n % 64)
	return !had
}

// CheckSize refuses a folder, and a file of fewer than least bytes. A new store is
// never that short, so the file may be a store that lost everything.
func CheckSize(path string, least int64) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%w: it is a folder; name a file", store.ErrInvalid)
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
