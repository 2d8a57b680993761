package idempotency

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/store/bolt"
)

// A fixture is a memory of one hour, whose clock moves a tick with each answer.
type fixture struct {
	*Memory
	t     *testing.T
	keys  store.Keys
	clock time.Duration
	added int
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inMemory(t *testing.T, size int64, test func(*fixture)) {
	t.Parallel()
	db, err := bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{})
	must(t, err)
	defer db.Close()
	must(t, db.Update(t.Context(), func(tx *bbolt.Tx) error {
		data, err := db.Data(tx)
		must(t, err)
		f := &fixture{t: t, keys: data.Keys()}
		f.Memory = &Memory{age: time.Hour, size: size, now: func() time.Duration { f.clock++; return f.clock }}
		test(f)
		return nil
	}))
}

func request(n int) Request { return Request{Key: fmt.Sprintf("%04d", n)} }

func (f *fixture) add(n, size int) (early bool) {
	for range n {
		e, err := f.Keep(f.keys, request(f.added), make([]byte, size))
		must(f.t, err)
		f.added, early = f.added+1, early || e
	}
	return early
}

// known counts the latest answers that are all remembered.
func (f *fixture) known() (n int) {
	for ; n < f.added; n++ {
		answer, err := f.Recall(f.keys, request(f.added-1-n))
		must(f.t, err)
		if answer == nil {
			break
		}
	}
	return n
}

func (f *fixture) stored() (size int) {
	for e, err := range f.keys.Scan([]byte{layout.Idempotency}, []byte{layout.Idempotency + 1}) {
		must(f.t, err)
		size += len(e.Key) + len(e.Value)
	}
	return size
}

func TestAnswersAreKeptTheirTimeAndThenGoAFewAtATime(t *testing.T) {
	inMemory(t, 1<<20, func(f *fixture) {
		f.add(50, 10)
		f.clock += time.Hour - time.Second
		f.add(1, 10)
		if f.known() != 51 {
			t.Errorf("%d of 51 are known before their time is up", f.known())
		}
		f.clock += time.Second
		if early := f.add(1, 10); early || f.known() != 52-1-pruneStep {
			t.Errorf("one step left %d (early: %v)", f.known(), early)
		}
		f.add(10, 10)
		if f.known() != 12 {
			t.Errorf("%d are known, want the 12 young ones", f.known())
		}
	})
}

func TestTheOldestMakeRoomAlsoAfterDamageToTheTotals(t *testing.T) {
	const size = 10_000
	inMemory(t, size, func(f *fixture) {
		if f.add(50, 10) {
			t.Error("an answer went while there was room")
		}
		must(t, f.keys.Put(totalsKey, []byte{0x80}))
		for _, answer := range []int{9000, 10, 500} {
			if early := f.add(1, answer) || f.add(100, answer); !early || f.stored() > size || f.known() == 0 {
				t.Errorf("with answers of %d bytes, %d take %d bytes (early: %v)", answer, f.known(), f.stored(), early)
			}
		}
	})
}

func TestRunningTimeGoesOnAfterARestart(t *testing.T) {
	inMemory(t, 1<<20, func(f *fixture) {
		f.clock = 100 * time.Hour
		f.add(1, 10)
		m, err := Open(f.keys, time.Hour, 1<<20)
		must(t, err)
		if m.now().Truncate(time.Hour) != 100*time.Hour {
			t.Errorf("the clock resumed at %v", m.now())
		}
	})
}
