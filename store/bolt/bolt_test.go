package bolt

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt/internal/dbfile"
	"github.com/edgepost/edgepost/store/bolt/internal/salvage"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "db") }

func openAt(t *testing.T, path string) *DB {
	db := must(Open(path, Options{NoSync: true}))
	t.Cleanup(func() { check(t, db.Close(), nil) })
	return db
}

func (db *DB) appendRecords(n, size int) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		log := must(db.Data(tx)).Log(0)
		last, err := log.Last()
		for i := 1; i <= n && err == nil; i++ {
			err = log.Put(last+uint64(i), make([]byte, size))
		}
		return err
	}
}

func nothing(*bbolt.Tx) error { return nil }

func TestWrapRefusesUnsafeSettingsAndNamesTheOption(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	check(t, must(bbolt.Open(path, 0o600, nil)).Close(), nil)
	for name, opts := range map[string]*bbolt.Options{"NoSync": {NoSync: true}, "NoGrowSync": {NoGrowSync: true}, "ReadOnly": {ReadOnly: true}} {
		handle := must(bbolt.Open(path, 0o600, opts))
		_, err := Wrap(handle)
		check(t, err, store.ErrInvalid)
		if !strings.Contains(err.Error(), "Options."+name) {
			t.Error(err)
		}
		check(t, handle.Close(), nil)
	}
}

func TestAWrappedDatabaseStaysTheApplications(t *testing.T) {
	t.Parallel()
	handle := must(bbolt.Open(tempPath(t), 0o600, nil))
	defer handle.Close()
	db := must(Wrap(handle))
	check(t, handle.Update(db.appendRecords(3, 10)), nil)
	if report := must(db.Check(t.Context())); report.Records != 3 {
		t.Fatal(report)
	}
	check(t, db.Close(), nil)
	check(t, handle.Update(nothing), nil)
}

func TestAViewWaitsForTheSyncOfTheCommitThatItSees(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := openAt(t, tempPath(t))
		check(t, db.Update(t.Context(), db.appendRecords(1, 10)), nil)
		// Put the store back to where bbolt has shown the commit and not synced it.
		syncing := &write{buckets: buckets{tx: db.writing.Load().buckets.tx}, id: db.writing.Load().id, ended: make(chan struct{})}
		db.writing.Store(syncing)
		result := make(chan error, 1)
		go func() { result <- db.View(t.Context(), nothing) }()
		synctest.Wait()
		if len(result) > 0 {
			t.Fatal("the view did not wait")
		}
		unsure, err := db.commitFailed(syncing, errors.New("input/output error"))
		check(t, err, store.ErrClosed)
		if !unsure {
			t.Fatal("a visible commit was taken to have failed")
		}
		close(syncing.ended)
		check(t, <-result, store.ErrClosed)
		check(t, db.Update(t.Context(), nothing), store.ErrClosed)
	})
}

func TestAViewSyncsTheApplicationsCommitIfThatHasNotReturned(t *testing.T) {
	t.Parallel()
	db := must(Open(tempPath(t), Options{}))
	defer db.Close()
	check(t, db.Bolt().Update(func(tx *bbolt.Tx) error {
		tx.OnCommit(func() { // runs ahead of the store's own handler
			check(t, db.file.Close(), nil) // so that a sync fails, and shows
			check(t, db.View(t.Context(), nothing), store.ErrClosed)
		})
		return db.appendRecords(1, 10)(tx)
	}), nil)
}

func TestACallersMistakeIsNotTakenForDamage(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	for _, mistake := range []func(*bbolt.Tx) error{
		func(tx *bbolt.Tx) error { return tx.Bucket([]byte("missing")).Put([]byte("k"), nil) },
		(*bbolt.Tx).Commit,
	} {
		func() {
			defer func() { _ = recover() }()
			t.Errorf("got %v, not a panic", db.Update(t.Context(), mistake))
		}()
	}
	check(t, db.Update(t.Context(), db.appendRecords(1, 10)), nil)
}

func TestDamageAfterOpenIsAnError(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot be truncated")
	}
	for _, pages := range []int64{0, 2, 10} {
		for _, zeros := range []bool{false, true} {
			db := must(Open(tempPath(t), Options{NoSync: true}))
			check(t, db.Update(t.Context(), db.appendRecords(500, 200)), nil)
			size := must(db.file.Stat()).Size()
			check(t, db.file.Truncate(pages*int64(db.pageSize)), nil)
			if zeros {
				check(t, db.file.Truncate(size), nil)
			}
			check(t, db.Update(t.Context(), db.appendRecords(1, 10)), store.ErrCorrupt)
			check(t, db.Batch(t.Context(), db.appendRecords(1, 10)), store.ErrCorrupt)
			_, err := db.Check(t.Context())
			check(t, err, store.ErrCorrupt)
			check(t, db.Close(), nil)
		}
	}
}

func TestACycleInALargeFileIsRefusedAtOpen(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Update(t.Context(), db.appendRecords(salvage.ScreenAll>>20+1, 1<<20)), nil)
	var root int64
	check(t, db.View(t.Context(), func(tx *bbolt.Tx) error { root = int64(tx.Bucket(dbfile.LogName(0)).Root()); return nil }), nil)
	check(t, db.Close(), nil)
	check(t, openAt(t, db.path).Close(), nil)

	file := must(os.OpenFile(db.path, os.O_RDWR, 0))
	defer file.Close()
	must(file.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(root)), root*int64(db.pageSize)+5*16+8))
	_, err := Open(db.path, Options{})
	check(t, err, store.ErrCorrupt)
}

