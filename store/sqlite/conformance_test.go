package sqlite_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/storetest"
	"github.com/edgepost/edgepost/store/sqlite"
)

func open(path string, opts storetest.Options) (storetest.DB[*sql.Tx], error) {
	return sqlite.Open(path, sqlite.Options(opts))
}

func BenchmarkCommit(b *testing.B) { storetest.BenchmarkCommit(b, open) }

func TestEngineConforms(t *testing.T) {
	t.Parallel()
	storetest.Run(t, storetest.Engine[*sql.Tx]{
		Open:    open,
		Check:   sqlite.Check,
		Compact: sqlite.Compact,
		Salvage: sqlite.Salvage,
		Begin: func(db storetest.DB[*sql.Tx]) (*sql.Tx, func() error, func() error, error) {
			tx, err := db.(*sqlite.DB).SQL().Begin()
			return tx, tx.Commit, tx.Rollback, err
		},
		Put: func(tx *sql.Tx, key string, value []byte) error {
			_, err := tx.Exec(`CREATE TABLE IF NOT EXISTS things(key TEXT PRIMARY KEY, value BLOB);
				INSERT OR REPLACE INTO things VALUES (?, ?)`, key, value)
			return err
		},
		Get: func(tx *sql.Tx, key string) (value []byte, err error) {
			err = tx.QueryRow(`SELECT value FROM things WHERE key = ?`, key).Scan(&value)
			if errors.Is(err, sql.ErrNoRows) {
				return nil, nil
			}
			return value, err
		},
		SetFormat: func(tx *sql.Tx, format int) error {
			_, err := tx.Exec(`UPDATE edgepost_meta SET value = ? WHERE name = 'format'`, format)
			return err
		},
	})
}
