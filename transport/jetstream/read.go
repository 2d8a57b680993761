package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// readCall is one call of Read. It makes batches of what its puller gets.
type readCall struct {
	query     transport.Query
	stream    *jsapi.StreamInfo // as it was when the call began
	conn      *conn.Conn
	streams   *jsapi.Streams
	consumers *consumers
	cursor    *cursor
	puller    *puller
}

func (r *readCall) run(ctx context.Context, accept func(transport.Batch) error) error {
	defer r.puller.stop()
	batch, err := r.open(ctx)
	for err == nil {
		if len(batch.Messages) > 0 {
			r.conn.Moved.Store(true)
		}
		if err := accept(batch); err != nil {
			return err
		}
		if err = r.puller.acknowledge(ctx); err == nil {
			batch, err = r.next(ctx)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.streams.Forget(r.stream.Config.Name)
	return fmt.Errorf("read %q from stream %s: %w", r.query.Filter, r.stream.Config.Name, err)
}

// open creates the consumer, and returns the first batch, which is empty.
func (r *readCall) open(ctx context.Context) (first transport.Batch, err error) {
	retention := r.stream.Config.Retention
	consumes := retention != jsapi.ByLimits && r.query.Name != ""
	switch {
	case retention == jsapi.AsWorkQueue && !consumes:
		return first, errors.New("it is a work queue, which cannot be looked at without taking its messages")
	case consumes && r.consumers.granted != "":
		return first, fmt.Errorf("its retention is %q, which needs a durable consumer and cannot share granted names", retention)
	}
	start := locator{query: r.query, stream: r.stream, consumers: r.consumers}
	if first, err = start.locate(ctx); err != nil {
		return first, err
	}
	r.cursor.position = first.Position
	cfg := r.consumers.ephemeral(first.Position.Seq)
	if consumes {
		cfg = r.consumers.durable(durableName(r.query))
		r.consumers.api.Router.WatchDenial(conn.AckSubjects, "acknowledge messages, so the stream keeps them")
	}
	var standIn consumerConfig
	if consumes && retention == jsapi.ByInterest {
		cfg.Deliver, cfg.StartSeq = "by_start_sequence", first.Position.Seq+1
		r.warnOfExpiry()
		// The stream would drop the backlog while the consumer is replaced.
		standIn = r.consumers.durable(cfg.Name + "-hold")
		if _, err := r.consumers.create(ctx, standIn); err != nil {
			return first, err
		}
	}
	if err := r.puller.start(ctx, cfg); err != nil {
		return first, err
	}
	if standIn.Name != "" {
		if err := r.consumers.remove(ctx, standIn.Name); err != nil {
			return first, err
		}
	}
	// The consumer may have been made on a successor of the stream that was
	// looked at, and would then skip its first messages.
	began := time.Now()
	now, err := r.streams.Fetch(ctx, r.stream.Config.Name)
	if err != nil {
		return first, err
	}
	if !now.CreatedAt(r.stream.Created) || now.State.LastSeq < r.stream.State.LastSeq {
		return first, errors.New("the stream was replaced just now")
	}
	r.puller.calibrate(time.Since(began))
	if r.cursor.pending == 0 {
		r.cursor.noteScanned(r.stream.State.LastSeq)
	}
	first.Position, first.Now = r.cursor.position, r.cursor.clock.now()
	return first, nil
}

// warnOfExpiry names a limit that no reader can keep to: a stream with interest
// retention keeps nothing for a consumer that has expired.
func (r *readCall) warnOfExpiry() {
	if limit := r.stream.Config.ConsumerLimits.Inactive; limit > 0 {
		r.conn.Shared.WarnOnce("expiry in "+r.stream.Config.Name, "a reader that is away for longer than the stream's inactive_threshold misses messages: lift that limit, or use limits retention",
			"stream", r.stream.Config.Name, "inactive_threshold", limit)
	}
}

// next returns a batch, which is empty if the consumer only got past other subjects.
func (r *readCall) next(ctx context.Context) (transport.Batch, error) {
	messages, err := r.puller.next(ctx, r.query.AllowOmitted)
	if err != nil {
		return transport.Batch{}, err
	}
	var info *jsapi.StreamInfo
	if r.cursor.needsInfo(messages) {
		if info, err = r.streams.Fetch(ctx, r.stream.Config.Name); err != nil {
			return transport.Batch{}, err
		}
	}
	batch := r.cursor.endBatch(messages, info)
	// The next batch is on its way while this one is stored.
	return batch, r.puller.keepPulling(ctx)
}
