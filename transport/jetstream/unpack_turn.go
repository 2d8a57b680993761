package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// turnPacks limits the packs that one turn deals with.
const turnPacks = 64

// reasonHeader says why a pack was set aside.
const reasonHeader = "Edgepost-Reason"

var errOtherHub = errors.New("another hub is unpacking")

// turn is one node's share of a round: its oldest packs, as far as they belong
// to one run.
//
// It stores messages, then its progress, and then removes packs. Whoever takes
// over after any step starts at or before the first message that is missing,
// so a crash or a second hub can repeat messages and cannot reorder them.
type turn struct {
	round  *round
	place  pack.Names
	prefix string

	progress pack.Progress
	revision uint64 // the sequence of that
	run      pack.Run
	due      []waitingPack
	spent    []uint64 // sequences of packs to remove
	more     bool

	done   int    // packs of due that are stored
	stored uint64 // messages
	fault  error  // why due[faulty] cannot be unpacked
	faulty int

	found, counted UnpackStatus // before and after the progress is stored
	err            error
}

type waitingPack struct {
	pack.Pack
	storedMessage
}

// fetch reads the node's progress, and about share bytes of its packs.
func (t *turn) fetch(ctx context.Context, share int) error {
	s := t.round.s
	recorded, err := s.get(ctx, t.place.DoneStream(), getRequest{LastOn: t.place.DoneSubject()})
	if err != nil {
		return err
	}
	t.revision = recorded.Seq
	if t.progress, err = pack.DecodeProgress(recorded.Data, t.round.stream); err != nil {
		return err
	}
	t.more = true
	for after := uint64(0); share > 0 && len(t.due)+len(t.spent) < turnPacks; {
		m, err := s.getAny(ctx, t.place.Stream, getRequest{Seq: after + 1, NextOn: t.place.Subject()})
		if err != nil || m.Seq == 0 {
			t.more = false
			return err
		}
		p, fault := pack.Open(m.id, m.Data)
		if m.omitted != "" {
			fault = errors.New(m.omitted)
		}
		after, share = m.Seq, share-max(len(m.Data), p.Size)
		switch n := len(t.due); {
		case n > 0 && (fault != nil || p.Point != pack.Point{Run: t.run.ID, N: t.due[n-1].N + 1}):
			return nil
		case n > 0:
			t.due = append(t.due, waitingPack{p, m})
		case fault != nil:
			err = t.setAside(ctx, m, fault)
		default:
			err = t.admit(ctx, waitingPack{p, m})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// admit makes p due if the stream has all that comes before it.
func (t *turn) admit(ctx context.Context, p waitingPack) error {
	run, known := t.progress.Find(p.Run)
	if p.N <= run.Done {
		t.spent = append(t.spent, p.Seq)
		return nil
	}
	follows := !run.Broken && p.N == run.Done+1
	switch {
	case known || !follows:
	case p.After.N == 0:
		run.Anchor = p.Base
	default:
		before, _ := t.progress.Find(p.After.Run)
		if follows, run.Anchor = before.Done >= p.After.N, before.Anchor; follows {
			t.progress.Put(before) // the node may still ask about it
		}
	}
	if follows {
		holds, err := t.round.holds(ctx, run.Anchor)
		if err != nil {
			return err
		}
		if holds {
			t.run, t.due = run, []waitingPack{p}
			return nil
		}
		run.Done = 0 // nobody knows how much of it is left
	}
	run.Broken = true
	t.progress.Put(run)
	t.spent = append(t.spent, p.Seq)
	t.found.Returned++
	return nil
}

// anchor pins the node's last message, which is all that the node may read
// back. If that is gone already, the round's end stands in for it.
func (t *turn) anchor(ctx context.Context, end transport.Anchor) error {
	if t.stored == 0 {
		return nil
	}
	last, err := t.round.s.getAny(ctx, t.round.stream, getRequest{LastOn: t.prefix + ".>", headersOnly: true})
	t.run.Anchor = transport.Anchor{Created: end.Created, Seq: end.Seq}
	if last.Seq > 0 {
		t.run.Anchor.Seq, t.run.Anchor.Time = last.Seq, last.Time
	}
	return err
}

// finish records what the turn achieved, and removes the packs that it is
// through with.
func (t *turn) finish(ctx context.Context) error {
	s := t.round.s
	for _, p := range t.due[:t.done] {
		t.spent = append(t.spent, p.Seq)
	}
	t.more = t.more || t.done < len(t.due)
	if t.fault != nil && t.faulty == t.done {
		if err := t.setAside(ctx, t.due[t.done].storedMessage, t.fault); err != nil {
			return err
		}
		t.run.Broken = true
	}
	if t.stored == 0 && len(t.spent) == 0 {
		return nil
	}
	if t.stored > 0 || t.run.Broken {
		t.progress.Put(t.run)
	}
	// A hub that acted on old progress may have taken a removed pack for a
	// gap, so its verdicts count only if nobody has written since.
	expect := nats.Header{"Nats-Expected-Last-Subject-Sequence": {strconv.FormatUint(t.revision, 10)}}
	_, err := t.put(ctx, t.place.DoneStream(), &nats.Msg{Subject: t.place.DoneSubject(), Header: expect, Data: t.progress.Encode()})
	if c := code(err); c == codeWrongLast || c == codeWrongLastPending {
		return errOtherHub
	} else if err != nil {
		return err
	}
	t.counted = t.found
	t.counted.Packs, t.counted.Messages = uint64(t.done), t.stored
	for _, seq := range t.spent {
		err := s.api(ctx, "STREAM.MSG.DELETE."+t.place.Stream, map[string]any{"seq": seq, "no_erase": true}, nil)
		if err == nil {
			continue
		}
		// Another hub may have been quicker.
		if m, getErr := s.getAny(ctx, t.place.Stream, getRequest{Seq: seq, headersOnly: true}); getErr != nil || m.Seq != 0 {
			return fmt.Errorf("remove pack %d from stream %s: %w", seq, t.place.Stream, err)
		}
	}
	return nil
}

// setAside copies a pack to where an operator finds it.
func (t *turn) setAside(ctx context.Context, m storedMessage, fault error) error {
	aside := AsidePack{Node: t.place.Node, Reason: fault.Error(), Stream: t.place.AsideStream()}
	header := nats.Header{wire.ID: {t.place.Node + "." + pack.ID(m.Data)}, reasonHeader: {aside.Reason}}
	var err error
	aside.Seq, err = t.put(ctx, aside.Stream, &nats.Msg{Subject: t.place.AsideSubject(), Header: header, Data: m.Data})
	if errors.Is(err, nats.ErrMaxPayload) {
		aside.Seq, err = t.put(ctx, aside.Stream, &nats.Msg{Subject: t.place.AsideSubject(), Data: m.Data})
	}
	if err == nil {
		t.spent, t.found.Aside = append(t.spent, m.Seq), append(t.found.Aside, aside)
	}
	return err
}

// put stores one of the hub's own records, and returns its sequence.
func (t *turn) put(ctx context.Context, stream string, m *nats.Msg) (uint64, error) {
	ack, err := t.round.s.publish(ctx, m)
	if err == nil {
		err = ack.failure(stream)
	}
	if err != nil {
		return 0, fmt.Errorf("store %q in stream %s: %w", m.Subject, stream, err)
	}
	return ack.Seq, nil
}
