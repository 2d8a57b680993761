package inbox

import (
	"errors"

	"github.com/edgepost/edgepost/transport"
)

// streamItems makes items of the messages of a batch that lie above the floor.
func streamItems(r *route, b transport.Batch, prefix string) []*item {
	floor, items := *r.env.floor.Load(), make([]*item, 0, len(b.Messages))
	for _, d := range b.Messages {
		below := d.Seq <= floor.Seq && inFloorsStream(floor, b.Position) && (floor.Time.IsZero() || !d.Time.After(floor.Time))
		if !below {
			items = append(items, streamItem(r, d, prefix, b.Position.Stream))
		}
	}
	return items
}

// accept stores the items of a batch that follows pos, or passes over those of
// senders that are held back, until a limit stops it or the transaction has done
// enough. It returns how many it dealt with, and which limit that was.
func accept(in *intake, holds *holds, pos transport.Position, b transport.Batch, items []*item) (int, error) {
	t := in.t
	for n, it := range items {
		if n > 0 {
			pos = items[n-1].position(b.Position)
		}
		if it.stretch != nil {
			for _, h := range it.stretch {
				holds.extend(h)
			}
			continue
		}
		if b.Kept && holds.covers(it) {
			holds.passOver(it, pos, 0)
			continue
		}
		a := in.prepare(it)
		if b.Kept && (a.value != nil && crowdsOut(t, it) || in.overShare(a) != nil) && canHold(t.route, it) {
			holds.passOver(it, pos, roomFor(a.value))
			continue
		}
		if err := in.store(a, readerLimit(t, b)); errors.Is(err, errSpent) {
			return n, nil
		} else if err != nil {
			return n, err
		}
		holds.noteTaken(it)
	}
	return len(items), nil
}

// startOf returns a position that a read's first batch follows.
func startOf(b transport.Batch, items []*item) transport.Position {
	if len(items) == 0 {
		return b.Position
	}
	return transport.Position{Stream: b.Position.Stream, Created: b.Position.Created, Seq: items[0].streamSeq - 1}
}
