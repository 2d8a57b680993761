package outbox

import (
	"cmp"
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
	m := it.msg.wire(s.cfg.Name, id, s.batch.dating.timeLeft(it, now))
	m.Subject = s.subject(it)
	headers := it.msg.headerSize(s.cfg.Name)
	if len(it.untold) > 0 {
		// Telling of drops must not make a message too large to send.
		dropped := droppedHeader(it.untold, it.id)
		if with := headers + headerLineSize(wire.Dropped, dropped); int64(len(m.Data)+with) <= s.cfg.MaxMessageSize {
			m.Headers[wire.Dropped], headers = dropped, with
		}
	}
	if it.window.lane.cfg.Urgent && s.fits(it, headers+urgentLineSize) {
		m.Headers[wire.Urgent], headers = "1", headers+urgentLineSize
	}
	if at := s.commitTime(it, headers); !at.IsZero() {
		m.Headers[wire.Time] = wire.FormatTime(at)
	}
	return m
}

const (
	timeLineSize   = len(wire.Time+": \r\n") + wire.TimeSize
	urgentLineSize = len(wire.Urgent + ": 1\r\n")
)

// fits reports whether an item can be sent with headers that take so many bytes.
func (s *sender) fits(it *item, headers int) bool {
	limit := min(s.cfg.MaxMessageSize, cmp.Or(s.batch.stream.MaxSize, s.cfg.MaxMessageSize))
	return headers <= maxHeaderSize && int64(len(it.msg.Data)+headers) <= limit
}

// commitTime returns the time to add to an item whose headers take so many bytes.
// It is zero if the item has its own, or would be too large to send with it.
func (s *sender) commitTime(it *item, headers int) time.Time {
	if !it.msg.Time.IsZero() || !s.fits(it, headers+timeLineSize) {
		return time.Time{}
	}
	return s.batch.dating.timeOf(it.stamp)
}
