package exchange

import (
	"context"
	"errors"
	"time"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/backoff"
)

// heldCheck is how often a sender that is held asks whether it still is.
const heldCheck = 2 * time.Second

// Pace holds a sender to what its user allows the link. The zero value allows all.
type Pace struct {
	// Linger is the least time from the end of one transfer to the start of the next.
	Linger time.Duration
	// Rate is in bytes a second.
	Rate int64
	// Held, if set, reports whether nothing is to be sent for now.
	Held func(context.Context) bool
}

// sender decides when the other end gets which batch.
type sender struct {
	end  End
	pace Pace
	size Sizer

	// What the other end has told of its replica.
	known    bool
	position delta.Position
	quota    int64
	refusal  string

	pending   bool // the replica may lack something
	notBefore time.Time
	held      bool
	failures  int
	trouble   string       // why no batch can be sent
	untold    bool         // the other end may have another cause of a stall than holds now
	flying    *delta.Batch // the one that awaits its answer
	sentAt    time.Time
}

// changed cuts the wait after a failure short, since the change may be its cure.
func (s *sender) changed() {
	s.pending = true
	if soon := time.Now().Add(max(firstRetry, s.pace.Linger)); s.failures > 0 && soon.Before(s.notBefore) {
		s.notBefore = soon
	}
}

// answered takes a hello, or the answer to the open question.
func (s *sender) answered(f delta.Frame) {
	b, first := s.flying, !s.known
	s.known, s.position, s.quota, s.refusal, s.flying = true, f.Position, f.Quota, f.Refusal, nil
	// A hello cancels the open question, which may yet be lost or refused.
	s.untold = f.Hello && (s.untold || s.trouble != "" || b != nil)
	switch {
	case f.Hello || first:
		s.pending, s.failures, s.notBefore, s.size = true, 0, time.Time{}, Sizer{}
	case b == nil:
		s.pending = s.pending || s.trouble == ""
	case f.Position != b.To || f.Refusal != "": // It was lost or refused, or its commit is in doubt.
		s.retryLater()
	case b.Last():
		s.failures, s.size = 0, Sizer{}
		s.wait(s.pace.Linger, b)
	default:
		s.pending = true
		s.size.took(len(b.Entries), time.Since(s.sentAt))
		s.wait(0, b)
	}
}

// wait keeps the next batch from following b sooner than least, or than the rate allows.
func (s *sender) wait(least time.Duration, b *delta.Batch) {
	if s.pace.Rate > 0 {
		least = max(least, time.Duration(len(b.Entries))*time.Second/time.Duration(s.pace.Rate))
	}
	s.notBefore = s.sentAt.Add(least)
}

func (s *sender) retryLater() {
	s.pending, s.size = true, Sizer{}
	s.failures++
	s.notBefore = time.Now().Add(backoff.Delay(s.failures, firstRetry/4, lastRetry))
}

func (s *sender) failed(err error) {
	s.trouble, s.flying = err.Error(), nil
	s.retryLater()
}

// hold reports whether a batch must wait, and if so sets the time to ask again.
func (s *sender) hold(ctx context.Context) bool {
	s.held = s.pace.Held != nil && s.pace.Held(ctx)
	if s.held {
		s.notBefore = time.Now().Add(heldCheck)
	}
	return s.held
}

// next returns the batch that is due, if any. There is also news without one, if the
// trouble has changed, or if what was refused need no longer be sent.
func (s *sender) next(ctx context.Context) (_ *delta.Batch, news bool) {
	if !s.pending || time.Now().Before(s.notBefore) {
		return nil, false
	}
	// A sender with no batch is not held, and one that is held makes none again.
	if s.held && s.hold(ctx) {
		return nil, false
	}
	b, err := s.end.Next(ctx, s.position, s.quota, &s.size)
	if b != nil && s.hold(ctx) {
		return nil, false
	}
	before := s.trouble
	s.pending, s.trouble, s.flying, s.sentAt = false, "", b, time.Now()
	if tooLarge, ok := errors.AsType[TooLarge](err); ok {
		s.trouble = tooLarge.Error()
	} else if err != nil {
		s.failed(err)
	}
	s.untold = s.untold || s.trouble != before || s.refusal != ""
	return b, b != nil || s.untold
}
