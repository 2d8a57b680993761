package inbox

import (
	"maps"
	"slices"
	"time"

	"github.com/edgepost/edgepost/transport"
)

// passingTime is how long a reader may pass over messages before it stores that.
const passingTime = 100 * time.Millisecond

// passing is what a reader has passed over since its last commit. A flood that is
// held back thus goes by without a wait for the store's lock at each batch, and
// the reader stays at the stream's end, where the next alarm is.
type passing struct {
	// senders were held back at that commit.
	senders []string
	// holds is as if those began now.
	holds map[string]*hold
}

// add takes a long batch that follows pos and has only what is certain to be
// passed over. It reports false for any other.
func (p *passing) add(r *route, b transport.Batch, items []*item, pos transport.Position) bool {
	needsLook := func(it *item) bool {
		return !slices.Contains(p.senders, it.msg.Sender) || it.urgent() || !canHold(r, it)
	}
	if !b.Kept || b.Reset || b.Removed > 0 || uint64(len(items)) < r.longBacklog() || slices.ContainsFunc(items, needsLook) {
		return false
	}
	if p.holds == nil {
		p.holds = map[string]*hold{}
	}
	for _, it := range items {
		h := p.holds[it.msg.Sender]
		if h == nil {
			h = &hold{sender: it.msg.Sender}
			h.stopBefore(pos, it, 0)
			p.holds[h.sender] = h
		}
		h.passed.note(it, it.streamSeq)
		pos = it.position(b.Position)
	}
	return true
}

// addTo adds what was passed over to the stored holds. One that the backfill has
// ended meanwhile begins again.
func (p *passing) addTo(hs *holds) {
	for _, sender := range slices.Sorted(maps.Keys(p.holds)) {
		hs.extend(*p.holds[sender])
	}
}
