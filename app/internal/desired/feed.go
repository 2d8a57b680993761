package desired

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// One transaction takes no more than this, since the application's writes wait for it.
const batchKeys, batchBytes = 500, 1 << 20

// feed keeps one route up with the values.
type feed[Tx any] struct {
	route  Route
	db     store.DB[Tx]
	inbox  *inbox.Inbox[Tx]
	values *shadow.Shadow[Tx]
	log    *slog.Logger
	hints  *hints
	// stalled says why the route has taken nothing for a while.
	stalled atomic.Pointer[error]

	// What follows belongs to run.
	given routeCopy
	sweep sweep
	// queue has the keys that are next to be compared.
	queue []string
	// lastID numbers the messages, which keeps a destination's record of them small.
	lastID ids.ID
	// failures counts those in a row. Warned is true from a warning until the route has caught up.
	failures int
	warned   bool
}

func (f *feed[Tx]) run(ctx context.Context) error {
	for {
		err := f.step(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, store.ErrClosed):
			return fmt.Errorf("give desired values to route %s: %w", f.route.Name, err)
		case err != nil:
			f.noteFailure(err)
			backoff.Sleep(ctx, intake.RetryDelay(f.failures))
			continue
		}
		f.failures = 0
		f.stalled.Store(nil)
		if f.caughtUp() {
			f.rest(ctx)
		}
	}
}

func (f *feed[Tx]) caughtUp() bool {
	return len(f.queue) == 0 && f.sweep.state == noSweep && !f.hints.pending()
}

// noteFailure lets a few pass, since a route that is working off a large set is full between any two commits.
func (f *feed[Tx]) noteFailure(err error) {
	f.failures++
	if f.failures < intake.WorthLogging {
		return
	}
	f.stalled.Store(&err)
	if !f.warned {
		f.warned = true
		f.log.Warn("desired values wait for a route", "error", err)
	}
}

func (f *feed[Tx]) rest(ctx context.Context) {
	if f.warned {
		f.warned = false
		f.log.Info("a route has taken the desired values that waited")
	}
	select {
	case <-f.hints.added:
	case <-ctx.Done():
	}
}

// step gives the route one batch. Hints and the sweep take turns, so that a small change
// does not wait for all of a large one.
func (f *feed[Tx]) step(ctx context.Context) error {
	if len(f.queue) == 0 {
		swept, err := f.sweepOn(ctx)
		if err != nil {
			return err
		}
		f.queue = append(f.hints.takeKeys(), swept...)
	}
	if len(f.queue) == 0 {
		return nil
	}
	var done int
	err := update(ctx, f.db, func(tx Tx, keys store.Keys) (changed bool, err error) {
		done, changed, err = f.give(ctx, tx, keys)
		return changed, err
	})
	if err == nil {
		f.queue = f.queue[done:]
	}
	return err
}

// give works through the first keys of the queue, and returns how many.
func (f *feed[Tx]) give(ctx context.Context, tx Tx, keys store.Keys) (done int, changed bool, err error) {
	limit := batchKeys
	if f.failures > 0 {
		limit = 1 // To find a route still full should cost next to nothing.
	}
	var batch []transport.Message
	var places []int // in the queue, for each message
	for size := 0; done < min(len(f.queue), limit) && size < batchBytes; done++ {
		key := f.queue[done]
		value, same, err := f.compare(tx, keys, key)
		switch {
		case err != nil:
			return 0, false, err
		case same:
		case takes(f.route.Filter, key):
			batch, places, size = append(batch, f.message(key, value, len(batch))), append(places, done), size+len(value)
		default: // An earlier filter took it.
			changed = true
			if err := f.given.set(keys, key, nil); err != nil {
				return 0, false, err
			}
		}
	}
	if len(batch) == 0 {
		return done, changed, nil
	}
	stored, err := f.put(ctx, tx, keys, batch)
	if stored < len(batch) {
		done = places[stored]
	}
	return done, true, err
}

// compare returns the value that the route should have for a key, which is nil for none.
func (f *feed[Tx]) compare(tx Tx, keys store.Keys, key string) (value []byte, same bool, err error) {
	if takes(f.route.Filter, key) {
		value, err = f.values.Desired(tx, key)
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, false, err
	}
	same, err = f.given.matches(keys, key, value)
	return value, same, err
}

// removal is the payload for a key that has lost its value. No value is null itself.
const removal = "null"

func (f *feed[Tx]) message(key string, value []byte, place int) transport.Message {
	if value == nil {
		value = []byte(removal)
	}
	id := ids.ID{Series: f.lastID.Series, N: f.lastID.N + uint64(place) + 1}
	headers := map[string]string{wire.ID: id.String(), wire.Key: key, "Content-Type": "application/json"}
	return transport.Message{Subject: subjectOf(key), Headers: headers, Data: value}
}

// put stores as many messages as the route has room for, and notes them in its copy.
func (f *feed[Tx]) put(ctx context.Context, tx Tx, keys store.Keys, batch []transport.Message) (int, error) {
	stored, err := f.inbox.Put(ctx, tx, f.route.Name, batch)
	if err != nil {
		return 0, err
	}
	f.lastID.N += uint64(stored) // A commit that fails may have happened, so these are used up.
	for _, m := range batch[:stored] {
		if string(m.Data) == removal {
			m.Data = nil
		}
		if err := f.given.set(keys, m.Headers[wire.Key], m.Data); err != nil {
			return 0, err
		}
	}
	return stored, nil
}
