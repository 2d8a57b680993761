package storetest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// outcome runs fn in a goroutine of its own, and tells how it ended.
func outcome(fn func() error) string {
	result := make(chan string)
	go func() {
		how := "exit"
		defer func() {
			if p := recover(); p != nil {
				how = fmt.Sprint("panic: ", p)
			}
			result <- how
		}()
		how = fmt.Sprint(fn())
	}()
	return <-result
}

// endings are the ways in which a function can end, by their outcome.
var endings = []struct {
	outcome string
	end     func() error
}{
	{"<nil>", func() error { return nil }},
	{errRefused.Error(), func() error { return errRefused }},
	{"panic: boom", func() error { panic("boom") }},
	{"exit", func() error { runtime.Goexit(); return nil }},
}

func (s suite[Tx]) failedUpdate(t *testing.T) {
	f := s.fresh(t)
	must(t, f.Update(t.Context(), func(tx Tx) error { return s.Put(tx, "k", []byte("before")) }))
	for _, e := range endings[1:] {
		equal(t, "outcome", outcome(func() error {
			return f.Update(t.Context(), func(tx Tx) error {
				must(t, s.Put(tx, "k", []byte("after")))
				must(t, f.with(add(3))(tx))
				return e.end()
			})
		}), e.outcome)
	}
	f.write(add(1))
	equal(t, "records", f.count(), 1)
	equal(t, "value", s.own(f, "k"), "before")
}

func (s suite[Tx]) view(t *testing.T) {
	f := s.openWith(t, tempPath(t), Options{})
	f.write(add(1))
	f.write(func(d store.Data) error {
		must(t, add(1)(d))
		equal(t, "records seen from inside a write", f.count(), 1)
		return nil
	})
	f.read(func(d store.Data) error {
		wantErr(t, add(1)(d), store.ErrInvalid)
		wantErr(t, d.Log(0).Delete(1, 1), store.ErrInvalid)
		wantErr(t, d.Keys().Put([]byte("k"), nil), store.ErrInvalid)
		wantErr(t, d.Keys().Delete([]byte("k")), store.ErrInvalid)
		return nil
	})
	equal(t, "records", f.count(), 2)
	if runtime.GOOS != "windows" {
		info, err := os.Stat(f.path)
		must(t, err)
		equal(t, "mode", info.Mode().Perm(), 0o600)
	}
}

func (s suite[Tx]) nestedWrite(t *testing.T) {
	f, ctx := s.fresh(t), intx.Mark(t.Context())
	f.write(func(store.Data) error {
		wantErr(t, f.Update(ctx, f.with(add(1))), store.ErrInvalid)
		wantErr(t, f.Batch(ctx, f.with(add(1))), store.ErrInvalid)
		return f.View(ctx, func(Tx) error { return nil })
	})
}

func (s suite[Tx]) lockWait(t *testing.T) {
	f := s.fresh(t)
	timeOut := func(store.Data) error {
		for _, write := range []func(context.Context, func(Tx) error) error{f.Update, f.Batch, f.Batch} {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			wantErr(t, write(ctx, f.with(add(1))), context.DeadlineExceeded)
			cancel()
		}
		return nil
	}
	_, _, rollback, err := s.Begin(f.DB)
	must(t, err)
	must(t, timeOut(nil))
	must(t, rollback())
	f.write(timeOut)
	must(t, f.Batch(t.Context(), f.with(add(1))))
	equal(t, "records", f.count(), 1)
}

func (s suite[Tx]) cancelInside(t *testing.T) {
	f := s.fresh(t)
	for _, write := range []func(context.Context, func(Tx) error) error{f.Update, f.Batch} {
		ctx, cancel := context.WithCancel(t.Context())
		must(t, write(ctx, f.with(func(d store.Data) error {
			cancel()
			return add(100)(d)
		})))
		wantErr(t, write(ctx, f.with(add(1))), context.Canceled)
	}
	equal(t, "records", f.count(), 200)
}

func (s suite[Tx]) notify(t *testing.T) {
	f, heard := s.fresh(t), make(chan struct{}, 1)
	f.write(func(d store.Data) error {
		d.Notify(heard)
		d.Notify(make(chan struct{})) // nobody listens, which must not block
		equal(t, "signals before the commit", len(heard), 0)
		return add(1)(d)
	})
	await(t, heard)
}

