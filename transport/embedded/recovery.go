package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/transport"
)

const (
	// firstRetry is also how often a full disk is measured.
	firstRetry = 500 * time.Millisecond
	lastRetry  = 15 * time.Second
	// steady is how long a new server must work for its start to count as a success.
	steady = time.Minute
	// maxFailures is how many tries in a row may fail, on a disk with room, before
	// the server counts as failed. The tries go on.
	maxFailures = 3
	// stopTimeout is how long a server may take to stop before it counts as failed.
	stopTimeout = time.Minute
	// peerAbsence is how long a server must be away for nodes behind a leaf node,
	// whose connections last, to check what it still has.
	peerAbsence = 5 * time.Second
)

var errReloadedDirectly = errors.New("its options were reloaded through NATS() and not by Reload, so they are not known")

// recovery replaces a server that stores nothing more. After one failed write,
// NATS refuses all others to that stream, or turns JetStream off, until it is
// restarted. The restart also ends every session, so senders check their anchors.
type recovery struct {
	dir     string
	logger  *slog.Logger
	serving *serving
	// restart stops the server, and starts the next.
	restart func(context.Context) error

	mu      sync.Mutex
	trouble error           // nil while the server works
	told    map[string]bool // what the log has said of this outage
}

// err says why the server stores nothing, if it does not.
func (r *recovery) err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.trouble
}

// run lasts until ctx ends. cause is set if the server could not be started.
func (r *recovery) run(ctx context.Context, cause error) {
	for failures := 0; ; cause = nil {
		began := time.Now()
		if cause == nil {
			log := r.serving.instance.Load().log
			select {
			case <-log.faulted:
				cause = log.fault()
			case <-ctx.Done():
				return
			}
		}
		if time.Since(began) >= steady {
			failures = 0
			r.forget()
		}
		for ; cause != nil; failures++ {
			r.report(cause, failures >= maxFailures)
			cause = r.try(ctx, failures)
			if ctx.Err() != nil {
				return
			}
		}
		r.succeed()
	}
}

// try waits for room, and restarts the server. Until then the old one stays, since
// its streams can still be read.
func (r *recovery) try(ctx context.Context, failures int) error {
	backoff.Sleep(ctx, backoff.Delay(failures+1, firstRetry, lastRetry))
	err := checkRoom(r.dir, roomToRecover)
	for isDiskFull(err) && ctx.Err() == nil {
		r.report(err, false)
		backoff.Sleep(ctx, firstRetry)
		err = checkRoom(r.dir, roomToRecover)
	}
	if err != nil || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	return r.restart(ctx)
}

// report puts a cause into the state, and into the log if its kind is new. A full
// disk is never a failure, since a new process would fare no better.
func (r *recovery) report(cause error, failed bool) {
	level, text := slog.LevelWarn, "the embedded server stores nothing, and will be restarted"
	trouble := fmt.Errorf("the embedded server in %s stores nothing, and is being restarted: %w", r.dir, cause)
	switch {
	case isDiskFull(cause):
		text, trouble = "the embedded server waits for room on its disk", diskFullError{r.dir}
	case failed:
		level, text = slog.LevelError, "the embedded server does not recover: mend the cause, or restart the process"
		trouble = fmt.Errorf("%w: the embedded server in %s does not recover: %w", transport.ErrFailed, r.dir, cause)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trouble = trouble
	if !r.told[text] {
		r.logger.Log(context.Background(), level, text, "error", trouble)
	}
	r.told[text] = true
}

// succeed logs the end of an outage, but not of each relapse.
func (r *recovery) succeed() {
	const text = "the embedded server stores messages again"
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.told[text] {
		r.logger.Info(text, "dir", r.dir)
	}
	r.trouble, r.told[text] = nil, true
}

func (r *recovery) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.told)
}
