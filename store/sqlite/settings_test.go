package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"

	msqlite "modernc.org/sqlite"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite/internal/dbfile"
)

// An otherDriver answers as SQLite does, and has errors of its own. The tests
// in examples/recipes try a real one, which needs cgo.
type otherDriver struct{ driver.Connector }

func (d otherDriver) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := d.Connector.Connect(ctx)
	return otherConn{conn}, err
}

type otherConn struct{ driver.Conn }

func (c otherConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	result, err := c.Conn.(driver.ExecerContext).ExecContext(ctx, query, args)
	if err != nil {
		return nil, errors.New(err.Error())
	}
	return result, nil
}

func wantRefusal(t *testing.T, err error, reason string) {
	t.Helper()
	check(t, err, store.ErrInvalid)
	if !strings.Contains(err.Error(), reason) {
		t.Fatalf("the error does not say %q: %v", reason, err)
	}
}

func (db *DB) tryOn(pool *sql.DB) error {
	tx := must(pool.Begin())
	defer func() { _ = tx.Rollback() }()
	return db.appendRecord(tx)
}

func TestAnotherLibraryIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	db := openAt(t, tempPath(t))
	pool := sql.OpenDB(otherDriver{must(msqlite.NewConnector(dbfile.URI(db.path) + "?" + goodParams))})
	defer pool.Close()
	wantRefusal(t, db.tryOn(pool), "drop each other's file locks")
	_, err := Wrap(pool)
	wantRefusal(t, err, "drop each other's file locks")
}

func TestATransactionThroughAHardLinkIsRefused(t *testing.T) {
	t.Parallel()
	db, link := openAt(t, tempPath(t)), tempPath(t)
	must(db.SQL().Exec(`PRAGMA wal_checkpoint(TRUNCATE)`))
	check(t, os.Link(db.path, link), nil)
	tx := must(openPool(t, link, "").Begin())
	defer func() { _ = tx.Rollback() }()
	_, err := db.Data(tx)
	wantRefusal(t, err, "not to the store")
}

func TestAHandleThatIsStillOnAReplacedFileIsRefused(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("Windows lets nobody replace a file that is open")
	}
	pool, backup := openPool(t, tempPath(t), goodParams), tempPath(t)
	old := must(Wrap(pool))
	check(t, old.Backup(t.Context(), backup), nil)
	check(t, old.Close(), nil)
	must(pool.Exec(`PRAGMA wal_checkpoint(TRUNCATE)`))
	check(t, errors.Join(os.Remove(old.path+dbfile.WALSuffix), os.Remove(old.path+dbfile.SHMSuffix), os.Rename(backup, old.path)), nil)

	db := openAt(t, old.path)
	wantRefusal(t, db.tryOn(pool), "has replaced")
	_, err := Wrap(pool)
	wantRefusal(t, err, "has replaced")
}
