package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
)

// connectTimeout bounds a try at connecting that no message waits for.
const connectTimeout = 30 * time.Second

var errSlowConnect = errors.New("connecting to the destination took all of the route's timeout")

// Route joins an inbox's route to a destination. Give its Deliver to HandleBatch, and
// run it beside the node.
type Route struct {
	name string
	log  *slog.Logger
	// unreached says why the destination has not been ready since the start.
	unreached atomic.Pointer[error]

	turn   chan struct{} // turn keeps the calls of to apart, and guards what follows.
	to     Destination
	closed bool
}

// NewRoute takes to over, and connects to nothing yet.
func NewRoute(name string, to Destination, log *slog.Logger) *Route {
	return &Route{name: name, to: to, log: log, turn: make(chan struct{}, 1)}
}

// Deliver is the route's handler.
func (r *Route) Deliver(ctx context.Context, batch []inbox.Message) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return inbox.Unavailable(errSlowConnect)
	}
	if err := r.connect(ctx); err != nil {
		return inbox.Unavailable(err)
	}
	if ctx.Err() != nil {
		return inbox.Unavailable(errSlowConnect)
	}
	return r.to.Deliver(ctx, batch)
}

// connect is called with the turn held.
func (r *Route) connect(ctx context.Context) error {
	if r.closed {
		return errors.New("the destination is closed")
	}
	err := protect("the destination", func() error { return r.to.Connect(ctx) })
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
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	r.closed = true
	if err := r.to.Close(); err != nil {
		r.log.Debug("a destination did not close cleanly", "route", r.name, "error", err)
	}
	return nil
}

func (r *Route) probe(ctx context.Context) (ready bool) {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	timed, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	err := r.connect(timed)
	if err == nil || ctx.Err() != nil {
		return err == nil
	}
	before := r.unreached.Swap(&err)
	if before == nil || withoutNumbers((*before).Error()) != withoutNumbers(err.Error()) {
		logTrouble(r.log.With("route", r.name, "error", err), "a destination is unavailable", err)
	}
	return false
}

// Warnings says why the destination has not been ready since the start. A later
// outage shows as the route's stall, once a message waits.
func (r *Route) Warnings(context.Context) []string {
	if err := r.unreached.Load(); err != nil {
		return []string{fmt.Sprintf("The destination of route %s is unavailable: %v", r.name, *err)}
	}
	return nil
}
