package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/edgepost/edgepost/transport"
)

// take returns an anchor that the stream holds only if it holds all that it
// acknowledged since the last checkpoint.
func (d *lossDetector) take(ctx context.Context, stream string, acks *acks) (anchor, error) {
	s := acks.streams[stream]
	// The furthest proof becomes the anchor. It is read first, so that a loss
	// while the others are read takes the anchor too.
	for i := range s.proofs {
		if s.proofs[i].beyond(&s.proofs[0]) {
			s.proofs[0], s.proofs[i] = s.proofs[i], s.proofs[0]
		}
	}
	point := s.point
	for i := range s.proofs {
		read, err := d.readBack(ctx, stream, &s.proofs[i], s.last)
		if err != nil {
			return anchor{}, err
		}
		point = cmp.Or(point, &read)
	}
	return d.anchorAt(*point, s, acks.last), nil
}

// anchorAt returns the anchor at point for what a stream acknowledged until at.
func (d *lossDetector) anchorAt(point transport.Anchor, s *streamAcks, at time.Duration) anchor {
	a := anchor{point: point, covers: s.covers, at: at, synced: s.stream.Synced}
	d.land(&a)
	if a.point.Denied && !d.saidDenied {
		d.saidDenied = true
		d.cfg.Logger.Warn("the relay may not read the stream, so it goes by the stream's info and can miss a rollback", "stream", s.stream.Name)
	}
	// Repeats can lie before the previous anchor, and the list must not go back.
	if before, ok := d.anchors[s.stream.Name].newest(); ok && !a.point.Waiting && before.point.Seq > a.point.Seq {
		a.point = before.point
	}
	return a
}

// unchecked returns the anchors with those added whose points are known. It
// asks the broker nothing, and confirms nothing.
func (d *lossDetector) unchecked(acks *acks) map[string]anchorList {
	lists := maps.Clone(d.anchors)
	for stream, s := range acks.streams {
		lists[stream] = lists[stream].with(d.anchorAt(*s.point, s, acks.last))
	}
	return lists
}

// findPoints sets the points of acks from a session that has broken, and
// reports whether each stream has one.
func (d *lossDetector) findPoints(ctx context.Context, acks *acks) bool {
	for stream, s := range acks.streams {
		point, ok := s.asAnchor()
		if !ok && len(s.proofs) == 1 {
			var err error
			point, err = d.session.Anchor(ctx, stream, 0)
			ok = err == nil && point.Waiting
		}
		if !ok {
			return false
		}
		s.point = &point
	}
	return true
}

// readBack returns the point in the stream that p names, or fails if the stream
// may have lost what p stands for.
func (d *lossDetector) readBack(ctx context.Context, stream string, p *proof, lastAck time.Duration) (transport.Anchor, error) {
	a, err := d.session.Anchor(ctx, stream, p.seq)
	switch {
	case err != nil:
		return a, err
	case p.sendFailed() && !a.Waiting && d.clock.now()-lastAck >= restartTime:
		return a, errors.New("it fell silent in the middle of a batch, and may have lost what it acknowledged")
	case p.sendFailed() && !a.Waiting:
		return a, nil // No broker restarts so quickly, so the stream's end vouches for the batch.
	case a.Time.IsZero():
		return a, d.checkUnread(ctx, stream, p, a)
	}
	return a, p.checkRead(a)
}

// checkUnread tells whether a message that could not be read was consumed, or lost.
func (d *lossDetector) checkUnread(ctx context.Context, stream string, p *proof, a transport.Anchor) error {
	switch holds, err := d.session.Holds(ctx, a); {
	case err != nil, holds && (a.Denied || a.Waiting):
		return err
	case a.Waiting:
		return errors.New("packed messages did not reach it")
	case !holds:
		return fmt.Errorf("it no longer reaches sequence %d, which it acknowledged", p.seq)
	}
	// The stream may reach that far only since others have published after the read.
	again, err := d.session.Anchor(ctx, stream, p.seq)
	if err != nil || again.Time.IsZero() {
		return err
	}
	return p.checkRead(again)
}

// checkRead fails if another message has the place of the one that p names.
func (p *proof) checkRead(a transport.Anchor) error {
	if a.Seq == p.seq && !p.has(a.ID) {
		return fmt.Errorf("sequence %d holds message %q, not the one that it acknowledged", a.Seq, a.ID)
	}
	return nil
}

// land gives a waiting anchor its point in the stream, once the link has seen
// its pack unpacked. The sync wait starts only then.
func (d *lossDetector) land(a *anchor) {
	if lander, ok := d.session.(transport.Lander); ok && a.point.Waiting {
		a.point = lander.Landed(a.point)
		if !a.point.Waiting {
			a.at = d.clock.now()
		}
	}
}
