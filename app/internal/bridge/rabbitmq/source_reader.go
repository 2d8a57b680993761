package rabbitmq

import (
	"context"
	"crypto/rand"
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
	// flushPosition is never read.
	flushPosition = "flush"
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
	part, before := fmt.Sprintf("queue %q", r.source.queue), r.recent.deliveries
	err := r.commit(ctx, deliveries, 0)
	for failures := 1; err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrClosed); failures++ {
		r.feed.Stall(part, err)
		if !backoff.Sleep(ctx, backoff.Delay(failures, 20*time.Millisecond, 10*time.Second)) {
			return ctx.Err()
		}
		err = r.resume(ctx, deliveries, before)
	}
	r.feed.Stall(part, nil)
	return err
}

// resume goes on where a failed commit has got to. before counts the deliveries before these.
func (r *reader) resume(ctx context.Context, deliveries []delivery, before uint64) error {
	stored, err := r.feed.Positions(ctx)
	if err != nil {
		return err
	}
	reloaded, err := loadRecent(stored)
	if err != nil {
		return err
	}
	r.recent = reloaded
	if done := max(reloaded.deliveries, before) - before; done < uint64(len(deliveries)) {
		return r.commit(ctx, deliveries, int(done))
	}
	// A failed commit may show what is not on disk, until another one writes something.
	if err := r.put(ctx, flushPosition, []byte(rand.Text())); err != nil {
		return err
	}
	r.acknowledge(ctx, deliveries)
	return nil
}

func (r *reader) put(ctx context.Context, position string, value []byte) error {
	return r.feed.Commit(ctx, bridge.Batch{Positions: func(int) bridge.Positions { return bridge.Positions{position: value} }})
}

// commit stores the deliveries after the first done, and acknowledges each part when it is on disk.
func (r *reader) commit(ctx context.Context, deliveries []delivery, done int) error {
	rest := deliveries[done:]
	if next := describeNext(rest); next != nil {
		if err := r.put(ctx, nextPosition, next); err != nil {
			return err
		}
	}
	repeats, fresh := r.recent.repeats(rest)
	records := make([]bridge.Record, len(rest))
	for i := range rest {
		records[i] = bridge.Record{Message: rest[i].message, Repeat: repeats[i]}
	}
	err := r.feed.Commit(ctx, bridge.Batch{
		Records: records,
		Place:   func(i int) string { return r.place(&rest[i]) },
		Positions: func(n int) bridge.Positions {
			var prefetch record.Writer
			prefetch.Uint(uint64(r.consumer.prefetch))
			changes := r.recent.changes(fresh[:n])
			changes[nextPosition], changes[prefetchPosition] = describeNext(rest[n:]), prefetch
			return changes
		},
		Stored: func(n int) { r.acknowledge(ctx, deliveries[:done+n]) },
	})
	if err == nil {
		r.recent.add(fresh)
	}
	return err
}

// acknowledge may be given deliveries that it was given before.
func (r *reader) acknowledge(ctx context.Context, stored []delivery) {
	for len(stored) > 0 && stored[0].tag <= r.consumer.acknowledged {
		stored = stored[1:]
	}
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
	case last.redelivered && last.message.Event == "" && r.reconnected:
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
