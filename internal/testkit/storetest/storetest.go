// Package storetest is the conformance suite that every engine must pass.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
)

// DB is what every engine's database offers.
type DB[Tx any] interface {
	store.DB[Tx]
	Backup(ctx context.Context, path string) error
	Check(ctx context.Context) (store.Report, error)
	Health() store.Health
	Close() error
}

// Options mirrors each engine's own.
type Options struct {
	AutoSalvage bool
	Logger      *slog.Logger
	NoSync      bool
}

// Engine is an engine as the suite drives it.
type Engine[Tx any] struct {
	Open    func(path string, opts Options) (DB[Tx], error)
	Check   func(ctx context.Context, path string) (store.Report, error)
	Compact func(ctx context.Context, path string) (store.Compaction, error)
	Salvage func(ctx context.Context, src, dst string) (store.Report, error)

	// Begin starts a write transaction as an application would.
	Begin func(db DB[Tx]) (tx Tx, commit, rollback func() error, err error)
	// Put and Get use a table or bucket of the application's, which Put makes.
	// Get returns nil for a missing key.
	Put func(tx Tx, key string, value []byte) error
	Get func(tx Tx, key string) ([]byte, error)
	// SetFormat overwrites the stored format version.
	SetFormat func(tx Tx, format int) error
}

type suite[Tx any] struct{ Engine[Tx] }

// Run runs the suite.
func Run[Tx any](t *testing.T, e Engine[Tx]) {
	s := suite[Tx]{e}
	for name, test := range map[string]func(*testing.T){
		"data behaves like sorted maps":                    s.matchesModel,
		"arguments beyond the limits are refused":          s.limits,
		"a log emptied in the transaction is empty":        s.emptiedLog,
		"a scan allows reads and refuses writes":           s.duringScan,
		"a failed update leaves no trace":                  s.failedUpdate,
		"a view is a read-only snapshot":                   s.view,
		"a write inside a write is refused":                s.nestedWrite,
		"waiting for the write lock heeds the context":     s.lockWait,
		"a cancelled context does not undo a function":     s.cancelInside,
		"listeners hear of a commit after it":              s.notify,
		"the application's own transaction is atomic":      s.ownTransaction,
		"a foreign or ended transaction is refused":        s.wrongTransaction,
		"a role has one holder":                            s.roles,
		"a closed store refuses every call":                s.closed,
		"callers in a batch do not harm each other":        s.batchIsolation,
		"a backup is a whole snapshot":                     s.backup,
		"compacting shrinks the file and keeps the data":   s.compact,
		"a damaged record is flagged and the rest flow":    s.damagedRecord,
		"a file that is no store is refused untouched":     s.foreignFile,
		"a newer format is refused untouched":              s.newerFormat,
		"damage never panics or passes for data":           s.seededDamage,
		"salvage loses only what was on the damaged page":  s.lostPage,
		"an unattended node salvages by itself":            s.selfSalvage,
		"a salvage cut short by a crash is finished":       s.interruptedSalvage,
		"a full disk refuses appends and still drains":     s.fullDisk,
		"a disk that another program fills still drains":   s.hostileDisk,
		"a store that lost its file refuses, and is saved": s.lostFile,
		"a store that was overwritten harms no backup":     s.overwritten,
		"health tells another's lock from a write of ours": s.healthOfLocks,
		"health tells of a long reader until it ends":      s.healthOfReaders,
		"files level off through rounds of fill and drain": s.levelsOff,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

var errRefused = errors.New("refused by the test")

// A fixture is an open store.
type fixture[Tx any] struct {
	DB[Tx]
	t    *testing.T
	path string
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "a store?#%.db") }

func (s suite[Tx]) fresh(t *testing.T) fixture[Tx] { return s.open(t, tempPath(t)) }

func (s suite[Tx]) open(t *testing.T, path string) fixture[Tx] {
	t.Helper()
	return s.openWith(t, path, Options{NoSync: true})
}

func (s suite[Tx]) openWith(t *testing.T, path string, opts Options) fixture[Tx] {
	t.Helper()
	db, err := s.Open(path, opts)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return fixture[Tx]{db, t, path}
}

// with adapts a function of Data to Update, Batch and View.
func (f fixture[Tx]) with(fn func(store.Data) error) func(Tx) error { return intx.Data(f.DB, fn) }

func (f fixture[Tx]) try(fn func(store.Data) error) error { return f.Update(f.t.Context(), f.with(fn)) }

func (f fixture[Tx]) write(fn func(store.Data) error) {
	f.t.Helper()
	must(f.t, f.try(fn))
}

func (f fixture[Tx]) read(fn func(store.Data) error) {
	f.t.Helper()
	must(f.t, f.View(f.t.Context(), f.with(fn)))
}

// payload is the record that add puts at seq.
func payload(seq uint64) []byte { return fmt.Appendf(nil, "record %08d %0200d", seq, seq) }

// add returns a function that appends n records to log 0.
func add(n int) func(store.Data) error {
	return func(d store.Data) error {
		last, err := d.Log(0).Last()
		for i := uint64(1); i <= uint64(n) && err == nil; i++ {
			err = d.Log(0).Put(last+i, payload(last+i))
		}
		return err
	}
}

// count returns the number of records in log 0, which must all be intact.
func (f fixture[Tx]) count() (n int) {
	f.t.Helper()
	f.read(func(d store.Data) error {
		for e, err := range d.Log(0).Scan(1) {
			must(f.t, err)
			if e.Damaged || string(e.Value) != string(payload(e.Seq)) {
				return fmt.Errorf("record %d is wrong: %q", e.Seq, e.Value)
			}
			n++
		}
		return nil
	})
	return n
}

func (s suite[Tx]) own(f fixture[Tx], key string) string {
	f.t.Helper()
	var found string
	must(f.t, f.View(f.t.Context(), func(tx Tx) error {
		value, err := s.Get(tx, key)
		found = string(value)
		return err
	}))
	return found
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func second[T any](_ T, err error) error { return err }

func await[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(wait.Patience):
		t.Fatal("gave up waiting")
		panic("unreachable")
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	must(t, err)
	return b
}

func fileWith(t *testing.T, content []byte) string {
	t.Helper()
	path := tempPath(t)
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func untouched(t *testing.T, path string, content []byte) {
	t.Helper()
	equal(t, "the file is as it was", string(readFile(t, path)) == string(content), true)
}
