package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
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
	db := must(Open(path, Options{}))
	t.Cleanup(func() { check(t, db.Close(), nil) })
	return db
}

func openPool(t *testing.T, path, params string) *sql.DB {
	pool := must(dbfile.Connect(path, "mode=rwc&"+params))
	t.Cleanup(func() { pool.Close() })
	return pool
}

func run(query string) func(*sql.Tx) error {
	return func(tx *sql.Tx) error {
		_, err := tx.Exec(query)
		return err
	}
}

func ask(t *testing.T, db *DB, query, want string) {
	t.Helper()
	var got string
	check(t, db.SQL().QueryRow(query).Scan(&got), nil)
	if got != want {
		t.Fatalf("%s:\n got %.300s\nwant %.300s", query, got, want)
	}
}

func (db *DB) appendRecord(tx *sql.Tx) error {
	d, err := db.Data(tx)
	if err != nil {
		return err
	}
	return d.Log(0).Put(must(d.Log(0).Last())+1, nil)
}

const goodParams = safeParams + "&" + walParam

func TestWrapRefusesUnsafeSettingsAndNamesTheCure(t *testing.T) {
	t.Parallel()
	for params, want := range map[string]string{
		safeParams: "journal_mode is delete",
		goodParams + "&_pragma=read_uncommitted(1)":             "read_uncommitted",
		strings.Replace(goodParams, "FULL", "NORMAL", 1):        "below FULL",
		strings.Replace(goodParams, "immediate", "deferred", 1): "deferred",
		strings.Replace(goodParams, "10000", "0", 1):            "no busy_timeout",
	} {
		pool := openPool(t, tempPath(t), params)
		// This reaches one connection, and must not hide what the others get.
		must(pool.Exec(`PRAGMA synchronous = FULL`))
		_, err := Wrap(pool)
		check(t, err, store.ErrInvalid)
		if !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), goodParams) {
			t.Errorf("%s: %v", params, err)
		}
	}
	single, memory := openPool(t, tempPath(t), goodParams), must(sql.Open("sqlite", ":memory:"))
	defer memory.Close()
	single.SetMaxOpenConns(1)
	for _, pool := range []*sql.DB{single, memory, nil} {
		_, err := Wrap(pool)
		check(t, err, store.ErrInvalid)
	}
}

func TestAWrappedDatabaseStaysTheApplications(t *testing.T) {
	t.Parallel()
	pool := openPool(t, tempPath(t), goodParams)
	pool.SetMaxOpenConns(3)
	must(pool.Exec(`CREATE TABLE t(n); PRAGMA user_version = 7`))
	db := must(Wrap(pool))
	check(t, db.Update(t.Context(), db.appendRecord), nil)
	check(t, db.Close(), nil)
	for range 3 { // no connection is left with a hook that vetoes commits
		conn := must(pool.Conn(t.Context()))
		defer conn.Close()
		must(conn.ExecContext(t.Context(), `INSERT INTO t SELECT user_version FROM pragma_user_version`))
	}
	ask(t, openAt(t, db.path), `SELECT sum(n) FROM t`, "21")
}

func TestATransactionOnAnotherHandleMustBeDurable(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	for level, want := range map[string]error{"FULL": nil, "NORMAL": store.ErrInvalid} {
		tx := must(openPool(t, db.path, "_pragma=synchronous("+level+")").Begin())
		check(t, db.appendRecord(tx), want)
		check(t, tx.Commit(), nil)
	}
	ask(t, db, `SELECT count(*) FROM edgepost_log`, "1")
}

func TestNothingCommitsAfterATransactionEndsBehindItsFunction(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Update(t.Context(), run(`CREATE TABLE t(n UNIQUE)`)), nil)
	for _, end := range []func(*sql.Tx) error{
		run(`COMMIT`), run(`ROLLBACK`), run(`INSERT OR ROLLBACK INTO t VALUES (1)`),
		(*sql.Tx).Commit, (*sql.Tx).Rollback,
		func(tx *sql.Tx) error {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			_, err := tx.ExecContext(ctx, `WITH RECURSIVE c(n) AS (SELECT 10 UNION ALL SELECT n+1 FROM c) INSERT INTO t SELECT n FROM c WHERE n < 0`)
			_ = run(`ROLLBACK`)(tx) // in case the time was up before it started
			return err
		},
	} {
		err := db.Batch(t.Context(), func(tx *sql.Tx) error {
			_ = run(`INSERT INTO t VALUES (1)`)(tx)
			_ = end(tx)
			_ = run(`INSERT INTO t VALUES (2)`)(tx)
			return nil // it swallows every error
		})
		check(t, err, errRolledBack)
		ask(t, db, `SELECT count(*) FROM t`, "0")
	}
	check(t, db.Update(t.Context(), db.appendRecord), nil)
}

func TestACommitThatAConstraintRefusesIsCertainToHaveFailed(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Update(t.Context(), run(`CREATE TABLE t(id INTEGER PRIMARY KEY, parent REFERENCES t DEFERRABLE INITIALLY DEFERRED)`)), nil)
	errs := make(chan error)
	for id := 1; id <= 20; id++ {
		go func() { // odd ones name a parent that does not exist
			errs <- db.Batch(t.Context(), run(fmt.Sprintf(`INSERT INTO t VALUES (%d, %d)`, id, id+id%2*100)))
		}()
	}
	failed := 0
	for range 20 {
		if <-errs != nil {
			failed++
		}
	}
	ask(t, db, `SELECT count(*) || ' ' || count(*) FILTER (WHERE id % 2 = 0) FROM t`, fmt.Sprint(20-failed, 10))
}

