package demo

import (
	"context"
	"database/sql"
	"encoding/binary"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
	"github.com/edgepost/edgepost/store/sqlite"
)

// orderStore is the shop's own code for keeping orders, in one engine's terms.
type orderStore[Tx any] struct {
	name string
	open func(path string) (db store.DB[Tx], closeDB func() error, err error)
	add  func(ctx context.Context, tx Tx, buyer string) error
	list func(ctx context.Context, tx Tx) (buyers []string, err error)
}

func sqliteOrders() orderStore[*sql.Tx] {
	return orderStore[*sql.Tx]{
		name: "SQLite",
		open: func(path string) (store.DB[*sql.Tx], func() error, error) {
			db, err := sqlite.Open(path, sqlite.Options{})
			return db, db.Close, err
		},
		add: func(ctx context.Context, tx *sql.Tx, buyer string) error {
			if _, err := tx.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS orders(id INTEGER PRIMARY KEY, buyer TEXT)`); err != nil {
				return err
			}
			_, err := tx.ExecContext(ctx, `INSERT INTO orders(buyer) VALUES (?)`, buyer)
			return err
		},
		list: func(ctx context.Context, tx *sql.Tx) (buyers []string, err error) {
			var all string
			err = tx.QueryRowContext(ctx, `SELECT coalesce(group_concat(buyer, ' ' ORDER BY id), '') FROM orders`).Scan(&all)
			return strings.Fields(all), err
		},
	}
}

func boltOrders() orderStore[*bbolt.Tx] {
	name := []byte("orders")
	return orderStore[*bbolt.Tx]{
		name: "bbolt",
		open: func(path string) (store.DB[*bbolt.Tx], func() error, error) {
			db, err := bolt.Open(path, bolt.Options{})
			return db, db.Close, err
		},
		add: func(_ context.Context, tx *bbolt.Tx, buyer string) error {
			orders, err := tx.CreateBucketIfNotExists(name)
			if err != nil {
				return err
			}
			id, err := orders.NextSequence()
			if err != nil {
				return err
			}
			return orders.Put(binary.BigEndian.AppendUint64(nil, id), []byte(buyer))
		},
		list: func(_ context.Context, tx *bbolt.Tx) (buyers []string, err error) {
			if orders := tx.Bucket(name); orders != nil {
				err = orders.ForEach(func(_, buyer []byte) error {
					buyers = append(buyers, string(buyer))
					return nil
				})
			}
			return buyers, err
		},
	}
}
