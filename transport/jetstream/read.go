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
	if first, err = r.locate(ctx); err != nil {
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

// locate decides where reading starts, and returns the first batch.
func (r *readCall) locate(ctx context.Context) (first transport.Batch, err error) {
	after, state := r.query.After, &r.stream.State
	oldest := max(state.FirstSeq, 1) - 1
	at := transport.Position{Stream: r.stream.Config.Name, Created: r.stream.Created}
	fresh := after.Stream == "" && after.Seq == 0
	switch {
	case !fresh && (after.Stream != at.Stream || !r.stream.CreatedAt(after.Created)):
		at.Seq, first.Reset = oldest, true
	case r.stream.Config.Retention == jsapi.AsWorkQueue:
		// All that it holds is unread, wherever that lies.
		at.Seq, first.Reset = oldest, state.LastSeq < after.Seq
	case fresh:
		at.Seq, err = r.pickStart(ctx, oldest)
	default:
		at.Created = after.Created
		at.Seq, err = r.resume(ctx, oldest)
		first.Reset = at.Seq < after.Seq
		// The scanned sequences count if they still seem to be those of the same messages.
		if !first.Reset && after.Scanned <= state.LastSeq && (state.FirstSeq > after.Scanned || !state.FirstTime.After(after.ScannedAt)) {
			at.Scanned, at.ScannedAt = after.Scanned, after.ScannedAt
		}
	}
	if seen := max(at.Seq, at.Scanned); seen < oldest && r.stream.Config.Retention == jsapi.ByLimits {
		first.Removed = oldest - seen
	}
	at.Seq = max(at.Seq, oldest)
	if at.Scanned <= at.Seq {
		at.Scanned = 0
	}
	if at.Seq == after.Seq && !first.Reset {
		at.Time = after.Time
	} else if at.Seq == state.LastSeq && at.Seq > 0 {
		at.Time = state.LastTime
	}
	first.Position = at
	return first, err
}

// pickStart returns the sequence after which a new reader starts.
func (r *readCall) pickStart(ctx context.Context, oldest uint64) (uint64, error) {
	q, last := &r.query, r.stream.State.LastSeq
	switch {
	case q.StartSeq > 0:
		// A position past the end would later look like a rollback.
		return min(q.StartSeq-1, last), nil
	case !q.StartTime.IsZero():
		seq, err := r.seqBefore(ctx, q.StartTime)
		return max(min(seq, last), oldest), err
	case q.StartNew:
		return last, nil
	case q.StartLast > 0:
		return r.seqBeforeLast(ctx, oldest, uint64(q.StartLast))
	}
	return oldest, nil
}

// resume returns the sequence of Query.After, or an earlier one if the stream
// was rolled back. Sequences are used again after that, but timestamps are not.
func (r *readCall) resume(ctx context.Context, oldest uint64) (uint64, error) {
	after, state := r.query.After, &r.stream.State
	shrunk := state.LastSeq < after.Seq
	switch {
	case after.Seq <= oldest, state.LastSeq == after.Seq && state.LastTime.Equal(after.Time):
		return after.Seq, nil
	case after.Time.IsZero() && !shrunk:
		return after.Seq, nil
	case after.Time.IsZero(), shrunk && !r.stream.Now.IsZero() && r.stream.Now.Before(after.Time):
		return oldest, nil
	}
	if !shrunk {
		cfg := r.consumers.ephemeral(after.Seq - 1)
		cfg.HeadersOnly = true
		there, err := r.consumers.fetch(ctx, cfg, 0)
		switch {
		case err != nil || there.msg.Seq == after.Seq && there.msg.Time.Equal(after.Time):
			return after.Seq, err
		case there.msg.Seq == after.Seq && there.msg.Time.Before(after.Time):
			// The broker's clock went back too, so no time says where the rollback began.
			return oldest, nil
		}
	}
	seq, err := r.seqBefore(ctx, after.Time.Add(time.Nanosecond))
	return max(min(seq, after.Seq, state.LastSeq), oldest), err
}

// try creates a consumer only to see where it starts. Unlike a get, that is
// allowed to anyone who may read.
func (r *readCall) try(ctx context.Context, cfg consumerConfig) (consumerInfo, error) {
	defer r.consumers.discard(cfg)
	return r.consumers.replace(ctx, cfg)
}

// seqBefore returns a sequence after which come just those matching messages
// that were stored at or after t.
func (r *readCall) seqBefore(ctx context.Context, t time.Time) (uint64, error) {
	cfg := r.consumers.ephemeral(0)
	cfg.Deliver, cfg.StartSeq, cfg.StartTime = "by_start_time", 0, t
	info, err := r.try(ctx, cfg)
	return info.Delivered.StreamSeq, err
}

// seqBeforeLast searches for a sequence after which n messages match.
func (r *readCall) seqBeforeLast(ctx context.Context, oldest, n uint64) (uint64, error) {
	last := r.stream.State.LastSeq
	// More than n follow low, unless it is the oldest. Fewer follow high.
	low, high := oldest, last
	guess := last - min(n, last-oldest)
	for tries := 0; ; tries++ {
		info, err := r.try(ctx, r.consumers.ephemeral(guess))
		switch {
		case err != nil || info.Pending == n:
			return guess, err
		case info.Pending > n:
			low = guess
		default:
			high = guess
		}
		if high-low <= 1 {
			return low, nil
		}
		guess = low + (high-low)/2
		if tries == 0 && low == oldest {
			guess = oldest // often there are no more than n in all
		}
	}
}
