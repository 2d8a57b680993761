//go:build unix

package sqlite

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

var hushed = Options{Logger: slog.New(slog.DiscardHandler)}

// outgrow leaves two records in db, and returns a backup with the first.
func outgrow(t *testing.T, db *DB) (backup string) {
	backup = tempPath(t)
	check(t, db.Update(t.Context(), db.appendRecord), nil)
	check(t, db.Backup(t.Context(), backup), nil)
	check(t, db.Update(t.Context(), db.appendRecord), nil)
	return backup
}

func TestAStoreThatLostAFileBesideItRefusesAndKeepsItsCommits(t *testing.T) {
	t.Parallel()
	for _, suffix := range []string{dbfile.WALSuffix, dbfile.SHMSuffix, "-lock"} {
		db := must(Open(tempPath(t), hushed))
		must(db.Lock("relay"))
		outgrow(t, db)
		check(t, os.Remove(db.path+suffix), nil)
		check(t, db.Update(t.Context(), db.appendRecord), store.ErrClosed)
		check(t, db.Close(), nil)
		ask(t, openAt(t, db.path), `SELECT count(*) FROM edgepost_log`, "2")
	}
}

func TestTheApplicationCannotCommitToAReplacedFileOrConnectToTheNewOne(t *testing.T) {
	t.Parallel()
	db := must(Open(tempPath(t), hushed))
	backup := outgrow(t, db)
	tx := must(db.SQL().Begin())
	check(t, db.appendRecord(tx), nil)
	check(t, os.Rename(backup, db.path), nil)
	if tx.Commit() == nil {
		t.Error("the commit went through")
	}
	db.SQL().SetMaxIdleConns(0)
	check(t, db.SQL().Ping(), store.ErrClosed)
	// The WAL is out of another program's way even before Close.
	var records int
	check(t, openPool(t, db.path, "").QueryRow(`SELECT count(*) FROM edgepost_log`).Scan(&records), nil)
	if records != 1 {
		t.Errorf("the backup reads as %d records", records)
	}
	check(t, db.Close(), nil)
}

func TestAWrappedPoolThatClosesLastLeavesTheBackupWhole(t *testing.T) {
	t.Parallel()
	for name, restore := range map[string]func(backup, path string) error{
		"renamed": os.Rename,
		"copied":  func(backup, path string) error { return os.WriteFile(path, must(os.ReadFile(backup)), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			pool := openPool(t, tempPath(t), goodParams)
			db := must(Wrap(pool))
			db.log = hushed.Logger
			check(t, restore(outgrow(t, db), db.path), nil)
			tx := must(pool.Begin())
			check(t, db.appendRecord(tx), store.ErrClosed)
			check(t, tx.Rollback(), nil)
			check(t, db.Close(), nil)
			check(t, pool.Close(), nil)
			restored := openAt(t, db.path)
			ask(t, restored, `SELECT count(*) FROM edgepost_log`, "1")
			must(restored.Check(t.Context()))
		})
	}
}

func TestAnotherProgramsCheckpointsAndVacuumsAreNoOverwriting(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	for i, script := range []string{`PRAGMA wal_checkpoint(TRUNCATE)`, `VACUUM`, `DROP TABLE t0; VACUUM`, `PRAGMA user_version = 3`} {
		check(t, db.Update(t.Context(), run(fmt.Sprintf(`CREATE TABLE t%d AS SELECT zeroblob(100000)`, i))), nil)
		shell(t, db.path, script+`; PRAGMA wal_checkpoint(TRUNCATE)`)
		check(t, db.Health().Failed, nil)
	}
}

func shell(t *testing.T, path, script string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), testprog.Path(t, "sqlite3"), path, script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// Without this process's locks, another program takes itself for the last user
// of the file, and removes the WAL as it leaves.
func TestNoCallOfOursDropsTheLocksOfAnotherHandle(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	other := openPool(t, path, goodParams)
	must(other.Exec(`CREATE TABLE t(n)`))
	for name, call := range map[string]func(){
		"Open":    func() { check(t, must(Open(path, Options{AutoSalvage: true})).Close(), nil) },
		"Check":   func() { must(Check(t.Context(), path)) },
		"Compact": func() { must(Compact(t.Context(), path)) },
		"Salvage": func() { must(Salvage(t.Context(), path, tempPath(t))) },
	} {
		call()
		shell(t, path, `SELECT * FROM t`)
		if _, err := os.Stat(path + dbfile.WALSuffix); err != nil {
			t.Fatalf("after %s: %v", name, err)
		}
	}
}

func TestLocksThatTheApplicationDroppedCostNoCommit(t *testing.T) {
	t.Parallel()
	db := must(Open(tempPath(t), hushed))
	outgrow(t, db)
	must(os.ReadFile(db.path))
	shell(t, db.path, `SELECT * FROM edgepost_meta`)
	check(t, db.Update(t.Context(), db.appendRecord), store.ErrClosed)
	check(t, db.Close(), nil)
	ask(t, openAt(t, db.path), `SELECT count(*) FROM edgepost_log`, "2")
}

func TestABackupOrASalvagedCopyOpensWholeBesideAKilledStoresWAL(t *testing.T) {
	t.Parallel()
	db, salvaged := openAt(t, tempPath(t)), tempPath(t)
	backup := outgrow(t, db)
	must(Salvage(t.Context(), backup, salvaged))
	for _, path := range []string{backup, salvaged} {
		check(t, os.WriteFile(path+dbfile.WALSuffix, must(os.ReadFile(db.path+dbfile.WALSuffix)), 0o600), nil)
		_, checkErr := Check(t.Context(), path)
		_, compactErr := Compact(t.Context(), path)
		_, salvageErr := Salvage(t.Context(), path, tempPath(t))
		for _, err := range []error{checkErr, compactErr, salvageErr} {
			check(t, err, dbfile.ErrForeignWAL)
		}
		restored := must(Open(path, hushed))
		ask(t, restored, `SELECT count(*) FROM edgepost_log`, "1")
		must(restored.Check(t.Context()))
		check(t, restored.Close(), nil)
	}
}
