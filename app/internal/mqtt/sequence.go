package mqtt

import (
	"math"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
)

const (
	// trustedRun is how many steps of one show that a broker counts its packets.
	trustedRun = 3
	// A duplicate whose ID is at most so far back was taken in before.
	repeatReach = 4 * batchMessages
)

// A sequence follows a session's packet IDs. No MQTT broker tells a client that
// it dropped messages, but Mosquitto numbers each one before it finds its queue
// full, so the IDs that it skips count them, modulo 65,535.
//
// Other brokers choose IDs as they like, so a gap counts only after a run of
// consecutive IDs, and not if the broker has gone back to 1.
type sequence struct {
	last         uint16 // 0 before the first message
	lastRetained bool
	run          int
	reuses       bool
	// redelivering says that the next message is the oldest that the broker
	// has, so those in a gap before it are gone for good.
	redelivering bool
}

// reconnected starts a connection. Redelivery says that the one before was
// ended in good order, so that the run goes on.
func (s *sequence) reconnected(redelivery bool) {
	s.redelivering = redelivery
	if !redelivery {
		s.run, s.reuses = 0, false
	}
}

// skipped counts the IDs between the last and this one. There is no ID 0.
func (s *sequence) skipped(id uint16) int {
	return (int(id) - int(s.last) - 1 + math.MaxUint16) % math.MaxUint16
}

// gapBefore returns how many messages are missing before m, as far as it can tell.
func (s *sequence) gapBefore(m *client.Message) int {
	gap := s.skipped(m.ID)
	if s.run < trustedRun || s.reuses || m.ID == 1 || m.Duplicate && gap >= math.MaxUint16-repeatReach {
		return 0
	}
	return gap
}

// advance reports false if m's ID does not follow the last.
func (s *sequence) advance(m *client.Message) bool {
	first := s.last == 0
	follows := !first && s.skipped(m.ID) == 0
	switch {
	case follows:
		s.run = min(s.run+1, trustedRun)
	case s.run < trustedRun:
		s.run = 0
	case m.ID == 1:
		s.reuses = true
	}
	s.last, s.lastRetained, s.redelivering = m.ID, m.Retained, false
	return first || follows
}
