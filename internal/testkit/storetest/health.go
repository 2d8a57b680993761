package storetest

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
)

func (f fixture[Tx]) untilHealth(what string, ok func(store.Health) bool) (h store.Health) {
	f.t.Helper()
	wait.Until(f.t, what, func() bool {
		h = f.Health()
		return ok(h)
	})
	return h
}

func (s suite[Tx]) healthOfLocks(t *testing.T) {
	const long = 50 * time.Millisecond
	f := s.fresh(t)
	equal(t, "health", f.Health(), store.Health{})

	_, _, rollback, err := s.Begin(f.DB)
	must(t, err)
	defer func() { _ = rollback() }()
	// Writers that each give up soon add up to one long wait.
	f.untilHealth("short waits add up", func(h store.Health) bool {
		ctx, cancel := context.WithTimeout(t.Context(), long/10)
		defer cancel()
		wantErr(t, f.Update(ctx, f.with(add(1))), context.DeadlineExceeded)
		return h.Blocked > 4*long
	})
	done, finish := make(chan error), make(chan struct{})
	go func() {
		done <- f.Batch(t.Context(), func(Tx) error {
			select {
			case <-finish:
			case <-t.Context().Done():
			}
			return nil
		})
	}()
	before := f.Health().Blocked
	h := f.untilHealth("the wait grows", func(h store.Health) bool { return h.Blocked > before+long })
	equal(t, "writing", h.Writing, 0)

	must(t, rollback())
	h = f.untilHealth("our own write is long", func(h store.Health) bool { return h.Writing > long })
	equal(t, "blocked", h.Blocked, 0)
	close(finish)
	must(t, await(t, done))
	equal(t, "health", f.Health(), store.Health{})
	must(t, f.Close())
	wantErr(t, f.Health().Failed, store.ErrClosed)
}

func (s suite[Tx]) healthOfReaders(t *testing.T) {
	f := s.fresh(t)
	rewrite := func(d store.Data) error { return d.Log(1).Put(1, make([]byte, 1<<20)) }
	f.write(add(1))
	must(t, f.View(t.Context(), f.with(func(d store.Data) error {
		must(t, second(d.Log(0).Last()))
		equal(t, "retained", f.Health().Retained, 0)
		for range 12 {
			f.write(rewrite)
			f.write(func(d store.Data) error { return d.Log(1).Delete(1, 1) })
		}
		f.untilHealth("the reader shows", func(h store.Health) bool { return h.Retained > 10<<20 })
		return nil
	})))
	// No commit follows, as on an idle node.
	f.untilHealth("nothing is retained", func(h store.Health) bool { return h.Retained == 0 })
	if wal, err := os.Stat(f.path + "-wal"); err == nil {
		equal(t, "size of the WAL", wal.Size(), 0)
	}
}

// BenchmarkCommit measures a commit of one small record, with and without its
// sync, beside Health, which makes the checks of the files that a commit makes.
func BenchmarkCommit[Tx any](b *testing.B, open func(path string, opts Options) (DB[Tx], error)) {
	for _, name := range []string{"synced", "unsynced", "health"} {
		b.Run(name, func(b *testing.B) {
			db, err := open(b.TempDir()+"/db", Options{NoSync: name == "unsynced"})
			must(b, err)
			defer db.Close()
			must(b, second(db.Lock("relay")))
			appendOne := fixture[Tx]{DB: db}.with(add(1))
			for b.Loop() {
				if name == "health" {
					err = db.Health().Failed
				} else {
					err = db.Update(b.Context(), appendOne)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
