package outbox

import (
	"time"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// outgoing returns the item as it goes on the link at the running time now.
func (s *sender) outgoing(it *item, now time.Duration) transport.Message {
	id := it.id.String()
	if it.replay != 0 {
		id = it.id.Replay(it.replay)
	}
	m := it.msg.wire(s.cfg.Name, id, it.deadline-now)
	m.Subject = s.subject(it)
	if len(it.untold) > 0 {
		// Telling of drops must not make a message too large to send.
		dropped := droppedHeader(it.untold, it.id)
		if size := len(m.Data) + it.msg.headerSize(s.cfg.Name) + headerLineSize(wire.Dropped, dropped); int64(size) <= s.cfg.MaxMessageSize {
			m.Headers[wire.Dropped] = dropped
		}
	}
	return m
}
