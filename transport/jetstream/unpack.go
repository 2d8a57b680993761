package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/unpack"
)

// UnpackOptions set [Link.Unpack] up. The zero value suits nodes that send on
// up.<node>.> with the default [PackOptions].
type UnpackOptions struct {
	// Prefix comes before the node's name in subjects. It defaults to "up".
	Prefix string
	// Stream and Subject are those of the nodes' [PackOptions].
	Stream, Subject string
	// StreamSize limits the packs that wait, to 1 GiB by default. It and
	// Replicas apply to streams that have to be created.
	StreamSize int64
	Replicas   int
	// Admitter, if set, can make a node's packs wait while other nodes' go on.
	Admitter Admitter
}

// An Admitter decides when the messages of packs are stored.
type Admitter interface {
	// Admit returns how many of a node's next messages may be stored now. The
	// rest stay in their pack, and are offered again.
	Admit(node string, messages []transport.Message) int
	// Waits reports whether offering them again would be in vain. It is asked
	// several times a second while packs wait.
	Waits(node string) bool
}

// admitAll is the Admitter by default.
type admitAll struct{}

func (admitAll) Admit(_ string, messages []transport.Message) int { return len(messages) }

func (admitAll) Waits(string) bool { return false }

func (o *UnpackOptions) normalize() error {
	o.Prefix, o.StreamSize = cmp.Or(o.Prefix, wire.DefaultUp), cmp.Or(o.StreamSize, 1<<30)
	if o.Admitter == nil {
		o.Admitter = admitAll{}
	}
	if o.StreamSize < 0 || o.Replicas < 0 {
		return fmt.Errorf("StreamSize %d and Replicas %d cannot be negative", o.StreamSize, o.Replicas)
	}
	if err := subject.Check(o.Prefix); err != nil {
		return fmt.Errorf("the prefix %w", err)
	}
	return checkPackNames(pack.NewNames(o.Stream, o.Subject, "*"))
}

// UnpackStatus counts what [Link.Unpack] has done since the link was made.
type UnpackStatus struct {
	Packs    uint64 `json:"packs"`
	Messages uint64 `json:"messages"`
	// Returned counts packs that would have overtaken messages which are
	// missing. They were removed, and their nodes send the messages again.
	Returned uint64 `json:"returned"`
	SetAside uint64 `json:"set_aside"`
	// Aside lists the latest packs that were set aside, the oldest first.
	Aside []AsidePack `json:"aside,omitempty"`
	// Stalled says why packs are not being unpacked, if they are not.
	Stalled string `json:"stalled,omitempty"`
}

// AsidePack is a pack that could not be unpacked, and where it is kept.
type AsidePack struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
	Stream string `json:"stream"`
	Seq    uint64 `json:"seq"`
}

// Unpack stores the messages of nodes' packs in the stream of their subjects,
// as if the nodes had sent them plain. It creates the streams for packs if they
// are missing, and outlasts outages, which [Link.UnpackStatus] names. Several
// hubs may run it beside one cluster.
//
// It returns nil when ctx ends, and an error only for bad options or a link
// that is closed.
func (l *Link) Unpack(ctx context.Context, opts UnpackOptions) error {
	if err := opts.normalize(); err != nil {
		return invalid(err)
	}
	for failures := 1; ; failures++ {
		current, err := l.Session(ctx)
		if err == nil {
			u := unpack.Unpacker{
				Prefix: opts.Prefix, Names: pack.NewNames(opts.Stream, opts.Subject, "*"), StreamSize: opts.StreamSize, Replicas: opts.Replicas,
				Session: current.(*session).forUnpacking(), Count: l.unpacked.add, Stalled: l.unpacked.setStalled,
				Admit: opts.Admitter.Admit, Waits: opts.Admitter.Waits,
			}
			began := time.Now()
			err = u.Run(ctx)
			if time.Since(began) >= steady {
				failures = 1
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, transport.ErrClosed):
			return err
		}
		l.unpacked.setStalled(err)
		backoff.Sleep(ctx, backoff.Delay(failures, firstRedial, unpack.ScanInterval))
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

// unpackStats keeps a link's [UnpackStatus].
type unpackStats struct {
	logger *slog.Logger
	mu     sync.Mutex
	status UnpackStatus
}

// setStalled says why packs wait, or with nil that they do not.
func (t *unpackStats) setStalled(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.status.Stalled = ""
		return
	}
	if t.status.Stalled == "" {
		t.logger.Warn("unpacking is held up, and keeps trying", "error", err)
	}
	t.status.Stalled = err.Error()
}

func (t *unpackStats) add(more unpack.Counts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.status
	s.Packs += more.Packs
	s.Messages += more.Messages
	s.Returned += more.Returned
	s.SetAside += uint64(len(more.Aside))
	for _, a := range more.Aside {
		s.Aside = append(s.Aside, AsidePack(a))
		t.logger.Error("a pack was set aside", "node", a.Node, "reason", a.Reason, "stream", a.Stream, "seq", a.Seq)
	}
	s.Aside = s.Aside[max(0, len(s.Aside)-unpack.MaxAside):]
}
