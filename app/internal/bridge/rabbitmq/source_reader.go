package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// A message is worn once it has come back to its queue so often. That is well within
// RabbitMQ's default limit of 20, and more than ordinary restarts come to.
const wornReturns = 8

// The positions besides those of a [recent].
const (
	// nextPosition describes the message that is to be stored next, if that has come back to its queue before.
	nextPosition = "next"
	// prefetchPosition holds how many messages a stop may have given back.
	prefetchPosition = "prefetch"
)

// A reader stores what one consumer gets.
type reader struct {
	source   *Source
	feed     bridge.Feed
	consumer *consumer
	recent   *recent
	// formerPrefetch is that of the connection before, and reconnected says that this process had it.
	formerPrefetch int
	reconnected    bool
}

// store commits and acknowledges deliveries. It keeps trying, and keeps them, since a
// failed Read would give them back.
func (r *reader) store(ctx context.Context, deliveries []delivery) error {
	if r.consumer.prefetch == 1 {
		r.fitPrefetch(ctx, deliveries)
	}
	part := fmt.Sprintf("queue %q", r.source.queue)
	defer r.feed.Stall(part, nil)
	done, err := r.commit(ctx, deliveries)
	for failures := 1; err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrClosed); failures++ {
		r.feed.Stall(part, err)
		if !backoff.Sleep(ctx, backoff.Delay(failures, 20*time.Millisecond, 10*time.Second)) {
			return ctx.Err()
		}
		// A commit that has failed may have stored some all the same. Their IDs then make them repeats.
		deliveries, done = deliveries[done:], 0
		if _, err = r.load(ctx); err == nil {
			done, err = r.commit(ctx, deliveries)
		}
	}
	return err
}

// load reads the memory of IDs, and returns all positions.
func (r *reader) load(ctx context.Context) (bridge.Positions, error) {
	stored, err := r.feed.Positions(ctx)
	if err == nil {
		r.recent, err = loadRecent(stored)
	}
	return stored, err
}

// commit stores deliveries, and acknowledges each part when it is on disk. It returns how many that were.
func (r *reader) commit(ctx context.Context, deliveries []delivery) (done int, _ error) {
	if next := describeNext(deliveries); next != nil {
		err := r.feed.Commit(ctx, bridge.Batch{Positions: func(int) bridge.Positions { return bridge.Positions{nextPosition: next} }})
		if err != nil {
			return 0, err
		}
	}
	sieve := newSieve(r.recent, deliveries)
	err := r.feed.Commit(ctx, bridge.Batch{
		Records: sieve.records,
		Repeat:  sieve.repeat,
		Place:   func(i int) string { return r.place(&deliveries[i]) },
		Positions: func(n int) bridge.Positions {
			changes := r.recent.changes(sieve.ids(done, n))
			changes[nextPosition], changes[prefetchPosition] = describeNext(deliveries[n:]), number(uint64(r.consumer.prefetch))
			return changes
		},
		Stored: func(n int) {
			r.acknowledge(ctx, deliveries[done:n])
			r.recent.add(sieve.ids(done, n))
			done = n
		},
	})
	return done, err
}

func (r *reader) acknowledge(ctx context.Context, stored []delivery) {
	if len(stored) == 0 {
		return
	}
	if !stored[len(stored)-1].redelivered {
		r.fitPrefetch(ctx, stored)
	}
	r.consumer.acknowledge(stored)
}

// fitPrefetch asks for as many messages as suit those of the sample, which are not yet acknowledged.
func (r *reader) fitPrefetch(ctx context.Context, sample []delivery) {
	fitting := prefetchBytes / (sizeOf(sample) / len(sample))
	switch last := &sample[len(sample)-1]; {
	case last.returns >= wornReturns:
		return
	case last.redelivered && last.id == digest{} && r.reconnected:
		// It is stored again each time that it comes back. If a full outbox outlasts
		// the broker's patience over and over, that must not be a whole prefetch each time.
		return
	case last.redelivered:
		// A quorum queue puts what is given back behind what was given back earlier.
		// So the order survives another stop only if the source holds all of that.
		fitting = max(fitting, r.formerPrefetch)
	}
	r.consumer.setPrefetch(ctx, min(max(fitting, 2), maxPrefetch))
}

func (r *reader) place(d *delivery) string {
	if d.message.Event == "" {
		return fmt.Sprintf("queue %q, a message with no ID and the routing key %q", r.source.queue, d.routingKey)
	}
	return fmt.Sprintf("queue %q, message %q", r.source.queue, d.message.Event)
}

// describeNext returns the value of [nextPosition]: what decides whether the outbox takes the first of rest.
func describeNext(rest []delivery) []byte {
	if len(rest) == 0 || rest[0].returns == 0 {
		return nil
	}
	var w record.Writer
	w.Text(rest[0].message.Key)
	w.Text(rest[0].routingKey)
	w.Uint(uint64(rest[0].size))
	return w
}

// awaitRoomFor waits and fails as a commit of the described message would.
func (r *reader) awaitRoomFor(ctx context.Context, description []byte) error {
	fields := record.Read(description)
	key, routingKey, size := fields.Text(), fields.Text(), fields.Uint()
	if fields.Err() != nil {
		return damaged(nextPosition)
	}
	like := outbox.Message{Subject: r.source.subject.Fill(key, routingKey), Data: make([]byte, min(size, maxHeldBytes))}
	return r.feed.Commit(ctx, bridge.Batch{
		Records: []bridge.Record{{Message: like}}, Trial: true,
		Place: func(int) string { return fmt.Sprintf("queue %q, its next message", r.source.queue) },
	})
}
