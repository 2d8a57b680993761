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
	size := len(m.Data) + it.msg.headerSize(s.cfg.Name)
	if len(it.untold) > 0 {
		// Telling of drops must not make a message too large to send.
		dropped := droppedHeader(it.untold, it.id)
		if with := size + headerLineSize(wire.Dropped, dropped); int64(with) <= s.cfg.MaxMessageSize {
			m.Headers[wire.Dropped], size = dropped, with
		}
	}
	if it.msg.Time.IsZero() && int64(size+headerLineSize(wire.Time, "")+wire.TimeSize) <= s.cfg.MaxMessageSize {
		m.Headers[wire.Time] = wire.FormatTime(time.UnixMilli(it.msg.stamp.date))
	}
	return m
}
