//go:build cgo

package recipes

import (
	"database/sql"
	"strings"
	"testing"

	_ "github.com/mattn/go-sqlite3"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/sqlite"
)

func TestGORMsDefaultDriverIsRefusedWithTheReason(t *testing.T) {
	db, path := openStore(t)
	node, err := app.New(db, nil, app.Config{Name: "till"})
	check(t, err, nil)
	pool, err := sql.Open("sqlite3", path+"?_synchronous=FULL&_busy_timeout=10000")
	check(t, err, nil)
	t.Cleanup(func() { check(t, pool.Close(), nil) })
	tx, err := pool.Begin()
	check(t, err, nil)
	_, enqueueErr := node.Enqueue(t.Context(), tx, sold("tea"))
	check(t, tx.Rollback(), nil)
	_, wrapErr := sqlite.Wrap(pool)
	for _, err := range []error{enqueueErr, wrapErr} {
		check(t, err, store.ErrInvalid)
		if !strings.Contains(err.Error(), "drop each other's file locks") {
			t.Errorf("the error gives no reason: %v", err)
		}
	}
}
