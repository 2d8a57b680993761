package main

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/app"
)

const (
	commitTime = 400 * time.Millisecond
	// warmUpTime lets a WAL reach its size: while it grows, each sync costs more.
	warmUpTime = 250 * time.Millisecond
)

// committer is a contender that is ready for writers.
type committer struct {
	// commit returns once message i and the writer's state row are on disk.
	commit func(writer, i int) error
	// expect fails unless the store holds the writes of n commits.
	expect func(n int)
}

func measureCommits(writers int, open func(t *trial, writers int) committer) func(*trial) {
	return func(t *trial) {
		c := open(t, writers)
		var next atomic.Int64
		commitFor := func(d time.Duration) (commits float64) {
			first, end := next.Load(), time.Now().Add(t.lasting(d))
			var group sync.WaitGroup
			for writer := range writers {
				group.Go(func() {
					for more := true; more; more = time.Now().Before(end) {
						t.check(c.commit(writer, int(next.Add(1))-1))
					}
				})
			}
			group.Wait()
			return float64(next.Load() - first)
		}
		t.check(c.commit(0, int(next.Add(1))-1)) // It creates and prepares things.
		if t.order.SyncLog == "" {
			commitFor(warmUpTime)
		}

		var n, written float64
		syncsBefore := t.syncs()
		seconds := t.timed(func() {
			before := t.procBytes(os.Getpid(), "io", "wchar")
			n = commitFor(commitTime)
			written = t.procBytes(os.Getpid(), "io", "wchar") - before
		})
		t.figures[rate], t.figures[bytesWritten] = n/seconds, written/n
		if t.order.SyncLog != "" {
			t.figures[syncsEach] = float64(t.syncs()-syncsBefore) / n
			if t.figures[syncsEach] == 0 {
				t.Fatalf("%v commits made no sync, so they are not durable", n)
			}
		}
		c.expect(int(next.Load()))
	}
}

func (e engine[Tx]) commitEdgepost(t *trial, writers int) committer {
	n := e.node(t, nil, app.RoleNode)
	n.start()
	update := n.db.Update
	if writers > 1 {
		update = n.db.Batch
	}
	return committer{
		commit: func(writer, i int) error { return update(t.ctx, n.write(writer, i)) },
		expect: func(want int) {
			t.expect("state writes", n.state.total(), want)
			t.expect("pending messages", int(n.status().Outbox.Pending), want)
		},
	}
}

func (e engine[Tx]) commitBare(t *trial, writers int) committer {
	b := e.bare(t)
	if writers > 1 {
		b.update = shareCommits(b.update, writers)
	}
	return b.committer(t)
}

func (b bare[Tx]) committer(t *trial) committer {
	return committer{
		commit: func(writer, i int) error { return b.update(b.write(t, writer, i)) },
		expect: func(want int) {
			t.expect("state writes", b.state.total(), want)
			t.expect("messages", b.messages(), want)
		},
	}
}

// shareCommits gives all who are waiting one transaction. It is a limit and not
// a design, since one caller's error fails them all.
func shareCommits[Tx any](update func(func(Tx) error) error, writers int) func(func(Tx) error) error {
	type call struct {
		fn   func(Tx) error
		done chan error
	}
	calls := make(chan call, writers)
	go func() {
		for first := range calls {
			group := []call{first}
			err := update(func(tx Tx) error {
				for i := 0; i < len(group); i++ {
					if err := group[i].fn(tx); err != nil {
						return err
					}
					for len(calls) > 0 {
						group = append(group, <-calls)
					}
				}
				return nil
			})
			for _, c := range group {
				c.done <- err
			}
		}
	}()
	return func(fn func(Tx) error) error {
		c := call{fn, make(chan error, 1)}
		calls <- c
		return <-c.done
	}
}
