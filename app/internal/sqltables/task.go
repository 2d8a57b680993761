package sqltables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
)

// A task is work that is retried until it succeeds, and holds up no other.
type task struct {
	name     string
	log      *slog.Logger
	failures int
	retryAt  time.Time
	stalled  atomic.Pointer[string]
}

// try runs step if there is work due, unless step failed a moment ago. It returns
// only an error that no retry can mend.
func (k *task) try(ctx context.Context, due bool, step func(context.Context) error) error {
	if !due {
		k.report(nil)
		return nil
	}
	if time.Now().Before(k.retryAt) {
		return nil
	}
	switch err := step(ctx); {
	case ctx.Err() != nil:
	case errors.Is(err, store.ErrClosed):
		return fmt.Errorf("%s: %w", k.name, err)
	default:
		k.report(err)
	}
	return nil
}

// finish tries step until it has succeeded once, or ctx ends.
func (k *task) finish(ctx context.Context, step func(context.Context) error) error {
	for {
		err := k.try(ctx, true, step)
		if err != nil || k.failures == 0 || !backoff.Sleep(ctx, time.Until(k.retryAt)) {
			return err
		}
	}
}

func (k *task) report(err error) {
	if err == nil {
		if k.failures >= intake.WorthLogging {
			k.log.Info("can " + k.name + " again")
		}
		k.failures, k.retryAt = 0, time.Time{}
		k.stalled.Store(nil)
		return
	}
	k.failures++
	if k.failures == intake.WorthLogging {
		k.log.Warn("cannot "+k.name+" for now", "error", err)
	}
	k.retryAt = time.Now().Add(intake.RetryDelay(k.failures))
	k.stalled.Store(new(k.name + ": " + err.Error()))
}
