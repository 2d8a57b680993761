package jetstream

import (
	"context"
	"time"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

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
		there, err := r.lookBack(ctx)
		switch {
		case err != nil || r.isLastRead(there):
			return after.Seq, err
		case there.Seq == after.Seq && there.Time.Before(after.Time):
			// The broker's clock went back too, so no time says where the rollback began.
			return oldest, nil
		}
	}
	seq, err := r.seqBefore(ctx, after.Time.Add(time.Nanosecond))
	return max(min(seq, after.Seq, state.LastSeq), oldest), err
}

// lookBack returns the first matching message from Query.After on, if there is
// one. If that is the message read last, it mostly leaves the puller started.
func (r *readCall) lookBack(ctx context.Context) (transport.Delivery, error) {
	seq := r.query.After.Seq
	if !r.consumes() {
		there, known, err := r.puller.reread(ctx, seq)
		if r.vouched = err == nil && r.isLastRead(there); !r.vouched {
			r.puller.stop()
		}
		if known || err != nil {
			return there, err
		}
	}
	cfg := r.consumers.ephemeral(seq - 1)
	cfg.HeadersOnly = true
	there, err := r.consumers.fetch(ctx, cfg, 0)
	return there.msg, err
}

func (r *readCall) isLastRead(m transport.Delivery) bool {
	return m.Seq == r.query.After.Seq && m.Time.Equal(r.query.After.Time)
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
