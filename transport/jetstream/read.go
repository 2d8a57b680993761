package jetstream

import (
	"context"
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// readCall is one call of Read. It finds where the query starts, and from there
// makes batches of what its puller gets.
type readCall struct {
	query     transport.Query
	stream    *jsapi.StreamInfo // as it was when the call began
	conn      *conn.Conn
	streams   *jsapi.Streams
	consumers *consumers
	cursor    *cursor
	puller    *puller
	kept      bool // as in [transport.Batch]
	// vouched is true once the consumer is known to be on the stream that was looked at.
	vouched bool
}

func (r *readCall) run(ctx context.Context, accept func(transport.Batch) error) error {
	defer func() {
		r.puller.stop()
		if ctx.Err() != nil {
			r.consumers.awaitDiscard()
		}
	}()
	batch, err := r.open(ctx)
	for err == nil {
		if len(batch.Messages) > 0 {
			r.conn.Moved.Store(true)
		}
		batch.Kept = r.kept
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
	if down := r.conn.Err(ctx); down != nil && !errors.Is(err, transport.ErrDown) {
		err = down // The last deliveries before a break may have gaps.
	}
	return fmt.Errorf("read %q from stream %s: %w", r.query.Filter, r.stream.Config.Name, err)
}

// open creates the consumer, and returns the first batch, which is empty.
func (r *readCall) open(ctx context.Context) (first transport.Batch, err error) {
	switch retention, consumes := r.stream.Config.Retention, r.consumes(); {
	case retention == jsapi.AsWorkQueue && !consumes:
		return first, errors.New("it is a work queue, which cannot be looked at without taking its messages")
	case consumes && r.consumers.granted != "":
		return first, fmt.Errorf("its retention is %q, which needs a durable consumer and cannot share granted names", retention)
	}
	if first, err = r.locate(ctx); err != nil {
		return first, err
	}
	r.cursor.position = first.Position
	if !r.vouched {
		if err := r.startAfter(ctx, first.Position.Seq); err != nil {
			return first, err
		}
	}
	// A consumer on a replica that lags does not count all that the leader has.
	if r.cursor.pending == 0 && r.stream.Config.Replicas <= 1 {
		r.cursor.noteScanned(r.stream.State.LastSeq)
	}
	first.Position, first.Now = r.cursor.position, r.cursor.clock.now()
	return first, nil
}

// consumes reports whether the stream keeps its messages until this reader has them.
func (r *readCall) consumes() bool {
	return r.stream.Config.Retention != jsapi.ByLimits && r.query.Name != ""
}

// startAfter starts the puller behind seq, or at all that a work queue holds.
func (r *readCall) startAfter(ctx context.Context, seq uint64) error {
	if !r.consumes() {
		return r.puller.start(ctx, r.consumers.ephemeral(seq))
	}
	r.consumers.api.Router.WatchDenial(conn.AckSubjects, "acknowledge messages, so the stream keeps them")
	cfg := r.consumers.durable(durableName(r.query))
	if r.stream.Config.Retention != jsapi.ByInterest {
		return r.puller.start(ctx, cfg)
	}
	cfg.Deliver, cfg.StartSeq = "by_start_sequence", seq+1
	r.warnOfExpiry()
	// The stream would drop the backlog while the consumer is replaced.
	standIn := r.consumers.durable(cfg.Name + "-hold")
	if _, err := r.consumers.create(ctx, standIn); err != nil {
		return err
	}
	if err := r.puller.start(ctx, cfg); err != nil {
		return err
	}
	return r.consumers.remove(ctx, standIn.Name)
}

// vouch fails if the consumer was made on a successor of the stream that was
// looked at, where it would skip the first messages. The first request for
// messages shares the round trip.
func (r *readCall) vouch(ctx context.Context) error {
	if r.vouched {
		return nil
	}
	if err := r.puller.keepPulling(ctx); err != nil {
		return err
	}
	now, err := r.streams.Fetch(ctx, r.stream.Config.Name)
	if err != nil {
		return err
	}
	if !now.CreatedAt(r.stream.Created) || now.State.LastSeq < r.stream.State.LastSeq {
		return errors.New("the stream was replaced just now")
	}
	r.vouched = true
	return nil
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
	if err := r.vouch(ctx); err != nil {
		return transport.Batch{}, err
	}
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
	_ = r.puller.keepPulling(ctx) // the next call fails the same way
	return batch, nil
}
