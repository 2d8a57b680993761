package unpack

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/edgepost/edgepost/transport"
)

// A batch serves up to batchNodes, which share batchBytes. Each gets one pack
// at least, so a batch holds some 40 MB of packs at the very most.
const (
	batchNodes = 32
	batchBytes = 8 << 20
)

// batch runs the jobs of some nodes, and stores all their messages with one
// call of Send. It is that call's source, and unpacks one pack at a time.
type batch struct {
	target target
	jobs   []*job
	admit  func(node string, messages []transport.Message) int

	at, handed int           // the job in hand, and how many of its packs Send has
	inFlight   []pendingPack // handed to Send and not acknowledged
	moved      bool          // some message was stored
}

// pendingPack counts the messages of a pack that are not acknowledged.
type pendingPack struct {
	job  *job
	left int
	cut  bool // it has further messages, which were held back
}

// run returns an error that concerns all jobs, and leaves the others in the jobs.
func (b *batch) run(ctx context.Context, s *Session, filter string) error {
	info, err := s.Streams.Find(ctx, filter)
	if err != nil {
		return err
	}
	b.target.stream = info.Config.Name
	b.each(func(j *job) error { return j.fetch(ctx, batchBytes/len(b.jobs)) })

	seq, stopped := s.Send(ctx, b.target.stream, b)
	if stopped != nil && len(b.inFlight) == 0 {
		return stopped
	}
	var end transport.Anchor
	if b.moved {
		if end, err = s.Anchor(ctx, b.target.stream, seq); err != nil {
			return err
		}
		b.each(func(j *job) error { return j.anchor(ctx, end) })
		if err := b.target.recheck(ctx, end); err != nil {
			return err
		}
	}
	rejected := errors.Is(stopped, transport.ErrRejected)
	if rejected {
		j := b.inFlight[0].job
		j.fault, j.faulty = stopped, j.done
	}
	b.each(func(j *job) error { return j.finish(ctx) })
	if stopped != nil && !rejected {
		j := b.inFlight[0].job
		j.err = cmp.Or(j.err, stopped)
	}
	return nil
}

// each takes all jobs that have not failed a step further, at once.
func (b *batch) each(step func(*job) error) {
	var steps sync.WaitGroup
	for _, j := range b.jobs {
		if j.err == nil {
			steps.Go(func() { j.err = step(j) })
		}
	}
	steps.Wait()
}

// Next implements transport.Source.
func (b *batch) Next(int) []transport.Message {
	for ; b.at < len(b.jobs); b.at, b.handed = b.at+1, 0 {
		j := b.jobs[b.at]
		if j.err != nil || b.handed == len(j.due) {
			continue
		}
		messages, err := j.due[b.handed].pack.Messages(j.prefix)
		if err != nil {
			j.fault, j.faulty = err, b.handed
			continue
		}
		if b.handed == 0 {
			messages = messages[min(j.run.Part, uint64(len(messages)-1)):]
		}
		n := b.admit(j.names.Node, messages)
		if n == 0 {
			continue
		}
		cut := n < len(messages)
		b.inFlight = append(b.inFlight, pendingPack{j, n, cut})
		b.handed++
		if cut {
			b.at, b.handed = b.at+1, 0
		}
		return messages[:n]
	}
	return nil
}

// Acked implements transport.Source.
func (b *batch) Acked(n int) {
	for n > 0 {
		p := &b.inFlight[0]
		j, taken := p.job, min(n, p.left)
		n, p.left, b.moved = n-taken, p.left-taken, true
		j.counts.Messages += uint64(taken)
		j.run.Part += uint64(taken)
		if p.left == 0 && !p.cut {
			j.done, j.run.Done, j.run.Part = j.done+1, j.run.Done+1, 0
		}
		if p.left == 0 {
			b.inFlight = b.inFlight[1:]
		}
	}
}
