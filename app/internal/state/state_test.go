package state

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inState(t *testing.T, test func(State)) {
	inData(t, func(data store.Data) { test(In(data)) })
}

func inData(t *testing.T, test func(store.Data)) {
	t.Parallel()
	db, err := bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{})
	must(t, err)
	defer db.Close()
	must(t, db.Update(t.Context(), func(tx *bbolt.Tx) error {
		data, err := db.Data(tx)
		must(t, err)
		test(data)
		return nil
	}))
}

func TestVersionsRiseThroughDeletionAndDamage(t *testing.T) {
	inState(t, func(s State) {
		var last uint64
		set := func(after string) {
			t.Helper()
			version, err := s.Set("k", []byte("1"))
			must(t, err)
			if version <= last {
				t.Errorf("after %s, version %d follows %d", after, version, last)
			}
			last = version
		}
		set("nothing")
		set("a set")
		must(t, s.Delete("k"))
		set("a delete")

		must(t, s.keys.Put(valueKey("k"), []byte{0x80}))
		_, errGet := s.Get("k")
		_, _, errList := s.List("", "", 1)
		for _, err := range []error{errGet, errList, s.Check("k", 0)} {
			if !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), `"k"`) {
				t.Errorf("reading a damaged value gave %v", err)
			}
		}
		set("damage to the value")

		must(t, s.Delete("k"))
		must(t, s.keys.Put(watermarksKey, []byte{0x80}))
		set("damage to the watermarks")
	})
}

func TestAPageOfLargeValuesEndsEarly(t *testing.T) {
	inState(t, func(s State) {
		for _, key := range strings.Split("abcde", "") {
			_, err := s.Set(key, make([]byte, MaxValue))
			must(t, err)
		}
		if page, more, err := s.List("", "", 100); err != nil || len(page) != 4 || !more {
			t.Errorf("got %d entries, %v, %v", len(page), more, err)
		}
	})
}