func TestALogUnderADamagedNameIsNotTakenForEmpty(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Update(t.Context(), db.appendRecords(100, 100)), nil)
	check(t, db.Close(), nil)
	for _, name := range []string{"edgepost_log_4", "edgepost_log_p", "edgepost_lpg_0"} {
		path, dst := tempPath(t), tempPath(t)
		check(t, os.WriteFile(path, bytes.ReplaceAll(must(os.ReadFile(db.path)), dbfile.LogName(0), []byte(name)), 0o600), nil)
		_, err := Open(path, Options{})
		check(t, err, store.ErrCorrupt)
		must(Salvage(t.Context(), path, dst))
		if report := must(Check(t.Context(), dst)); report.Records != 100 {
			t.Errorf("%s: %v", name, report)
		}
	}
}

func TestALostMetaPageIsLogged(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Close(), nil)
	content := must(os.ReadFile(db.path))
	clear(content[:db.pageSize])
	check(t, os.WriteFile(db.path, content, 0o600), nil)
	var log bytes.Buffer
	check(t, must(Open(db.path, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})).Close(), nil)
	if !strings.Contains(log.String(), "last commit may be lost") {
		t.Fatal(log.String())
	}
}

func TestACommitStaysSmallAfterABacklogHasDrained(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	if low, _ := db.reserve.Lend(); low {
		t.Skip("on a disk that is nearly full, every commit writes the list of free pages")
	}
	check(t, db.Update(t.Context(), db.appendRecords(longFreelist+100, db.pageSize)), nil)
	check(t, db.Update(t.Context(), func(tx *bbolt.Tx) error { return must(db.Data(tx)).Log(0).Delete(1, 1<<40) }), nil)
	before := db.Bolt().Stats()
	check(t, db.Update(t.Context(), db.appendRecords(1, 10)), nil)
	after := db.Bolt().Stats()
	if pages := after.TxStats.GetPageCount() - before.TxStats.GetPageCount(); pages > 2 {
		t.Errorf("a small commit wrote %d pages", pages)
	}
	hasList := func(path string) bool {
		content := must(os.ReadFile(path))
		const freelistAt, txIDAt = 48, 64 // in each of the two meta pages
		latest, other := content, content[db.pageSize:]
		if binary.NativeEndian.Uint64(other[txIDAt:]) > binary.NativeEndian.Uint64(latest[txIDAt:]) {
			latest = other
		}
		return binary.NativeEndian.Uint64(latest[freelistAt:]) != math.MaxUint64
	}
	crashed := tempPath(t)
	check(t, os.WriteFile(crashed, must(os.ReadFile(db.path)), 0o600), nil)
	check(t, db.Close(), nil)
	if hasList(crashed) || !hasList(db.path) {
		t.Error("the list of free pages should be written at Close, and only then")
	}
	if report := must(openAt(t, crashed).Check(t.Context())); report.Records != 1 {
		t.Error(report)
	}
}

func TestCopiesKeepNestedBucketsAndSequences(t *testing.T) {
	t.Parallel()
	db, dst := openAt(t, tempPath(t)), tempPath(t)
	check(t, db.Update(t.Context(), func(tx *bbolt.Tx) error {
		inner := must(must(tx.CreateBucket([]byte("a"))).CreateBucket([]byte("b")))
		must(inner.CreateBucket([]byte("empty")))
		return errors.Join(inner.SetSequence(9), inner.Put([]byte("k"), []byte("v")))
	}), nil)
	check(t, db.Close(), nil)
	must(Compact(t.Context(), db.path))
	must(Salvage(t.Context(), db.path, dst))
	check(t, openAt(t, dst).View(t.Context(), func(tx *bbolt.Tx) error {
		inner := tx.Bucket([]byte("a")).Bucket([]byte("b"))
		if inner.Sequence() != 9 || string(inner.Get([]byte("k"))) != "v" || inner.Bucket([]byte("empty")) == nil {
			t.Error("the copy differs")
		}
		return nil
	}), nil)
}

func TestAnOlderCopyOfTheSameSizeIsNoticedByItsTransactionID(t *testing.T) {
	t.Parallel()
	for _, call := range []func(*DB, context.Context, func(*bbolt.Tx) error) error{(*DB).Update, (*DB).View} {
		db := openAt(t, tempPath(t))
		older := must(os.ReadFile(db.path))
		check(t, db.Update(t.Context(), nothing), nil)
		file := must(os.OpenFile(db.path, os.O_WRONLY, 0))
		must(file.Write(older))
		check(t, file.Close(), nil)
		check(t, call(db, t.Context(), nothing), store.ErrClosed)
	}
}

func TestACommitOnAHandleTakenFromATransactionIsNotTakenForAnOverwrite(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	var handle *bbolt.DB
	check(t, db.View(t.Context(), func(tx *bbolt.Tx) error {
		handle = tx.DB()
		return nil
	}), nil)
	check(t, handle.Update(nothing), nil)
	check(t, db.Update(t.Context(), nothing), nil)
}
