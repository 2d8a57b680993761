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

const (
	// A message is worn once it has come back to its queue so often. Once is ordinary.
	wornReturns = 2
	// wornPosition describes the worn message that is to be stored next, if there is one.
	wornPosition = "worn"
	// flushPosition is never read.
	flushPosition = "flush"
)

// A reader stores what one consumer gets.
type reader struct {
	source      *Source
	feed        bridge.Feed
	consumer    *consumer
	recent      *recent
	reconnected bool
	// noted says that wornPosition may be set.
	noted bool
}

// store commits and acknowledges deliveries. It keeps trying, and keeps them, since a
// failed Read would give them back.
func (r *reader) store(ctx context.Context, deliveries []delivery) error {
	part := fmt.Sprintf("queue %q", r.source.queue)
	first := r.recent.deliveries
	for failures := 0; ; failures++ {
		err := r.resume(ctx, deliveries, first, failures > 0)
		if err == nil && failures > 0 {
			r.feed.Stall(part, nil)
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, store.ErrClosed) {
			return err
		}
		r.feed.Stall(part, err)
		if !backoff.Sleep(ctx, backoff.Delay(failures+1, 20*time.Millisecond, 10*time.Second)) {
			return ctx.Err()
		}
	}
}

// resume commits those of the deliveries that are not stored. first is how many came before them.
func (r *reader) resume(ctx context.Context, deliveries []delivery, first uint64, failed bool) error {
	if failed {
		stored, err := r.feed.Positions(ctx)
		if err != nil {
			return err
		}
		reloaded, err := loadRecent(stored)
		if err != nil {
			return err
		}
		r.recent = reloaded
	}
	if d := &deliveries[0]; d.returns >= wornReturns && r.consumer.prefetch == 1 && r.recent.deliveries == first {
		if err := r.note(ctx, d); err != nil {
			return err
		}
	}
	done := int(min(r.recent.deliveries-first, uint64(len(deliveries))))
	return r.commit(ctx, deliveries, done)
}

// commit stores the deliveries after the first done, and acknowledges each part when it is on disk.
func (r *reader) commit(ctx context.Context, deliveries []delivery, done int) error {
	rest := deliveries[done:]
	repeats, fresh := r.recent.repeats(rest)
	b := bridge.Batch{Records: make([]bridge.Record, len(rest)), Place: func(i int) string { return r.place(&rest[i]) }}
	for i := range rest {
		b.Records[i] = bridge.Record{Message: rest[i].message, Repeat: repeats[i]}
	}
	b.Positions = func(n int) bridge.Positions {
		changes := r.recent.changes(fresh[:n])
		if r.noted {
			changes[wornPosition] = nil
		}
		return changes
	}
	b.Stored = func(n int) { r.acknowledge(ctx, deliveries[:done+n]) }
	if len(rest) == 0 {
		// A failed commit may show what is not on disk, until another one writes something.
		b.Positions = func(int) bridge.Positions { return bridge.Positions{flushPosition: []byte(rand.Text())} }
	}
	if err := r.feed.Commit(ctx, b); err != nil {
		return err
	}
	r.recent.add(fresh)
	r.noted = false
	r.acknowledge(ctx, deliveries)
	return nil
}

// acknowledge may be given deliveries that it was given before.
func (r *reader) acknowledge(ctx context.Context, stored []delivery) {
	for len(stored) > 0 && stored[0].tag <= r.consumer.acknowledged {
		stored = stored[1:]
	}
	if len(stored) == 0 {
		return
	}
	// A message with no ID is stored again each time that it comes back. If a full outbox
	// outlasts the broker's patience again and again, that should not be a whole prefetch.
	last := &stored[len(stored)-1]
	if last.returns < wornReturns && (!r.reconnected || !last.redelivered || last.message.Event != "") {
		r.consumer.fitPrefetch(ctx, stored)
	}
	r.consumer.acknowledge(stored)
}

func (r *reader) place(d *delivery) string {
	if d.message.Event == "" {
		return fmt.Sprintf("queue %q, a message with no ID and the routing key %q", r.source.queue, d.routingKey)
	}
	return fmt.Sprintf("queue %q, message %q", r.source.queue, d.message.Event)
}

// note stores what decides whether the outbox takes d, unless d is a repeat.
func (r *reader) note(ctx context.Context, d *delivery) error {
	if _, repeat := r.recent.known[d.id]; repeat {
		return nil
	}
	var note record.Writer
	note.Text(d.message.Key)
	note.Text(d.routingKey)
	note.Uint(uint64(d.size))
	r.noted = true
	return r.feed.Commit(ctx, bridge.Batch{Positions: func(int) bridge.Positions { return bridge.Positions{wornPosition: note} }})
}

// awaitRoomFor waits and fails as a commit of the noted message would.
func (r *reader) awaitRoomFor(ctx context.Context, note []byte) error {
	fields := record.Read(note)
	key, routingKey, size := fields.Text(), fields.Text(), fields.Uint()
	if fields.Err() != nil {
		return damaged(wornPosition)
	}
	r.noted = true
	like := outbox.Message{Subject: r.source.subject.Fill(key, routingKey), Data: make([]byte, min(size, maxHeldBytes))}
	return r.feed.Commit(ctx, bridge.Batch{
		Records: []bridge.Record{{Message: like}}, Trial: true,
		Place: func(int) string { return fmt.Sprintf("queue %q, its next message", r.source.queue) },
	})
}
