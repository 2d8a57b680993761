package jetstream

import (
	"context"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/subject"
)

const (
	// packUpkeep is the link's bytes that it takes to turn to packs and back:
	// to ask the hub, to describe the streams, and to see the pack unpacked.
	packUpkeep = 6 << 10
	// A compressed stream shrinks payloads about as well as a pack, which then
	// saves only a little on each message. So many messages pay for the upkeep.
	compressedBreakEven = 128
	// maxLookAhead bounds the messages that are taken just to choose, by their
	// packed size, since an urgent message would wait behind them.
	maxLookAhead = 3 << 10
	// maxPlainLookAhead bounds their memory, if they shrink to nearly nothing.
	maxPlainLookAhead = 256 << 10
	// smallPacksPerCheck is how many packs that do not pay are worth one check
	// of whether they are still needed.
	smallPacksPerCheck = 16
)

// chooses reports whether the call's messages go in packs: if that saves bytes,
// or if plain ones could overtake a pack.
func (p *packTracker) chooses(ctx context.Context, call *sendCall) bool {
	if p.opts.Prefix == "" || !subject.MatchAny(call.stream.Config.Subjects, p.opts.Prefix+".>") || p.losses.tooMany() {
		return false
	}
	// While the hub refuses this node, a retry costs one plain message and not a
	// window of packs, and the hub can tell which messages are urgent.
	if !call.sender.hold.isOn() && call.paysForPack() {
		return true
	}
	name := call.stream.Config.Name
	state := p.states.get(name)
	if state.last.N == 0 || state.landed {
		return false
	}
	state.small++
	p.states.set(name, state)
	if state.small%smallPacksPerCheck != 0 {
		return true
	}
	// A brisk trickle has a new pack out whenever the caller checks its anchors,
	// so it would never get back to plain. Those checks also find any failure.
	_, landed, _ := p.followPack(ctx, state.anchor(name))
	return !landed
}

// paysForPack looks ahead in the source until it knows whether a pack saves
// more than its upkeep. What goes on past the look-ahead counts as a backlog.
func (c *sendCall) paysForPack() bool {
	compressed := c.sender.conn.Compressed()
	for c.has(2); ; {
		var plain int
		for i := range c.queue {
			plain += c.queue[i].size()
		}
		switch {
		case compressed && len(c.queue) >= compressedBreakEven:
			return true
		case c.drained && (compressed || plain < packUpkeep):
			return false
		}
		packed := plain
		if plain >= maxLookAhead/2 {
			packed = packedSize(c.queue)
		}
		switch {
		case !compressed && plain-packed >= packUpkeep:
			return true
		case c.drained:
			return false
		case packed >= maxLookAhead || plain >= maxPlainLookAhead:
			if c.take(1) {
				return true
			}
		default:
			c.take(min(plain, plain*(maxLookAhead-packed)/packed+1))
		}
	}
}

// packedSize returns the bytes of a pack of the messages.
func packedSize(messages []outgoing) int {
	b := builders.Get().(*pack.Builder)
	defer builders.Put(b)
	for i := range messages {
		b.Add(messages[i].msg)
	}
	size := b.Size()
	data, err := b.Finish(pack.Head{})
	if err != nil {
		return size
	}
	return len(data)
}
