package presence

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// maxTakenBytes keeps a report within the size that a hub of any release takes.
const maxTakenBytes = 3000

// taken says, for each filter that a node's routes read, how far all of those
// routes have taken its messages into the store.
type taken map[string]position

// position is a message's sequence and the time at which the stream stored it, in
// nanoseconds. The time tells it from a message that has its sequence after a rollback.
type position struct {
	Seq  uint64 `json:"seq,omitempty"`
	Time int64  `json:"time,omitempty"`
}

// takenOf returns nil if the positions do not fit into a report. A part of them
// would make it seem that the other filters have no route.
func takenOf(positions []inbox.Position) taken {
	all := taken{}
	for _, p := range positions {
		if strings.HasSuffix(p.Filter, "."+wire.ReceiptSubject) {
			continue
		}
		var at position
		if !p.Stored.Time.IsZero() {
			at = position{p.Stored.Seq, p.Stored.Time.UnixNano()}
		}
		if other, shared := all[p.Filter]; !shared || at.Seq < other.Seq {
			all[p.Filter] = at
		}
	}
	if text, _ := json.Marshal(all); len(text) > maxTakenBytes { // Strings and numbers cannot fail.
		return nil
	}
	return all
}

// Taken returns how far a node has said that its routes have read. A node that
// seems online is asked first, and awaited as in a roll call or until ctx ends.
func (h *Hub[Tx]) Taken(ctx context.Context, name string) (positions []inbox.Position) {
	ctx, cancel := context.WithTimeout(ctx, rollCallWait)
	defer cancel()
	began := time.Now()
	said, awaited := h.roster.takenBy(name, began)
	if s := h.signaler.Load(); awaited && s != nil && h.call(ctx, *s, name) == nil {
		for awaited && backoff.Sleep(ctx, 5*time.Millisecond) {
			said, awaited = h.roster.takenBy(name, began)
		}
	}
	for filter, at := range said {
		p := inbox.Position{Filter: filter}
		if at.Time != 0 {
			p.Stored = transport.Position{Seq: at.Seq, Time: time.Unix(0, at.Time)}
		}
		positions = append(positions, p)
	}
	return positions
}

// takenBy also reports whether the node seems online, and was last heard before since.
func (r *roster) takenBy(name string, since time.Time) (_ taken, awaited bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[name]
	if e == nil {
		return nil, false
	}
	return e.member.Taken, e.runs[0].online() && e.runs[0].at.Before(since)
}
