package unpack

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// jobPacks limits the packs that one job deals with.
const jobPacks = 64

// reasonHeader says why a pack was set aside.
const reasonHeader = "Edgepost-Reason"

var errOtherHub = errors.New("another hub is unpacking")

// Counts says what a job has done.
type Counts struct {
	Packs, Messages, Returned uint64
	Aside                     []Aside
}

// Aside is a pack that was set aside, and where it is kept.
type Aside struct {
	Node, Reason, Stream string
	Seq                  uint64
}

// job is one node's share of a batch: its oldest packs, as far as they belong to one run.
type job struct {
	session *Session
	target  *target
	names   pack.Names
	prefix  string // of the node's subjects

	progress pack.Progress
	revision uint64        // the sequence of the stored progress
	run      pack.Run      // the progress of the run that due belongs to
	due      []waitingPack // to unpack, in order
	spent    []uint64      // sequences of packs to remove
	more     bool          // the node may have packs beyond these

	done   int   // packs of due that are stored
	fault  error // why due[faulty] cannot be unpacked
	faulty int

	counts   Counts
	recorded bool // the progress is stored, so the counts hold
	err      error
}

type waitingPack struct {
	pack   pack.Pack
	stored jsapi.Message
}

// fetch reads the node's progress, and about share bytes of its packs.
func (j *job) fetch(ctx context.Context, share int) error {
	recorded, err := j.session.API.Get(ctx, j.names.DoneStream(), jsapi.GetRequest{LastOn: j.names.DoneSubject()})
	if err != nil {
		return err
	}
	j.revision = recorded.Seq
	j.progress, err = pack.DecodeProgress(recorded.Data, j.target.stream)
	if err != nil {
		return err
	}
	j.more = true
	for after := uint64(0); share > 0 && len(j.due)+len(j.spent) < jobPacks; {
		m, err := j.session.Get(ctx, j.names.Stream, jsapi.GetRequest{Seq: after + 1, NextOn: j.names.Subject()})
		if err != nil || m.Seq == 0 {
			j.more = false
			return err
		}
		p, fault := pack.Open(m.ID, m.Data)
		if m.Omitted != "" {
			fault = errors.New(m.Omitted)
		}
		after, share = m.Seq, share-max(len(m.Data), p.Size)
		switch n := len(j.due); {
		case n > 0 && (fault != nil || p.Point != pack.Point{Run: j.run.ID, N: j.due[n-1].pack.N + 1}):
			return nil
		case n > 0:
			j.due = append(j.due, waitingPack{p, m})
		case fault != nil:
			err = j.setAside(ctx, m, fault)
		default:
			err = j.admit(ctx, p, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// admit makes p due if the stream has all that comes before it. Otherwise p
// would overtake, so it is returned: removed, for the node to send again.
func (j *job) admit(ctx context.Context, p pack.Pack, m jsapi.Message) error {
	run, known := j.progress.Find(p.Run)
	if p.N <= run.Done {
		j.spent = append(j.spent, m.Seq)
		return nil
	}
	follows := !run.Broken && p.N == run.Done+1
	switch {
	case known || !follows:
	case p.After.N == 0:
		run.Anchor = p.Base
	default:
		before, _ := j.progress.Find(p.After.Run)
		follows, run.Anchor = before.Done >= p.After.N, before.Anchor
		if follows {
			j.progress.Put(before) // the node may still ask about it
		}
	}
	if follows {
		holds, err := j.target.holds(ctx, run.Anchor)
		if err != nil {
			return err
		}
		if holds {
			j.run, j.due = run, []waitingPack{{p, m}}
			return nil
		}
		run.Done = 0 // nobody knows how much of it is left
	}
	run.Broken = true
	j.progress.Put(run)
	j.spent = append(j.spent, m.Seq)
	j.counts.Returned++
	return nil
}

// anchor pins the node's last message, which is all that the node may read
// back. If that is gone already, the batch's end stands in for it.
func (j *job) anchor(ctx context.Context, end transport.Anchor) error {
	if j.counts.Messages == 0 {
		return nil
	}
	last, err := j.session.Get(ctx, j.target.stream, jsapi.GetRequest{LastOn: j.prefix + ".>", HeadersOnly: true})
	j.run.Anchor = transport.Anchor{Created: end.Created, Seq: end.Seq}
	if last.Seq > 0 {
		j.run.Anchor.Seq, j.run.Anchor.Time = last.Seq, last.Time
	}
	return err
}

// finish records what the job achieved, and removes the packs that it is
// through with.
func (j *job) finish(ctx context.Context) error {
	for _, p := range j.due[:j.done] {
		j.spent = append(j.spent, p.stored.Seq)
	}
	j.more = j.more || j.done < len(j.due)
	if j.fault != nil && j.faulty == j.done {
		if err := j.setAside(ctx, j.due[j.done].stored, j.fault); err != nil {
			return err
		}
		j.run.Broken = true
	}
	if j.counts.Messages == 0 && len(j.spent) == 0 {
		return nil
	}
	if j.counts.Messages > 0 || j.run.Broken {
		j.progress.Put(j.run)
	}
	// A hub that acted on old progress may have taken a removed pack for a
	// gap, so its verdicts count only if nobody has written since.
	expect := nats.Header{"Nats-Expected-Last-Subject-Sequence": {strconv.FormatUint(j.revision, 10)}}
	_, err := j.put(ctx, j.names.DoneStream(), &nats.Msg{Subject: j.names.DoneSubject(), Header: expect, Data: j.progress.Encode()})
	if c := jsapi.Code(err); c == jsapi.CodeWrongLast || c == jsapi.CodeWrongLastPending {
		return errOtherHub
	} else if err != nil {
		return err
	}
	j.recorded, j.counts.Packs = true, uint64(j.done)
	for _, seq := range j.spent {
		err := j.session.API.Call(ctx, "STREAM.MSG.DELETE."+j.names.Stream, map[string]any{"seq": seq, "no_erase": true}, nil)
		if err == nil {
			continue
		}
		// Another hub may have been quicker.
		if m, getErr := j.session.Get(ctx, j.names.Stream, jsapi.GetRequest{Seq: seq, HeadersOnly: true}); getErr != nil || m.Seq != 0 {
			return fmt.Errorf("remove pack %d from stream %s: %w", seq, j.names.Stream, err)
		}
	}
	return nil
}

// setAside copies a pack to where an operator finds it.
func (j *job) setAside(ctx context.Context, m jsapi.Message, fault error) error {
	aside := Aside{Node: j.names.Node, Reason: fault.Error(), Stream: j.names.AsideStream()}
	header := nats.Header{wire.ID: {j.names.Node + "." + pack.ID(m.Data)}, reasonHeader: {aside.Reason}}
	var err error
	aside.Seq, err = j.put(ctx, aside.Stream, &nats.Msg{Subject: j.names.AsideSubject(), Header: header, Data: m.Data})
	if errors.Is(err, nats.ErrMaxPayload) {
		aside.Seq, err = j.put(ctx, aside.Stream, &nats.Msg{Subject: j.names.AsideSubject(), Data: m.Data})
	}
	if err == nil {
		j.spent, j.counts.Aside = append(j.spent, m.Seq), append(j.counts.Aside, aside)
	}
	return err
}

// put stores one of the hub's own records, and returns its sequence.
func (j *job) put(ctx context.Context, stream string, m *nats.Msg) (uint64, error) {
	ack, err := j.session.API.Publish(ctx, m, nil)
	if err == nil {
		err = ack.Failure(stream)
	}
	if err != nil {
		return 0, fmt.Errorf("store %q in stream %s: %w", m.Subject, stream, err)
	}
	return ack.Seq, nil
}