func TestASavepointLeavesNoGapInALog(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Update(t.Context(), func(tx *sql.Tx) error {
		return errors.Join(db.appendRecord(tx), run(`SAVEPOINT s`)(tx), db.appendRecord(tx), run(`ROLLBACK TO s`)(tx), db.appendRecord(tx))
	}), nil)
	ask(t, db, `SELECT group_concat(id) FROM edgepost_log`, "1,2")
}

func TestIsDuplicateKnowsOnlyUniqueConstraints(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Update(t.Context(), run(`CREATE TABLE t(id INTEGER PRIMARY KEY, u UNIQUE NOT NULL); INSERT INTO t VALUES (1, 1)`)), nil)
	for values, want := range map[string]bool{"1, 2": true, "2, 1": true, "3, NULL": false, "4, 4": false} {
		if err := db.Update(t.Context(), run(`INSERT INTO t VALUES (`+values+`)`)); IsDuplicate(err) != want {
			t.Errorf("%s: %v", values, err)
		}
	}
}

func TestSalvageKeepsEveryKindOfTableAndWhatIsOnlyInTheWAL(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Update(t.Context(), run(`
		PRAGMA user_version = 42;
		CREATE TABLE "it's ""odd"""(a, id INTEGER PRIMARY KEY AUTOINCREMENT, v AS (id*2), s AS (id*3) STORED, r REAL);
		INSERT INTO "it's ""odd"""(a, id, r) VALUES ('é', -5, 2), (x'', 7, 0.5), (randomblob(20000), 1<<40, NULL), (0, 1<<41, 1);
		DELETE FROM "it's ""odd""" WHERE id = 1<<41;
		ALTER TABLE "it's ""odd""" ADD COLUMN late DEFAULT 'default';
		CREATE TABLE pairs(v, b, a, PRIMARY KEY (a, b)) WITHOUT ROWID;
		WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n+1 FROM c LIMIT 300) INSERT INTO pairs SELECT randomblob(n*9), -n*n*n, n%7 FROM c;
		CREATE INDEX by_b ON pairs(b);
		CREATE VIEW seen AS SELECT a FROM pairs;
		CREATE TRIGGER guard BEFORE INSERT ON pairs BEGIN SELECT RAISE(ABORT, 'no'); END;
		CREATE VIRTUAL TABLE notes USING fts5(body);
		INSERT INTO notes VALUES ('pump seven leaks')`)), nil)
	src, dst := tempPath(t), tempPath(t)
	for _, suffix := range []string{"", "-wal"} { // as a power cut would leave them
		check(t, os.WriteFile(src+suffix, must(os.ReadFile(db.path+suffix)), 0o600), nil)
	}
	if report := must(Salvage(t.Context(), src, dst)); len(report.Damage) > 0 {
		t.Fatal(report)
	}
	salvaged := openAt(t, dst)
	must(salvaged.Check(t.Context()))
	for _, query := range []string{
		`PRAGMA user_version`,
		`SELECT group_concat(sql ORDER BY name) FROM sqlite_schema`,
		`SELECT group_concat(quote(a) || id || v || s || quote(r) || late) FROM "it's ""odd"""`,
		`SELECT group_concat(name || seq) FROM sqlite_sequence`,
		`SELECT group_concat(a || b || hex(v)) FROM pairs`,
		`SELECT body FROM notes('leaks')`,
	} {
		var want string
		check(t, db.SQL().QueryRow(query).Scan(&want), nil)
		ask(t, salvaged, query, want)
	}

	// The WAL of a file that is gone must not be laid over a new one.
	check(t, os.Remove(src), nil)
	_, err := Open(src, Options{})
	check(t, err, store.ErrCorrupt)
}

func TestDamageAfterOpenIsFoundAndNotSalvagedUnderAnotherProgram(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	check(t, db.Update(t.Context(), db.appendRecord), nil)
	must(db.SQL().Exec(`PRAGMA wal_checkpoint(TRUNCATE)`))
	content := must(os.ReadFile(db.path))
	clear(content[3*4096:]) // the log
	check(t, os.WriteFile(db.path, content, 0o600), nil)
	_, err := db.Check(t.Context())
	check(t, err, store.ErrCorrupt)
	check(t, db.Close(), nil)

	other, opts := openPool(t, db.path, goodParams), Options{AutoSalvage: true, Logger: slog.New(slog.DiscardHandler)}
	must(other.Exec(`SELECT * FROM edgepost_meta`))
	_, err = Open(db.path, opts)
	check(t, err, store.ErrLocked)
	check(t, other.Close(), nil)
	check(t, must(Open(db.path, opts)).Close(), nil)
}

func TestTheEngineTellsItsOwnFailuresFromAStatementsFault(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	var data store.Data
	check(t, db.Update(t.Context(), intx.Data(db, func(d store.Data) error { data = d; return nil })), nil)

	_, readOnly := openPool(t, db.path, "_pragma=query_only(1)").Exec(`CREATE TABLE t(n)`)
	_, corrupt := openPool(t, tempPath(t), "").Exec(`CREATE TABLE t(n); PRAGMA writable_schema = ON;
		UPDATE sqlite_schema SET sql = 'CREATE nonsense'; PRAGMA writable_schema = RESET; SELECT * FROM t`)
	_, syntax := db.SQL().Exec(`nonsense`)
	_, duplicate := db.SQL().Exec(`INSERT INTO edgepost_meta VALUES ('format', 1)`)
	for err, want := range map[error]bool{readOnly: true, corrupt: true, syntax: false, duplicate: false, os.ErrClosed: false} {
		if err == nil || intx.StoreFailed(data, fmt.Errorf("handler: %w", err)) != want {
			t.Errorf("StoreFailed(%v) is not %v", err, want)
		}
	}
	if intx.StoreFailed(nil, readOnly) || intx.StoreFailed(data, nil) {
		t.Error("the store failed with no data or no error")
	}
}
