package sqltables

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/store"
)

// The upsert leaves an equal row alone, so an application's triggers fire only for changes.
const (
	upsertDesired = `INSERT INTO edgepost_desired (key, value) VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value
		WHERE value IS NOT excluded.value OR typeof(value) <> typeof(excluded.value)`
	deleteDesired = `DELETE FROM edgepost_desired WHERE key = ?`
)

// mirror changes edgepost_desired in the transaction that stores the values.
func mirror(_ context.Context, tx *sql.Tx, changes []shadow.Change) error {
	err := writeDesired(tx, func(upsert, remove *sql.Stmt) (err error) {
		for _, c := range changes {
			if c.Value == nil {
				_, err = remove.Exec(c.Key)
			} else {
				_, err = upsert.Exec(c.Key, sqlValue(c.Value))
			}
			if err != nil {
				return fmt.Errorf("key %q: %w", c.Key, err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("change edgepost_desired: %w", err)
	}
	return nil
}

// writeDesired lets fn past the triggers that keep the application from writing.
func writeDesired(tx *sql.Tx, fn func(upsert, remove *sql.Stmt) error) error {
	if _, err := tx.Exec(`UPDATE edgepost_shadow SET writing = 1`); err != nil {
		return err
	}
	upsert, err := tx.Prepare(upsertDesired)
	if err != nil {
		return err
	}
	defer upsert.Close()
	remove, err := tx.Prepare(deleteDesired)
	if err != nil {
		return err
	}
	defer remove.Close()
	if err := fn(upsert, remove); err != nil {
		return err
	}
	_, err = tx.Exec(`UPDATE edgepost_shadow SET writing = 0`)
	return err
}

// heal makes edgepost_desired equal to the values. It can differ after a salvage, or if a
// Go program has run on the store. To find it equal takes no lock that a writer needs.
func (t *Tables) heal(ctx context.Context) error {
	var equal bool
	err := t.db.View(ctx, func(tx *sql.Tx) (err error) {
		equal, err = t.desiredIsEqual(tx)
		return err
	})
	if err != nil || equal {
		return err
	}
	err = t.db.Update(ctx, func(tx *sql.Tx) error {
		return writeDesired(tx, func(upsert, remove *sql.Stmt) error {
			if err := t.removeUndesired(tx, remove); err != nil {
				return err
			}
			return t.eachDesired(tx, func(key string, value json.RawMessage) error {
				_, err := upsert.Exec(key, sqlValue(value))
				return err
			})
		})
	})
	if err == nil {
		t.log.Info("edgepost_desired differed from the desired values, and has them now")
	}
	return err
}

// desiredIsEqual compares sums of hashes, so it needs neither one order nor much memory.
func (t *Tables) desiredIsEqual(tx *sql.Tx) (bool, error) {
	var sum uint64
	seed := maphash.MakeSeed()
	hash := func(key, value driver.Value) uint64 {
		if _, isBlob := value.([]byte); isBlob {
			value = nil // A slice has no hash, and no desired value is either of these.
		}
		text, _ := key.(string)
		return maphash.Comparable(seed, [2]driver.Value{text, value})
	}
	err := eachRow(tx, `SELECT key, value FROM edgepost_desired`, func(rows *sql.Rows) (bool, error) {
		var key, value any
		err := rows.Scan(&key, &value)
		sum += hash(key, value)
		return true, err
	})
	if err != nil {
		return false, err
	}
	err = t.eachDesired(tx, func(key string, value json.RawMessage) error {
		sum -= hash(key, sqlValue(value))
		return nil
	})
	return sum == 0, err
}

func (t *Tables) removeUndesired(tx *sql.Tx, remove *sql.Stmt) error {
	var undesired []driver.Value
	err := eachRow(tx, `SELECT key FROM edgepost_desired`, func(rows *sql.Rows) (bool, error) {
		var key any
		if err := rows.Scan(&key); err != nil {
			return false, err
		}
		text, _ := key.(string)
		value, err := t.desired(tx, text)
		if value == nil {
			undesired = append(undesired, key)
		}
		return true, err
	})
	for _, key := range undesired {
		if err == nil {
			_, err = remove.Exec(key)
		}
	}
	return err
}

// desired returns nil for any text that is not the key of a desired value.
func (t *Tables) desired(tx *sql.Tx, key string) (json.RawMessage, error) {
	value, err := t.shadow.Desired(tx, key)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrTooLarge) {
		return nil, nil
	}
	return value, err
}

func (t *Tables) eachDesired(tx *sql.Tx, fn func(key string, value json.RawMessage) error) error {
	for query := (shadow.Query{}); ; {
		page, err := t.shadow.Read(tx, query)
		if err != nil {
			return err
		}
		for _, key := range slices.Sorted(maps.Keys(page.Desired)) {
			if err := fn(key, page.Desired[key]); err != nil {
				return err
			}
		}
		if page.Next == "" {
			return nil
		}
		query.After = page.Next
	}
}
