package sqltables

import (
	"context"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
)

const (
	// shortestPause also lets the application's writers in between two batches.
	shortestPause = 5 * time.Millisecond
	longestPause  = 40 * time.Millisecond
	// A commit shows only after its sync, which may end long after its last
	// write. So a write is followed by alertTime of frequent looks.
	alertTime = 5 * time.Second
	// idlePause bounds the delay on a file system that does not report writes.
	idlePause = time.Second
)

// A watcher says when to look for other processes' commits. SQLite cannot tell,
// so it goes by writes to the WAL where the system reports them, and else polls.
type watcher struct {
	written   chan struct{} // nil without reports, and closed if they end
	lastWrite time.Time
}

// watch takes reports of writes until ctx ends.
func watch(ctx context.Context, wal string) *watcher {
	events, err := reportWrites(wal)
	if err != nil {
		return &watcher{lastWrite: time.Now()}
	}
	context.AfterFunc(ctx, func() { _ = events.Close() })
	written := make(chan struct{})
	go func() {
		defer close(written)
		for buf := make([]byte, 4096); ; {
			if _, err := events.Read(buf); err != nil {
				return
			}
			// While this blocks, the system merges further reports into one.
			select {
			case written <- struct{}{}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return &watcher{written: written, lastWrite: time.Now()}
}

// wait returns when it is time to look again, or false once ctx has ended.
// Busy says that the last look found work.
func (w *watcher) wait(ctx context.Context, busy bool) bool {
	quiet := time.Since(w.lastWrite)
	pause := min(quiet/2, longestPause)
	switch {
	case w.written == nil && busy:
		w.lastWrite, pause = time.Now(), 0
	case w.written != nil && !busy && quiet > alertTime:
		pause = idlePause
	}
	select {
	case _, ok := <-w.written:
		w.lastWrite = time.Now()
		if !ok {
			w.written = nil
		}
		return backoff.Sleep(ctx, shortestPause)
	case <-time.After(max(pause, shortestPause)):
		return true
	case <-ctx.Done():
		return false
	}
}
