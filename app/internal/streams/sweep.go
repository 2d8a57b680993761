package streams

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/streamctl"
)

const (
	// sweepStep is how many messages one step looks at, so that cuts, other
	// streams and operators get their turn.
	sweepStep = 20_000
	// noticeLead lets a sender finish a check of its anchor that it began before
	// the stream announced holes.
	noticeLead = time.Second
	// noticeLinger is how long the announcement outlasts the last hole.
	noticeLinger = time.Minute
)

// sweep is a pass over a stream, which goes on where it last stopped. So the
// messages that a stuck reader holds are not looked at over and over.
type sweep struct {
	filter string // empty for the whole stream
	next   uint64 // the first sequence that it has not looked at
	// lastOf has, by node, a taken message that stays until a later one is seen.
	lastOf map[string]streamctl.Message
	// waits has, by reader, the first message that stayed for it.
	waits     map[string]uint64
	selection string // of the readers that it went by
}

// sweepOf returns the stream's sweep for a filter, once the readers are found.
func (j *job) sweepOf(filter string) *sweep {
	s := j.state.sweeps[filter]
	if s == nil {
		s = &sweep{filter: filter, lastOf: map[string]streamctl.Message{}, waits: map[string]uint64{}, selection: j.readers.selection()}
		j.state.sweeps[filter] = s
	}
	return s
}

// goBack returns to the first message that stayed, and may be taken by now.
func (s *sweep) goBack(rs *readers) {
	from := s.next
	if s.selection != rs.selection() {
		from = 0
	}
	next := map[string]uint64{}
	for _, r := range rs.list {
		next[r.key] = r.next
	}
	for key, seq := range s.waits {
		if at, reads := next[key]; !reads || at > seq {
			from = min(from, seq)
		}
	}
	for key, seq := range s.waits {
		if seq >= from {
			delete(s.waits, key)
		}
	}
	s.next, s.selection = from, rs.selection()
}

// sweepOn takes s a step further, and deletes up to about so many messages. It
// reports whether there was anything to look at.
func (j *job) sweepOn(ctx context.Context, s *sweep, most uint64) (moved bool, err error) {
	subjects := j.info.Subjects
	if s.filter != "" {
		subjects = []string{s.filter}
	}
	end := j.readers.horizon(subjects)
	if s.next >= end {
		s.goBack(&j.readers)
	}
	from := max(s.next, j.info.First)
	if from >= end {
		return false, nil
	}
	step := sweepResult{next: end}
	seen := 0
	err = j.ctl.Scan(ctx, j.info.Name, s.filter, from, func(m streamctl.Message) bool {
		if m.Seq >= end || seen == sweepStep || uint64(len(step.spent)) >= most {
			step.next = min(m.Seq, end)
			return false
		}
		seen++
		j.consider(s, m, &step)
		return true
	})
	if err == nil {
		err = j.makeHoles(ctx, step)
	}
	if err != nil {
		// A sweep that only ran out of time repeats this step, or a long one would never end.
		if ctx.Err() == nil {
			delete(j.state.sweeps, s.filter)
		}
		return false, err
	}
	s.next = step.next
	return len(step.spent) > 0 || step.next < end, nil
}

// sweepResult is what one step has found.
type sweepResult struct {
	spent []uint64 // the messages to delete
	// strangers is true if some of them are from a sender that is not enrolled.
	strangers bool
	next      uint64
}

// consider adds to step each taken message that m shows not to be its node's last.
func (j *job) consider(s *sweep, m streamctl.Message, step *sweepResult) {
	node := j.keeper.senderOf(m.Subject)
	spend := func(seq uint64) {
		// The stream's first message is left to a cut, which records that the front moves.
		if seq > j.info.First {
			step.spent = append(step.spent, seq)
			step.strangers = step.strangers || !j.keeper.isEnrolled(node)
		}
	}
	if earlier, found := s.lastOf[node]; found && earlier.Seq < m.Seq {
		delete(s.lastOf, node)
		// A reader may have been added or rewound since it was found.
		if s.isTaken(earlier, &j.readers) {
			spend(earlier.Seq)
		}
	}
	switch {
	case !s.isTaken(m, &j.readers):
	case s.lastOf[node].Seq > m.Seq: // The sweep has gone back.
		spend(m.Seq)
	default:
		s.lastOf[node] = m
	}
}

// isTaken also notes for which reader a message stays.
func (s *sweep) isTaken(m streamctl.Message, rs *readers) bool {
	taken, behind := rs.judge(m)
	if behind != nil {
		s.waits[behind.key] = min(cmp.Or(s.waits[behind.key], m.Seq), m.Seq)
	}
	return taken
}

func (j *job) makeHoles(ctx context.Context, step sweepResult) error {
	if len(step.spent) == 0 {
		return nil
	}
	if step.strangers {
		if err := j.announceHoles(ctx); err != nil {
			return err
		}
	}
	slices.Sort(step.spent) // The server then loads each of its blocks once.
	if err := j.ctl.Delete(ctx, j.info.Name, step.spent); err != nil {
		return err
	}
	return j.refresh(ctx)
}

// announceHoles is not called for enrolled nodes, which do not need it. Those of
// the first release would then miss the loss of all that they have in the stream.
func (j *job) announceHoles(ctx context.Context) error {
	j.state.holesAt = time.Now()
	if j.info.AnnouncesHoles {
		return nil
	}
	if err := j.ctl.AnnounceHoles(ctx, j.info.Name, true); err != nil {
		return err
	}
	backoff.Sleep(ctx, noticeLead)
	return j.refresh(ctx)
}

// withdrawNotice ends the announcement once the stream's front has passed all holes.
func (j *job) withdrawNotice(ctx context.Context) error {
	if j.info.Holes > 0 {
		j.state.holesAt = time.Now()
	}
	if !j.info.Managed || !j.info.AnnouncesHoles || time.Since(j.state.holesAt) < noticeLinger {
		return nil
	}
	j.state.holesAt = time.Now()
	return j.ctl.AnnounceHoles(ctx, j.info.Name, false)
}

// senderOf returns the node that a subject is from, or nothing if it names none.
func (k *Keeper) senderOf(subj string) string {
	rest, ok := strings.CutPrefix(subj, k.opts.Fleet.Up+".")
	if !ok {
		return ""
	}
	node, _, _ := strings.Cut(rest, ".")
	return node
}

func (k *Keeper) isEnrolled(node string) bool {
	return k.opts.Enrolled != nil && k.opts.Enrolled(node)
}
