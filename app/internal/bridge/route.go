package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
)

// connectTimeout bounds a try at connecting that no message waits for.
const connectTimeout = 30 * time.Second

// Route joins an inbox's route to a destination. Give its Deliver to HandleBatch, and
// run it beside the node.
type Route struct {
	name string
	log  *slog.Logger
	// unreached says why the destination has not been ready since the start.
	unreached atomic.Pointer[error]

	mu     sync.Mutex // mu keeps the calls of to apart, and guards what follows.
	to     Destination
	closed bool
}

// NewRoute takes to over, and connects to nothing yet.
func NewRoute(name string, to Destination, log *slog.Logger) *Route {
	return &Route{name: name, to: to, log: log}
}

// Deliver is the route's handler.
func (r *Route) Deliver(ctx context.Context, batch []inbox.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.connect(ctx); err != nil {
		return inbox.Unavailable(err)
	}
	return r.to.Deliver(ctx, batch)
}

// connect is called with mu held.
func (r *Route) connect(ctx context.Context) error {
	if r.closed {
		return errors.New("the destination is closed")
	}
	err := r.to.Connect(ctx)
	if err == nil && r.unreached.Swap(nil) != nil {
		r.log.Info("a destination is ready", "route", r.name)
	}
	return err
}

// Run tries the destination until it is ready for the first time, so that a wrong
// address or login shows before any message has come. It closes the destination when ctx ends.
func (r *Route) Run(ctx context.Context) error {
	for failures := 1; !r.probe(ctx) && ctx.Err() == nil; failures++ {
		backoff.Sleep(ctx, backoff.Delay(failures, 100*time.Millisecond, 30*time.Second))
	}
	<-ctx.Done()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if err := r.to.Close(); err != nil {
		r.log.Debug("a destination did not close cleanly", "route", r.name, "error", err)
	}
	return nil
}

func (r *Route) probe(ctx context.Context) (ready bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	timed, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	err := r.connect(timed)
	if err != nil && ctx.Err() == nil && r.unreached.Swap(&err) == nil {
		r.log.Warn("a destination is unavailable", "route", r.name, "error", err)
	}
	return err == nil
}

// Warnings says why the destination has not been ready since the start. A later
// outage shows as the route's stall, once a message waits.
func (r *Route) Warnings(context.Context) []string {
	if err := r.unreached.Load(); err != nil {
		return []string{fmt.Sprintf("The destination of route %s is unavailable: %v", r.name, *err)}
	}
	return nil
}
