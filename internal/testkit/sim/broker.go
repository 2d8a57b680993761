package sim

import (
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

const (
	duplicateWindow = 2 * time.Minute
	// restartTime is the least that the relay counts on.
	restartTime = 5 * time.Second
)

// broker keeps streams as JetStream does. Each takes the subjects that start
// with its name.
type broker struct {
	streams   []*stream
	listeners []*listener
	skew      time.Duration // of its clock
	stamps    time.Duration // keeps timestamps apart while time stands still
}

type stream struct {
	name     string
	created  time.Time
	messages []stored // from sequence 1
	// offered counts the messages that reached it, repeats included.
	offered int
	// losses counts the times that it lost something.
	losses int
	// backAt is when it answers again, after a loss that broke no connection.
	backAt time.Time

	absent, full bool
	maxSize      int // of a payload, if it is not zero
}

type stored struct {
	transport.Delivery
	at time.Time // by the true clock
}

func (b *broker) now() time.Time {
	b.stamps++
	return time.Now().Add(b.skew + b.stamps)
}

func (b *broker) stream(subject string) *stream {
	return b.streams[slices.IndexFunc(b.streams, func(s *stream) bool { return s.name == subject[:1] })]
}

func (s *stream) away() bool { return time.Now().Before(s.backAt) }

func (s *stream) last() uint64 { return uint64(len(s.messages)) }

// store returns the sequence of m, or of the message that it repeats.
func (b *broker) store(s *stream, m transport.Message) uint64 {
	s.offered++
	for _, old := range slices.Backward(s.messages) {
		if time.Since(old.at) > duplicateWindow {
			break
		}
		if id := m.Headers[wire.ID]; id != "" && old.Headers[wire.ID] == id {
			return old.Seq
		}
	}
	s.messages = append(s.messages, stored{transport.Delivery{Message: m, Seq: s.last() + 1, Time: b.now()}, time.Now()})
	return s.last()
}

// storeForeign has some other program publish n messages.
func (b *broker) storeForeign(s *stream, n int) {
	for ; n > 0 && !s.absent && !s.away(); n-- {
		b.store(s, transport.Message{Subject: s.name + ".theirs"})
	}
}

// has reports whether the message at seq is the one that was stored at t.
func (s *stream) has(seq uint64, t time.Time) bool {
	return seq <= s.last() && (seq == 0 || s.messages[seq-1].Time.Equal(t))
}

func (s *stream) holds(a transport.Anchor) bool {
	switch {
	case s.absent:
		return false
	case a.Time.IsZero():
		return a.Seq <= s.last() && s.created.Equal(a.Created) && (a.ID == "" || s.messages[a.Seq-1].Headers[wire.ID] == a.ID)
	}
	return s.has(a.Seq, a.Time)
}

// synced counts the messages that a power cut cannot take.
func (s *stream) synced(wait time.Duration) int {
	n := len(s.messages)
	for n > 0 && time.Since(s.messages[n-1].at) < wait {
		n--
	}
	return n
}

func isReplay(m transport.Message) bool {
	id, ok := ids.Parse(m.Headers[wire.ID])
	return ok && id.String() != m.Headers[wire.ID]
}
