package jetstream

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/transport"
)

const (
	// surveyInterval is how late a pack is found whose news was missed.
	surveyInterval = 5 * time.Second
	// restTime is how long a node is passed over after its turn failed.
	restTime = 500 * time.Millisecond
	// standBy is how long a hub leaves the work to another that is at it.
	standBy = 4 * time.Second
	// maxAside is how many of a node's packs are kept aside, and how many of
	// all the status lists.
	maxAside = 32
)

// Unpack stores the messages of nodes' packs in the stream of their subjects,
// as if the nodes had sent them plain. It creates the streams for packs if they
// are missing, and outlasts outages, which [Link.UnpackStatus] names. Several
// hubs may run it beside one cluster.
//
// It returns nil when ctx ends, and an error only for bad options or a link
// that is closed.
func (l *Link) Unpack(ctx context.Context, opts UnpackOptions) error {
	if err := opts.settle(); err != nil {
		return invalid(err)
	}
	for failures := 1; ; failures++ {
		current, err := l.Session(ctx)
		if err == nil {
			u := &unpacker{s: current.(*session), opts: opts, tally: &l.unpacked, line: newLine()}
			began := time.Now()
			if err = u.serve(ctx); time.Since(began) >= steady {
				failures = 1
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, transport.ErrClosed):
			return err
		}
		l.unpacked.hold(&l.opts, err)
		backoff.Sleep(ctx, backoff.Delay(failures, firstRedial, surveyInterval))
	}
}

// UnpackStatus does not block.
func (l *Link) UnpackStatus() UnpackStatus {
	l.unpacked.mu.Lock()
	defer l.unpacked.mu.Unlock()
	status := l.unpacked.status
	status.Aside = slices.Clone(status.Aside)
	return status
}

// tally keeps a link's [UnpackStatus].
type tally struct {
	mu     sync.Mutex
	status UnpackStatus
}

// hold says why packs wait, or with nil that they do not.
func (t *tally) hold(opts *Options, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.status.Stalled = ""
		return
	}
	if t.status.Stalled == "" {
		opts.Logger.Warn("unpacking is held up, and keeps trying", "error", err)
	}
	t.status.Stalled = err.Error()
}

func (t *tally) add(opts *Options, more UnpackStatus) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.status
	s.Packs += more.Packs
	s.Messages += more.Messages
	s.Returned += more.Returned
	s.SetAside += uint64(len(more.Aside))
	s.Aside = append(s.Aside, more.Aside...)
	s.Aside = s.Aside[max(0, len(s.Aside)-maxAside):]
	for _, a := range more.Aside {
		opts.Logger.Error("a pack was set aside", "node", a.Node, "reason", a.Reason, "stream", a.Stream, "seq", a.Seq)
	}
}

// unpacker is one session's part of Unpack. It uses no consumer: it asks for
// each node's packs in turn, so that no node's backlog stands before another's.
type unpacker struct {
	s     *session
	opts  UnpackOptions
	tally *tally
	line  *line
}

func (u *unpacker) serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	all := u.opts.place("*")
	err := u.s.Listen(ctx, []string{all.NewsSubject()}, func(m transport.Message) { u.line.join(nodeOf(m.Subject)) })
	if err == nil {
		err = u.survey(ctx)
	}
	if err == nil {
		err = u.answerCalls(ctx)
	}
	for surveyed, failures := time.Now(), 0; err == nil; {
		nodes, resting := u.line.take(roundNodes)
		pause, wake := time.Until(surveyed.Add(surveyInterval)), u.line.joined
		if len(nodes) > 0 {
			moved, trouble := u.round(ctx, nodes)
			failures, pause, wake = failures+1, 0, nil
			switch {
			case errors.Is(trouble, errOtherHub):
				pause, trouble = backoff.Delay(1, standBy, standBy), nil
			case trouble == nil || moved:
				failures = 0
			default:
				pause = backoff.Delay(failures, 5*time.Millisecond, restTime)
			}
			if trouble != nil && ctx.Err() == nil {
				u.tally.hold(u.s.opts, trouble)
			}
		} else if resting {
			pause = restTime / 4
		}
		if !u.line.troubled() {
			u.tally.hold(u.s.opts, nil)
		}
		select {
		case <-time.After(pause):
		case <-wake:
		case <-ctx.Done():
		case <-u.s.Done():
		}
		if err = u.s.ended(ctx); err == nil && time.Since(surveyed) >= surveyInterval {
			surveyed, err = time.Now(), u.survey(ctx)
		}
	}
	return err
}

func nodeOf(subj string) string { return subj[strings.LastIndexByte(subj, '.')+1:] }

// survey sees to the streams, and lines up each node that has packs waiting.
func (u *unpacker) survey(ctx context.Context) error {
	for _, cfg := range u.opts.streams() {
		u.s.forget(cfg.Name)
		if _, err := u.s.ensure(ctx, cfg, u.opts.resize); err != nil {
			return err
		}
	}
	packs, err := u.s.waitingPacks(ctx, u.opts.place("*"))
	if err != nil {
		return err
	}
	for subj := range packs.State.Subjects {
		u.line.join(nodeOf(subj))
	}
	return nil
}

// streams lists that of the packs last, so that it never exists alone.
func (o *UnpackOptions) streams() []StreamConfig {
	all, same := o.place("*"), o.place("{{wildcard(1)}}")
	return []StreamConfig{
		{Name: all.DoneStream(), Subjects: []string{all.DoneSubject()}, Replicas: o.Replicas, MaxMsgsPerSubject: 1, AllowDirect: true},
		{
			Name: all.AsideStream(), Subjects: []string{all.AsideSubject()}, Replicas: o.Replicas,
			MaxMsgsPerSubject: maxAside, MaxBytes: max(o.StreamSize/8, 4*maxPackBytes),
		},
		{
			Name: all.Stream, Subjects: []string{all.Subject()}, Replicas: o.Replicas,
			MaxBytes: o.StreamSize, MaxMsgSize: maxPackBytes, Discard: natsjs.DiscardNew,
			MaxMsgsPerSubject: packsPerNode(o.StreamSize), DiscardNewPerSubject: true,
			RePublish: &natsjs.RePublish{Source: all.Subject(), Destination: same.NewsSubject(), HeadersOnly: true},
		},
	}
}

// packsPerNode lets one node fill a quarter of a stream.
func packsPerNode(streamSize int64) int64 { return max(streamSize/4/maxPackBytes, 4) }

// resize fits one of the streams into an account, and leaves most of the room
// to the packs.
func (o *UnpackOptions) resize(cfg *StreamConfig, most int64) bool {
	const progressSize = 64 << 20 // for 200,000 nodes
	switch all := o.place("*"); cfg.Name {
	case all.DoneStream():
		cfg.MaxBytes = min(most, progressSize, max(most/8, maxPackBytes))
	case all.AsideStream():
		cfg.MaxBytes = min(most, max(most/8, 4*maxPackBytes))
	default:
		cfg.MaxBytes, cfg.MaxMsgsPerSubject = most, packsPerNode(most)
	}
	return true
}

// answerCalls tells nodes which format this hub reads, until ctx ends.
func (u *unpacker) answerCalls(ctx context.Context) error {
	calls := u.opts.place("*").CallSubject()
	u.s.watchDenial(calls, "tell nodes that it unpacks")
	return u.s.write(ctx, func() error {
		sub, err := u.s.nc.QueueSubscribe(calls, "hubs", func(m *nats.Msg) {
			_ = m.Respond([]byte{pack.Version}) // else the node asks again
		})
		if err == nil {
			context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() }) // fails only if there is nothing to undo
		}
		return err
	})
}
