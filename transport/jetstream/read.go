package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/transport"
)

// reading is one call of Read.
type reading struct {
	s       *session
	query   transport.Query
	stream  *streamInfo
	granted string // the consumer name that it must use, if any

	consumer consumerConfig
	created  time.Time // the consumer's
	maxBatch int       // of one request
	box      *mailbox
	pull     pull
	downward window
	clock    brokerClock

	position transport.Position
	last     delivery
	away     bool     // no request was open for a while, and nothing has come since
	jumps    []jump   // within the batch in hand
	acks     []string // the reply subjects of the batch in hand, if it is acked
}

// Read passes the messages that q selects to accept.
func (s *session) Read(ctx context.Context, q transport.Query, accept func(transport.Batch) error) error {
	s.readers.Add(1)
	defer s.readers.Add(-1)
	granted, err := s.link.names.borrow(q.Filter)
	if err != nil {
		return err
	}
	defer s.link.names.giveBack(granted)
	r := &reading{s: s, query: q, granted: granted}
	if r.stream, err = s.findAnew(ctx, q.Filter); err != nil {
		return err
	}
	defer func() {
		if r.box != nil {
			r.box.close()
			r.discard(r.consumer)
		}
	}()
	batch, err := r.open(ctx)
	for err == nil {
		if len(batch.Messages) > 0 {
			s.moved.Store(true)
		}
		if err := accept(batch); err != nil {
			return err
		}
		if err = r.acknowledge(ctx); err == nil {
			batch, err = r.next(ctx)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.forget(r.stream.Config.Name)
	return fmt.Errorf("read %q from stream %s: %w", q.Filter, r.stream.Config.Name, err)
}

// findAnew is find, with the stream's state as it is now.
func (s *session) findAnew(ctx context.Context, filter string) (*streamInfo, error) {
	began := time.Now()
	info, err := s.find(ctx, filter)
	if err != nil || info.fetched.After(began) {
		return info, err
	}
	if info, err = s.info(ctx, info.Config.Name); code(err) == codeNoStream {
		return s.find(ctx, filter)
	}
	return info, err
}

// open creates the consumer, and returns the first batch, which is empty.
func (r *reading) open(ctx context.Context) (first transport.Batch, err error) {
	retention := r.stream.Config.Retention
	consumes := retention != byLimits && r.query.Name != ""
	switch {
	case retention == asWorkQueue && !consumes:
		return first, errors.New("it is a work queue, which cannot be looked at without taking its messages")
	case consumes && r.granted != "":
		return first, fmt.Errorf("its retention is %q, which needs a durable consumer and cannot share granted names", retention)
	}
	if first, err = r.locate(ctx); err != nil {
		return first, err
	}
	r.position = first.Position
	r.consumer = r.passing(r.position.Seq)
	if consumes {
		r.consumer = r.durable(durableName(r.query))
		r.s.watchDenial(ackPrefix+">", "acknowledge messages, so the stream keeps them")
	}
	var standIn consumerConfig
	if consumes && retention == byInterest {
		r.consumer.Deliver, r.consumer.StartSeq = "by_start_sequence", r.position.Seq+1
		r.warnOfExpiry()
		// The stream would drop the backlog while the consumer is replaced.
		standIn = r.durable(r.consumer.Name + "-hold")
		if _, err := r.create(ctx, standIn); err != nil {
			return first, err
		}
	}
	if r.box, err = r.s.openMailbox(ctx); err != nil {
		return first, err
	}
	if err := r.start(ctx); err != nil {
		return first, err
	}
	if standIn.Name != "" {
		if err := r.remove(ctx, standIn.Name); err != nil {
			return first, err
		}
	}
	// The consumer may have been made on a successor of the stream that was
	// looked at, and would then skip its first messages.
	began := time.Now()
	now, err := r.s.info(ctx, r.position.Stream)
	if err != nil {
		return first, err
	}
	if !now.createdAt(r.stream.Created) || now.State.LastSeq < r.stream.State.LastSeq {
		return first, errors.New("the stream was replaced just now")
	}
	// That answer, of about a kilobyte, is the first measure of the link.
	// Counted as four in a row, it lets a fast link start with a full batch.
	r.downward.timed(time.Since(began))
	r.downward.carried(4<<10, 4*time.Since(began))
	r.pull.ended = time.Now()
	if r.last.pending == 0 {
		r.noteScanned(r.stream.State.LastSeq)
	}
	first.Position, first.Now = r.position, r.clock.now()
	return first, nil
}

// start creates the consumer that r describes.
func (r *reading) start(ctx context.Context) error {
	info, err := r.replace(ctx, r.consumer)
	if err != nil {
		return err
	}
	r.created, r.last.number, r.last.pending = info.Created, 0, info.Pending
	r.maxBatch = min(cmp.Or(info.Config.MaxBatch, maxPullMessages), maxPullMessages)
	r.clock.set(info.Created)
	return nil
}

// next waits for messages or for the consumer to get past those of others, and
// returns a batch.
func (r *reading) next(ctx context.Context) (transport.Batch, error) {
	opening := r.last.number == 0
	messages, err := r.gather(ctx)
	if errors.Is(err, errOversize) {
		messages, err = r.passOversize(ctx)
	} else if err == nil && opening && len(messages) > 0 && r.granted != "" {
		err = r.checkOwner(ctx)
	}
	if err != nil {
		return transport.Batch{}, err
	}
	batch := transport.Batch{Messages: messages}
	if len(r.jumps) > 0 || len(messages) > 0 && r.clock.isStale(r.last.Time) {
		info, err := r.s.info(ctx, r.position.Stream)
		if err != nil {
			return batch, err
		}
		r.clock.set(info.Now)
		for _, j := range r.jumps {
			batch.Removed += min(max(info.State.FirstSeq, j.from), j.to) - j.from
		}
		r.jumps = nil
	}
	if len(messages) > 0 {
		r.clock.notBefore(r.last.Time)
		r.position.Seq, r.position.Time, batch.Now = r.last.Seq, r.last.Time, r.clock.now()
	}
	batch.Position = r.position
	// The next batch is on its way while this one is stored.
	return batch, r.keepPulling(ctx)
}

// checkOwner makes sure that the first messages came from this reader's
// consumer, and not from one that a twin node put under the same name.
func (r *reading) checkOwner(ctx context.Context) error {
	info, err := r.create(ctx, r.consumer)
	if code(err) != 0 || err == nil && !info.Created.Equal(r.created) {
		return fmt.Errorf("someone else took consumer %s: do two nodes have one name?", r.consumer.Name)
	}
	return err
}

// acknowledge lets the stream remove the batch that was accepted. It does so
// also if ctx has just ended, though without waiting.
func (r *reading) acknowledge(ctx context.Context) error {
	acks := r.acks
	if r.acks = nil; len(acks) == 0 {
		return nil
	}
	done := make(chan error, 1)
	go func() {
		done <- r.s.write(r.s.ctx, func() error {
			for _, ack := range acks {
				if err := r.s.nc.PublishMsg(&nats.Msg{Subject: ack}); err != nil {
					return err
				}
			}
			return nil
		})
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
