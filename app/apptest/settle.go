package apptest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/outbox"
)

const patience, pollEvery = time.Minute, 2 * time.Millisecond

// Settle runs the node until it has nothing left to do. Each message is then
// done, skipped or dead, or waits for a missing version or a dead letter, and
// all that was enqueued is sent. In an outage only stored messages are waited
// for. After a minute it fails the test, and says what is left.
//
// It waits for retries, so give a route that fails a short Backoff. It counts
// each route's messages against the stream, so a route may not be StartNew, nor
// have a dead letter dropped.
func (r *Rig[Tx]) Settle() {
	r.t.Helper()
	r.start()
	r.await(r.unsettled)
}

// await calls ask until it names nothing that is left, and fails the test after a minute.
func (r *Rig[Tx]) await(ask func(context.Context) (left string, err error)) {
	r.t.Helper()
	ctx := r.t.Context()
	for deadline := time.Now().Add(patience); ; {
		left, err := ask(ctx)
		r.must(err)
		if left == "" {
			return
		}
		if time.Now().After(deadline) || !backoff.Sleep(ctx, pollEvery) {
			r.t.Fatalf("apptest: after %v, %s", patience, left)
		}
	}
}

// unsettled looks at the outboxes before and after the routes, since a handler
// may enqueue, and a route may take what is sent.
func (r *Rig[Tx]) unsettled(ctx context.Context) (string, error) {
	online := r.broker.server.Load() != nil
	before, left, err := r.outboxes(ctx)
	if err != nil || online && left != "" {
		return left, err
	}
	if err := r.readStream(ctx); err != nil {
		return "", err
	}
	s, err := r.Node.Status(ctx)
	if err != nil {
		return "", err
	}
	for name, route := range s.Inbox {
		var due uint64
		for _, m := range r.stream {
			if online && subject.Match(route.Subject, m.Subject) {
				due++
			}
		}
		over := route.Done + route.Duplicates + route.Dead + route.Evicted + route.Waiting
		if over < due || route.Pending > route.Waiting || route.Processing > 0 {
			return fmt.Sprintf("route %s has finished with %d of the stream's %d messages: %+v", name, over, due, route), nil
		}
	}
	after, _, err := r.outboxes(ctx)
	if after != before {
		return "messages are still being enqueued", err
	}
	return "", err
}

// tally changes whenever an outbox takes or sends a message.
type tally struct{ pending, sent uint64 }

func (r *Rig[Tx]) outboxes(ctx context.Context) (t tally, left string, err error) {
	for _, status := range []func(context.Context) (outbox.Status, error){r.sender.Outbox().Status, r.Node.Outbox().Status} {
		s, failure := status(ctx)
		t.pending, t.sent, err = t.pending+s.Pending, t.sent+s.Sent, errors.Join(err, failure)
		if s.Pending > 0 {
			left = fmt.Sprintf("%d messages are not sent: %s", s.Pending, s.Stalled)
		}
	}
	return t, left, err
}

// readStream does nothing in an outage.
func (r *Rig[Tx]) readStream(ctx context.Context) error {
	more, err := r.broker.messagesAfter(ctx, uint64(len(r.stream)))
	r.stream = append(r.stream, more...)
	return err
}
