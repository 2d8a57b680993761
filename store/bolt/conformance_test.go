package bolt_test

import (
	"strconv"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/testkit/storetest"
	"github.com/edgepost/edgepost/store/bolt"
)

func open(path string, opts storetest.Options) (storetest.DB[*bbolt.Tx], error) {
	return bolt.Open(path, bolt.Options(opts))
}

func BenchmarkCommit(b *testing.B) { storetest.BenchmarkCommit(b, open) }

func TestEngineConforms(t *testing.T) {
	t.Parallel()
	storetest.Run(t, storetest.Engine[*bbolt.Tx]{
		Open:    open,
		Check:   bolt.Check,
		Compact: bolt.Compact,
		Salvage: bolt.Salvage,
		Begin: func(db storetest.DB[*bbolt.Tx]) (*bbolt.Tx, func() error, func() error, error) {
			tx, err := db.(*bolt.DB).Bolt().Begin(true)
			return tx, tx.Commit, tx.Rollback, err
		},
		Put: func(tx *bbolt.Tx, key string, value []byte) error {
			b, err := tx.CreateBucketIfNotExists([]byte("things"))
			if err != nil {
				return err
			}
			return b.Put([]byte(key), value)
		},
		Get: func(tx *bbolt.Tx, key string) ([]byte, error) {
			if b := tx.Bucket([]byte("things")); b != nil {
				return b.Get([]byte(key)), nil
			}
			return nil, nil
		},
		SetFormat: func(tx *bbolt.Tx, format int) error {
			return tx.Bucket([]byte("edgepost_meta")).Put([]byte("format"), []byte(strconv.Itoa(format)))
		},
	})
}
