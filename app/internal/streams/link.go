package streams

import (
	"context"

	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/transport"
)

// RoutesLink returns the link for the node's inbox. On it, no sequence that was
// freed counts as removed.
func (k *Keeper) RoutesLink() transport.Link { return routesLink{k.opts.Link, k.cuts} }

type routesLink struct {
	link transport.Link
	cuts *cuts
}

func (l routesLink) State() transport.State { return l.link.State() }

func (l routesLink) Session(ctx context.Context) (transport.Session, error) {
	s, err := l.link.Session(ctx)
	if err != nil {
		return nil, err
	}
	return routesSession{s, l.cuts}, nil
}

type routesSession struct {
	session transport.Session
	cuts    *cuts
}

func (s routesSession) Read(ctx context.Context, q transport.Query, accept func(transport.Batch) error) error {
	var before transport.Position
	return s.session.Read(ctx, q, func(b transport.Batch) error {
		if b.Removed > 0 {
			after := max(before.Seq, before.Scanned)
			if before.Stream == "" { // The first batch lies right behind what was removed.
				after = b.Position.Seq - b.Removed
			}
			b.Removed -= s.cuts.harmless(q.Name, b.Position, after, b.Removed)
		}
		before = b.Position
		if len(b.Messages) > 0 {
			defer wake.Up(s.cuts.read)
		}
		return accept(b)
	})
}

func (s routesSession) Done() <-chan struct{} { return s.session.Done() }

func (s routesSession) Stream(ctx context.Context, subject string) (transport.Stream, error) {
	return s.session.Stream(ctx, subject)
}

func (s routesSession) Send(ctx context.Context, stream string, src transport.Source) (uint64, error) {
	return s.session.Send(ctx, stream, src)
}

func (s routesSession) Anchor(ctx context.Context, stream string, seq uint64) (transport.Anchor, error) {
	return s.session.Anchor(ctx, stream, seq)
}

func (s routesSession) Holds(ctx context.Context, a transport.Anchor) (bool, error) {
	return s.session.Holds(ctx, a)
}
