package sqltables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
)

// A task is work that is retried until it succeeds, and holds up no other.
type task struct {
	name     string
	failures int
	retryAt  time.Time
	stalled  atomic.Pointer[string]
}

// try runs step unless it failed a moment ago. It returns only an error that
// no retry can mend.
func (k *task) try(ctx context.Context, log *slog.Logger, step func(context.Context) error) error {
	if time.Now().Before(k.retryAt) {
		return nil
	}
	switch err := step(ctx); {
	case ctx.Err() != nil:
	case errors.Is(err, store.ErrClosed):
		return fmt.Errorf("%s: %w", k.name, err)
	default:
		k.report(log, err)
	}
	return nil
}

func (k *task) report(log *slog.Logger, err error) {
	// A full outbox that is draining fails a few times between any two batches.
	const worthLogging = 6
	if err == nil {
		if k.failures >= worthLogging {
			log.Info("can " + k.name + " again")
		}
		k.failures, k.retryAt = 0, time.Time{}
		k.stalled.Store(nil)
		return
	}
	if k.failures++; k.failures == worthLogging {
		log.Warn("cannot "+k.name+" for now", "error", err)
	}
	k.retryAt = time.Now().Add(backoff.Delay(k.failures, 20*time.Millisecond, time.Second))
	k.stalled.Store(new(k.name + ": " + err.Error()))
}
