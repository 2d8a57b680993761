package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/edgepost/edgepost/store"
)

// Roles hands out each role in a store to one caller at a time.
type Roles struct {
	// Claim, if set, keeps other processes out. It is called for the first
	// role, and its result once no role is held.
	Claim func() (release func(), err error)

	mu      sync.Mutex
	held    map[string]bool
	release func()
	closed  bool
}

// Lock implements [store.DB].
func (r *Roles) Lock(role string) (unlock func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return nil, ErrClosed
	case r.held[role]:
		return nil, fmt.Errorf("%w: this store already has a running %s", store.ErrLocked, role)
	case len(r.held) == 0:
		if r.Claim != nil {
			if r.release, err = r.Claim(); err != nil {
				return nil, err
			}
		}
		r.held = map[string]bool{}
	}
	r.held[role] = true
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.held, role)
		r.releaseIfIdle()
	}), nil
}

// Close gives up every role, for good.
func (r *Roles) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed, r.held = true, nil
	r.releaseIfIdle()
}

func (r *Roles) releaseIfIdle() {
	if len(r.held) == 0 && r.release != nil {
		r.release()
		r.release = nil
	}
}

// LockWait is long enough for a process that was just killed to let go.
const LockWait = 2 * time.Second

// LockSuffix ends the name of the file that [Claim] locks.
const LockSuffix = "-lock"

// Claim keeps other processes away from the store at path. It locks a file of
// its own, since closing any descriptor of a database drops SQLite's locks.
func Claim(path string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), LockWait)
	defer cancel()
	lock := flock.New(path+LockSuffix, flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("%w: another node is running on %s; stop it first", store.ErrLocked, path)
	} else if err != nil {
		return nil, WrapFull(err)
	}
	return func() { _ = lock.Close() }, nil
}
