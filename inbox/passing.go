package inbox

import (
	"slices"
	"sync"
	"time"

	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/transport"
)

// passingTime is how long a reader may only pass over messages before it stores that.
const passingTime = 100 * time.Millisecond

// passing gathers the batches of a flood that is held back, while the last ones
// are being stored. The reader thus need not wait for the store's lock at each
// batch, and stays at the stream's end, where the next alarm is.
type passing struct {
	mu sync.Mutex
	// senders were passed over in the last commit, and held back before it. One
	// whose hold has ended is left out, or its messages would keep beginning one.
	senders []string
	// items lead up to end. Each stretch that is passed over is one of them, and
	// others counts the rest, whose payloads take so many bytes.
	items         []*item
	end           transport.Position
	others, bytes int
	// stored is closed when all that was gathered is stored. It is nil if that is so.
	stored chan struct{}
	// news gets a signal when there is more to store than what was passed over.
	news chan struct{}
}

// add takes a batch that follows pos, provided that some of it is to be passed
// over. With first, the caller must see to it that next is called.
func (p *passing) add(r *route, b transport.Batch, items []*item, pos transport.Position) (taken, first bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.senders) == 0 || !b.Kept || b.Reset || b.Removed > 0 || p.others >= maxSteps || p.bytes >= bulkBytes/4 {
		return false, false
	}
	passes := func(it *item) bool {
		return slices.Contains(p.senders, it.msg.Sender) && !it.urgent() && canHold(r, it)
	}
	if !slices.ContainsFunc(items, passes) {
		return false, false
	}
	folded := fold(items, passes, pos, b.Position)
	for _, it := range folded {
		if it.stretch == nil {
			p.others, p.bytes = p.others+1, p.bytes+len(it.msg.Data)
			wake.Up(p.news)
		}
	}
	p.items, p.end, first = append(p.items, folded...), b.Position, p.stored == nil
	if first {
		p.stored = make(chan struct{})
	}
	return true, first
}

// fold replaces each stretch of items that pass by one item, which has the place
// of the stretch's last, and a hold for each of its senders. The items follow pos.
func fold(items []*item, passes func(*item) bool, pos, in transport.Position) (folded []*item) {
	var open *item
	for n, it := range items {
		if !passes(it) {
			folded, open = append(folded, it), nil
			continue
		}
		if open == nil {
			open = &item{}
			folded = append(folded, open)
		}
		i := slices.IndexFunc(open.stretch, func(h hold) bool { return h.sender == it.msg.Sender })
		if i < 0 {
			if n > 0 {
				pos = items[n-1].position(in)
			}
			i, open.stretch = len(open.stretch), append(open.stretch, hold{sender: it.msg.Sender})
			open.stretch[i].stopBefore(pos, it, 0)
		}
		open.stretch[i].passed.note(it, it.streamSeq)
		open.streamSeq, open.msg.Time = it.streamSeq, it.msg.Time
	}
	return folded
}

// next returns what was gathered. After it has returned none, it is not called
// again until add says so.
func (p *passing) next() (transport.Batch, []*item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	items := p.items
	p.items, p.others, p.bytes = nil, 0, 0
	if len(items) == 0 {
		close(p.stored)
		p.stored = nil
	}
	return transport.Batch{Position: p.end, Kept: true}, items
}

// wait returns when next has returned none.
func (p *passing) wait() {
	for {
		p.mu.Lock()
		stored := p.stored
		p.mu.Unlock()
		if stored == nil {
			return
		}
		select {
		case p.news <- struct{}{}:
		case <-stored:
		}
	}
}

func (p *passing) setSenders(senders []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.senders = senders
}