func (s suite[Tx]) ownTransaction(t *testing.T) {
	f := s.openWith(t, tempPath(t), Options{})
	for n := 1; n <= 20; n++ {
		tx, _, rollback, err := s.Begin(f.DB)
		must(t, err)
		must(t, s.Put(tx, "k", []byte("undone")))
		must(t, f.with(add(5))(tx))
		must(t, rollback())

		tx, commit, _, err := s.Begin(f.DB)
		must(t, err)
		heard := make(chan struct{}, 1)
		must(t, s.Put(tx, "k", fmt.Append(nil, n)))
		must(t, f.with(func(d store.Data) error { d.Notify(heard); return add(1)(d) })(tx))
		equal(t, "records before the commit", f.count(), n-1)
		equal(t, "signals before the commit", len(heard), 0)
		committed := make(chan error)
		go func() { committed <- commit() }()
		await(t, heard)
		equal(t, "records when the signal came", f.count(), n)
		must(t, await(t, committed))
		equal(t, "value", s.own(f, "k"), fmt.Sprint(n))
	}
}

func (s suite[Tx]) wrongTransaction(t *testing.T) {
	f, other := s.fresh(t), s.fresh(t)
	wantErr(t, other.Update(t.Context(), f.with(add(1))), store.ErrInvalid)
	var ended Tx
	wantErr(t, f.with(add(1))(ended), store.ErrInvalid)
	must(t, f.Update(t.Context(), func(tx Tx) error { ended = tx; return nil }))
	wantErr(t, f.with(add(1))(ended), store.ErrInvalid)

	var kept store.Data
	f.write(func(d store.Data) error { kept = d; return add(1)(d) })
	f.write(func(store.Data) error { wantErr(t, add(1)(kept), store.ErrInvalid); return nil })

	tx, commit, _, err := s.Begin(f.DB)
	must(t, err)
	must(t, f.with(add(1))(tx))
	must(t, commit())
	wantErr(t, f.with(add(1))(tx), store.ErrInvalid)
	equal(t, "records", f.count(), 2)
}

func (s suite[Tx]) roles(t *testing.T) {
	f := s.fresh(t)
	unlock, err := f.Lock("relay")
	must(t, err)
	wantErr(t, second(f.Lock("relay")), store.ErrLocked)
	must(t, second(f.Lock("inbox")))
	unlock()
	must(t, second(f.Lock("relay")))
	unlock() // a second call must not free the new holder's role
	wantErr(t, second(f.Lock("relay")), store.ErrLocked)

	// File locks treat a second handle as they do a second process.
	link := tempPath(t)
	if os.Symlink(f.path, link) != nil {
		link = f.path
	}
	rival := func() error {
		db, err := s.Open(link, Options{NoSync: true})
		if err != nil {
			return err
		}
		defer db.Close()
		return second(db.Lock("another role"))
	}
	errs, dst := make(chan error, 3), tempPath(t)
	go func() { errs <- rival() }()
	go func() { errs <- second(s.Compact(t.Context(), link)) }()
	go func() { errs <- second(s.Salvage(t.Context(), link, dst)) }()
	for range cap(errs) {
		wantErr(t, await(t, errs), store.ErrLocked)
	}
	must(t, f.Close())
	must(t, rival())
}

func (s suite[Tx]) closed(t *testing.T) {
	f, closed := s.fresh(t), make(chan error)
	must(t, f.Batch(t.Context(), f.with(func(d store.Data) error {
		go func() { closed <- f.Close() }()
		for f.View(t.Context(), func(Tx) error { return nil }) == nil {
			runtime.Gosched()
		}
		return add(1)(d)
	})))
	must(t, await(t, closed))
	wantErr(t, f.try(add(1)), store.ErrClosed)
	wantErr(t, f.Batch(t.Context(), f.with(add(1))), store.ErrClosed)
	wantErr(t, f.View(t.Context(), f.with(add(1))), store.ErrClosed)
	wantErr(t, second(f.Lock("relay")), store.ErrClosed)
	wantErr(t, second(f.Check(t.Context())), store.ErrClosed)
	wantErr(t, f.Backup(t.Context(), tempPath(t)), store.ErrClosed)
	equal(t, "records from the write that was under way", s.open(t, f.path).count(), 1)
}

func (s suite[Tx]) batchIsolation(t *testing.T) {
	const callers, rounds = 16, 20
	f := s.fresh(t)
	ending := func(caller, round int) int { return max((caller*7+round)%8-4, 0) }
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for round := range rounds {
				e := endings[ending(caller, round)]
				got := outcome(func() error {
					return f.Batch(t.Context(), func(tx Tx) error {
						runtime.Gosched() // let others queue up
						if err := errors.Join(s.Put(tx, fmt.Sprint(caller, round), []byte("x")), f.with(add(1))(tx)); err != nil {
							return err
						}
						return e.end()
					})
				})
				if got != e.outcome {
					t.Errorf("caller %d got %q, want %q", caller, got, e.outcome)
				}
			}
		})
	}
	wg.Wait()
	committed := 0
	for caller := range callers {
		for round := range rounds {
			want := ending(caller, round) == 0
			equal(t, "the caller's write is there", s.own(f, fmt.Sprint(caller, round)) == "x", want)
			if want {
				committed++
			}
		}
	}
	equal(t, "records", f.count(), committed)
}
