// Package exchange keeps the replicas at two ends of a link up to date, by signals that may
// be lost or come twice. Both ends run the same [Peer]. It knows no store.
//
// A peer has at most one question open: a hello, until it knows how far the other end's
// replica has got, and then a batch that follows that position. Each answer tells the
// position. A question that is not answered is repeated without its batch, so a lost batch
// is sent again and a slow one is not. With no question open, a peer is silent and has no
// timer.
package exchange

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/wake"
)

const (
	// firstRetry and lastRetry bound the waits for an answer, and those after a failure.
	firstRetry = 2 * time.Second
	lastRetry  = 5 * time.Minute
	// lastHello replaces lastRetry for a hello, which an earlier release never answers.
	lastHello = time.Hour
	// silentAfter is how long an end that is there may take to answer.
	silentAfter = 30 * time.Second

	// A peer numbers its questions from a random start under firstSerials, so a number that is
	// up to overtakenBy below the latest is an old question, and not a new peer's.
	firstSerials = 1 << 41
	overtakenBy  = 256
)

// End is this end's two halves.
type End interface {
	// Position returns that of the replica.
	Position(ctx context.Context) (delta.Position, error)
	// Apply hands the replica a batch, and returns its position afterwards.
	Apply(ctx context.Context, b delta.Batch) (delta.Position, error)
	// Next returns the batch that follows the other replica's position, or nil if there is
	// none. It fails with a [TooLarge] if the values would not fit that replica's quota.
	Next(ctx context.Context, from delta.Position, quota int64, size *Sizer) (*delta.Batch, error)
}

// TooLarge says that no batch is worth sending until the values or the quota change.
type TooLarge string

func (e TooLarge) Error() string { return string(e) }

// State is what a peer knows of the two directions.
type State struct {
	// Known means that Position is that of the other end's replica, as it last told.
	Known    bool
	Position delta.Position
	// Sending and Receiving say why values do not get there, or do not get here.
	Sending, Receiving string
	// Silent means that the other end is there, and does not answer.
	Silent bool
}

// Options set a peer up.
type Options struct {
	End End
	// Quota is that of this end's replica.
	Quota int64
	Pace  Pace
	// Send signals a frame to the other end.
	Send func(ctx context.Context, signal []byte) error
	// Observe is told each new state.
	Observe func(State)
}

// Peer talks with the other end for one session of the link.
type Peer struct {
	opts    Options
	signals chan []byte
	changed chan struct{}
	present chan struct{}
	reset   chan struct{}

	// The rest belongs to Run.
	sender     sender
	question   question
	serial     uint64
	heard      uint64 // the number of the other end's latest question
	refusal    string // why this end did not take that question's batch
	trouble    string // why that question had none
	unreadable string // why this end's position is not known
	silent     bool
}

// question is a frame that awaits its answer. It is zero if none does.
type question struct {
	serial   uint64
	tries    int
	repeatAt time.Time
	// nudged is when the other end first showed that it is there.
	nudged time.Time
}

// NewPeer returns a peer that says hello once it runs.
func NewPeer(opts Options) *Peer {
	return &Peer{
		opts: opts, sender: sender{end: opts.End, pace: opts.Pace}, serial: rand.Uint64N(firstSerials),
		signals: make(chan []byte, 4), changed: make(chan struct{}, 1), present: make(chan struct{}, 1), reset: make(chan struct{}, 1),
	}
}

// Hear takes a signal from the other end. It does not block: an end that waits for its
// answers never has so many on their way that one is dropped.
func (p *Peer) Hear(signal []byte) {
	if !delta.IsFrame(signal) {
		wake.Up(p.present)
		return
	}
	select {
	case p.signals <- signal:
	default:
	}
}

// Changed says that this end's original may have something new for the other end.
func (p *Peer) Changed() { wake.Up(p.changed) }

// Greet has the peer say hello again, since this end's replica has gone back.
func (p *Peer) Greet() { wake.Up(p.reset) }

