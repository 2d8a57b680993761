package streams

import (
	"context"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
)

const (
	// minSize catches a size that was given without its unit.
	minSize = 64 << 10
	// intakeSample is how long a stream's intake is watched before it shrinks.
	intakeSample = 100 * time.Millisecond
)

// Resize gives a stream a new limit, and removes no message that is not taken.
func (k *Keeper) Resize(ctx context.Context, name string, size int64) error {
	if size < minSize {
		return fmt.Errorf("%w size of %d bytes: a stream needs at least %d", store.ErrInvalid, size, minSize)
	}
	return k.operate(ctx, name, func(j *job) error {
		err := j.resize(ctx, size)
		j.state.sized = j.state.sized || err == nil
		return err
	})
}

// applySize gives the stream Options.Size once, so that a later resize stands.
func (j *job) applySize(ctx context.Context) error {
	size := j.keeper.opts.Size
	switch {
	case j.state.sized || size == 0 || size == j.info.Limit:
	case !j.info.Managed:
		j.keeper.opts.Logger.Warn("the size that is set has no effect", "error", errUnmanaged(j.info.Name))
	case time.Since(j.state.sizeTried) < fullInterval:
		return j.state.sizeErr
	default:
		j.state.sizeTried, j.state.sizeErr = time.Now(), j.resize(ctx, size)
		if j.state.sizeErr != nil {
			return j.state.sizeErr
		}
	}
	j.state.sized = true
	return nil
}

func (j *job) resize(ctx context.Context, size int64) error {
	old := j.info.Limit
	if size == old {
		return nil
	}
	if old == 0 || size < old {
		if err := j.makeFit(ctx, size); err != nil {
			return err
		}
	}
	if err := j.ctl.Resize(ctx, j.info.Name, size); err != nil {
		return err
	}
	j.keeper.opts.Logger.Info("a stream was resized", "stream", j.info.Name, "from", old, "to", size)
	return j.refresh(ctx)
}

// makeFit frees the stream until a lower limit is safe. The server would delete
// the oldest messages to get under it, so there must also be room for what
// arrives until the limit is set.
func (j *job) makeFit(ctx context.Context, size int64) (err error) {
	for busy := j.frees(); busy && j.info.Bytes > size/2; {
		last := j.info.Last
		if busy, err = j.free(ctx, size/2); err != nil {
			return err
		}
		busy = busy && j.info.Last == last // Senders could keep this going for ever.
	}
	margin := min(size/4, 2*j.info.MaxMessage)
	if before := j.info.Bytes; before+margin <= size {
		backoff.Sleep(ctx, intakeSample)
		if err := j.refresh(ctx); err != nil {
			return err
		}
		margin += 10 * max(j.info.Bytes-before, 0)
	}
	if j.info.Bytes+margin > size {
		return fmt.Errorf("%w: it holds %d bytes that cannot be freed yet, and needs %d more for what may arrive, which is over %d: let them be read, purge them, or choose a larger size",
			store.ErrConflict, j.info.Bytes, margin, size)
	}
	return nil
}
