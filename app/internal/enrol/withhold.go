package enrol

import (
	"strings"
	"sync"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/wire"
)

// withheldSubject follows the addressee in the subject of a withheld command. No
// route takes it, and the command's ID does not count as missing.
const withheldSubject = wire.Own + ".withheld"

// withheld counts the commands that were withheld in this run.
type withheld struct {
	mu    sync.Mutex
	count uint64
	last  lastNumbers // so that another try at sending one does not count
}

// Readdress is for outbox.Config, on a hub beside another's server. With no gate
// between them, the hub cannot hide a command from one node. So a command to all
// that a node enrolled since could get for a second time is withheld from all.
func (h *Hub) Readdress(messageID, subject string) string {
	id, _ := ids.Parse(messageID) // The outbox made it.
	to, rest, _ := strings.Cut(subject, ".")
	if isOwn(rest) || !h.registry.enrolledSince(to, id) {
		return subject
	}
	w := &h.withheld
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count == 0 {
		w.last = lastNumbers{}
		h.log.Warn("commands are withheld, since a node that they would reach was enrolled after them", "first", messageID, "subject", subject)
	}
	if !w.last.covers(id) {
		w.count++
		w.last.raise(id.Series.String(), id.N)
	}
	return to + "." + withheldSubject
}

// Withheld returns how many commands Readdress has withheld since the start.
func (h *Hub) Withheld() uint64 {
	h.withheld.mu.Lock()
	defer h.withheld.mu.Unlock()
	return h.withheld.count
}

// enrolledSince reports whether the addressee was enrolled after a command's
// commit or, for a command to all, whether any node was after it was sent.
func (r *Registry) enrolledSince(to string, id ids.ID) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if to != wire.Everyone {
		p := r.nodes[to].Past
		return p != nil && p.Committed.covers(id)
	}
	series := id.Series.String()
	for _, node := range r.nodes {
		if node.Past != nil && id.N <= node.Past.Sent[series] {
			return true
		}
	}
	return false
}