// Run talks until ctx ends.
func (p *Peer) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var told State
	for {
		var reply delta.Frame
		select {
		case signal := <-p.signals:
			reply = p.hear(ctx, signal)
		case <-p.changed:
			p.sender.changed()
		case <-p.present:
			p.nudge()
		case <-p.reset:
			p.startOver()
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		p.speak(ctx, reply)
		if now := p.state(); now != told && ctx.Err() == nil {
			told = now
			p.opts.Observe(now)
		}
		timer.Stop()
		switch {
		case p.question.serial != 0:
			timer.Reset(time.Until(p.question.repeatAt))
		case p.sender.pending:
			timer.Reset(time.Until(p.sender.notBefore))
		}
	}
}

func (p *Peer) state() State {
	s := &p.sender
	return State{s.known, s.position, cmp.Or(s.trouble, s.refusal), cmp.Or(p.unreadable, p.trouble, p.refusal), p.silent}
}

// hear deals with a frame, and returns the answer that it is owed, if any.
func (p *Peer) hear(ctx context.Context, signal []byte) (reply delta.Frame) {
	f, ok := delta.DecodeFrame(signal)
	if !ok || f.Ask != 0 && f.Ask < p.heard && p.heard-f.Ask <= overtakenBy {
		return reply
	}
	p.silent, p.question.nudged = false, time.Time{}
	isNew := f.Ask != p.heard
	// No other frame tells the position. Otherwise a repeated answer would double each later
	// batch, and two nodes with one name would replace each other's reports without end.
	switch hello := f.Hello && isNew; {
	case f.Answer != 0 && f.Answer == p.question.serial, hello && p.sender.known:
		p.sender.answered(f)
		p.question = question{}
	case hello:
		// It is no answer to this end's own. The other end may still count on an earlier peer,
		// or have that one's batch yet to hear.
		p.question.repeatAt = time.Time{}
	}
	if f.Ask == 0 {
		return reply
	}
	// Only a new question changes the causes of a stall, since its sender sees to the next.
	if isNew {
		p.heard, p.trouble, p.refusal = f.Ask, f.Trouble, ""
	}
	var err error
	if isNew && f.Batch != nil {
		if reply.Position, err = p.opts.End.Apply(ctx, *f.Batch); err == nil {
			reply.Answer = f.Ask
			return reply
		}
		p.refusal = err.Error()
	}
	if reply.Position, ok = p.position(ctx); ok {
		reply.Answer = f.Ask
	}
	return reply
}

// startOver makes the next question a hello.
func (p *Peer) startOver() { p.sender.known, p.question = false, question{} }

// position may fail without harm, since a hello then follows, and is tried until it is told.
func (p *Peer) position(ctx context.Context) (_ delta.Position, ok bool) {
	position, err := p.opts.End.Position(ctx)
	p.unreadable = ""
	if err != nil {
		p.unreadable = err.Error()
	}
	return position, err == nil
}

// nudge repeats an open question at once, since the other end has shown that it is there.
func (p *Peer) nudge() {
	q := &p.question
	switch {
	case q.serial == 0:
		return
	case q.nudged.IsZero():
		q.nudged = time.Now()
	case time.Since(q.nudged) >= silentAfter:
		p.silent = true
	}
	q.repeatAt = time.Time{}
}

// speak adds to f the question that is due, and sends it unless it says nothing.
func (p *Peer) speak(ctx context.Context, f delta.Frame) {
	if p.unreadable != "" && p.sender.known {
		p.startOver()
	}
	q := &p.question
	if q.serial == 0 {
		news := !p.sender.known
		if p.sender.known {
			f.Batch, news = p.sender.next(ctx)
		}
		if news {
			p.serial++
			*q = question{serial: p.serial}
		}
	}
	if q.serial != 0 && !time.Now().Before(q.repeatAt) {
		f.Ask, f.Hello = q.serial, !p.sender.known
		limit := lastRetry
		if f.Hello {
			limit, p.silent = lastHello, p.silent || q.tries >= 3
		}
		// Each wait is four times the last.
		q.tries, q.repeatAt = q.tries+1, time.Now().Add(backoff.Delay(2*q.tries+2, firstRetry, limit))
	}
	ok := f.Ask != 0 || f.Answer != 0
	if f.Hello && f.Answer == 0 {
		f.Position, ok = p.position(ctx)
	}
	if !ok {
		return
	}
	f.Quota, f.Refusal, f.Trouble = p.opts.Quota, p.refusal, p.sender.trouble
	if err := p.opts.Send(ctx, f.Encode()); err != nil && f.Batch != nil {
		p.sender.failed(err)
		*q = question{}
	}
}
