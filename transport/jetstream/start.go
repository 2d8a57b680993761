package jetstream

import (
	"context"
	"time"

	"github.com/edgepost/edgepost/transport"
)

// locate decides where reading starts, and returns the first batch.
func (r *reading) locate(ctx context.Context) (first transport.Batch, err error) {
	after, state := r.query.After, &r.stream.State
	oldest := max(state.FirstSeq, 1) - 1
	at := transport.Position{Stream: r.stream.Config.Name, Created: r.stream.Created}
	fresh := after.Stream == "" && after.Seq == 0
	switch {
	case !fresh && (after.Stream != at.Stream || !r.stream.createdAt(after.Created)):
		at.Seq, first.Reset = oldest, true
	case r.stream.Config.Retention == asWorkQueue:
		// All that it holds is unread, wherever that lies.
		at.Seq, first.Reset = oldest, state.LastSeq < after.Seq
	case fresh:
		at.Seq, err = r.pickStart(ctx, oldest)
	default:
		at.Created = after.Created
		at.Seq, err = r.resume(ctx, oldest)
		first.Reset = at.Seq < after.Seq
		if !first.Reset && r.scanHolds() {
			at.Scanned, at.ScannedAt = after.Scanned, after.ScannedAt
		}
	}
	if seen := max(at.Seq, at.Scanned); seen < oldest && r.stream.Config.Retention == byLimits {
		first.Removed = oldest - seen
	}
	if at.Seq = max(at.Seq, oldest); at.Scanned <= at.Seq {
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
func (r *reading) pickStart(ctx context.Context, oldest uint64) (uint64, error) {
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
func (r *reading) resume(ctx context.Context, oldest uint64) (uint64, error) {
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
		there, err := r.peek(ctx, after.Seq)
		switch {
		case err != nil || there.Seq == after.Seq && there.Time.Equal(after.Time):
			return after.Seq, err
		case there.Seq == after.Seq && there.Time.Before(after.Time):
			// The broker's clock went back too, so time shows no way.
			return oldest, nil
		}
	}
	seq, err := r.seqBefore(ctx, after.Time.Add(time.Nanosecond))
	return max(min(seq, after.Seq, state.LastSeq), oldest), err
}

// try creates a consumer only to see where it starts. Unlike a get, that is
// allowed to anyone who may read.
func (r *reading) try(ctx context.Context, cfg consumerConfig) (consumerInfo, error) {
	defer r.discard(cfg)
	return r.replace(ctx, cfg)
}

// seqBefore returns a sequence after which come just those matching messages
// that were stored at or after t.
func (r *reading) seqBefore(ctx context.Context, t time.Time) (uint64, error) {
	cfg := r.passing(0)
	cfg.Deliver, cfg.StartSeq, cfg.StartTime = "by_start_time", 0, t
	info, err := r.try(ctx, cfg)
	return info.Delivered.StreamSeq, err
}

// seqBeforeLast searches for a sequence after which n messages match.
func (r *reading) seqBeforeLast(ctx context.Context, oldest, n uint64) (uint64, error) {
	last := r.stream.State.LastSeq
	// More than n follow low, unless it is the oldest. Fewer follow high.
	low, high := oldest, last
	guess := last - min(n, last-oldest)
	for tries := 0; ; tries++ {
		info, err := r.try(ctx, r.passing(guess))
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
		if guess = low + (high-low)/2; tries == 0 && low == oldest {
			guess = oldest // often there are no more than n in all
		}
	}
}

// peek returns the first matching message from seq on, without its data. Its
// sequence is zero if there is none.
func (r *reading) peek(ctx context.Context, seq uint64) (delivery, error) {
	cfg := r.passing(seq - 1)
	cfg.HeadersOnly = true
	return r.fetch(ctx, cfg, 0)
}

// fetch returns the first message of a consumer like cfg, or none. The size is
// that of a message which may take long to come through a leaf node, or zero.
func (r *reading) fetch(ctx context.Context, cfg consumerConfig, size int) (delivery, error) {
	defer r.discard(cfg)
	info, err := r.replace(ctx, cfg)
	if err != nil || info.Pending == 0 {
		return delivery{}, err
	}
	box, err := r.s.openMailbox(ctx)
	if err != nil {
		return delivery{}, err
	}
	defer box.close()
	var l letter
	for tries := 0; tries == 0 || err == nil && tooSoon(ctx, l, tries); tries++ {
		if _, err = r.ask(ctx, box, cfg.Name, pullRequest{Batch: 1, NoWait: true}); err == nil {
			l, err = r.await(ctx, box, 0, size)
		}
	}
	switch {
	case err != nil:
		return delivery{}, err
	case l.denied != "":
		return delivery{}, deniedError{l.denied}
	case l.status() == statusNotFound:
		return delivery{}, nil
	case l.status() != "":
		return delivery{}, pullFailure(l)
	}
	return parseDelivery(l.Msg)
}
