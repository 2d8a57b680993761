package jetstream

import (
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
)

// cursor is how far a reader has got in its stream, and what retention may have
// removed on the way.
type cursor struct {
	position transport.Position // after the last batch
	clock    brokerClock
	byLimits bool // only the stream's limits remove messages
	takesAll bool // the filter matches all that the stream stores

	seq     uint64     // of the last message that came, or zero
	stored  time.Time  // when that message was stored
	pending uint64     // how many more messages the consumer is known to have
	away    bool       // no request was open for a while, and nothing has come since
	skipped []seqRange // within the batch in hand, and perhaps removed by retention
}

// seqRange runs up to but not including to.
type seqRange struct{ from, to uint64 }

func newCursor(stream *jsapi.StreamInfo, filter string) *cursor {
	others := slices.ContainsFunc(stream.Config.Subjects, func(stored string) bool { return !subject.Match(filter, stored) })
	return &cursor{byLimits: stream.Config.Retention == jsapi.ByLimits, takesAll: !others}
}

// reached returns the last sequence that the reader has accounted for.
func (c *cursor) reached() uint64 { return max(c.seq, c.position.Seq, c.position.Scanned) }

// advance moves to a message, after which the consumer has pending more.
func (c *cursor) advance(m *transport.Delivery, pending uint64) {
	c.skipTo(m.Seq, pending+1)
	c.seq, c.stored, c.pending, c.position.Scanned = m.Seq, m.Time, pending, 0
}

// skipTo passes over the sequences before to, from which on left messages match.
// Mostly those belong to other subjects, and are not worth a look at the stream.
// They are kept for that if the reader was away, if messages that were pending
// are gone, or if there are no other subjects.
func (c *cursor) skipTo(to, left uint64) {
	from := c.reached() + 1
	if to > from && c.byLimits && (c.away || left < c.pending || c.takesAll) {
		c.skipped = append(c.skipped, seqRange{from, to})
	}
	c.away = false
}

// needsInfo reports whether endBatch needs the stream's info for these messages.
func (c *cursor) needsInfo(messages []transport.Delivery) bool {
	return len(c.skipped) > 0 || len(messages) > 0 && c.clock.isStale(c.stored)
}

// endBatch moves the position past the messages. Skipped sequences count as
// removed if they lie before the stream's first. info is nil unless it is needed.
func (c *cursor) endBatch(messages []transport.Delivery, info *jsapi.StreamInfo) transport.Batch {
	batch := transport.Batch{Messages: messages}
	if info != nil {
		c.clock.set(info.Now)
		for _, r := range c.skipped {
			batch.Removed += min(max(info.State.FirstSeq, r.from), r.to) - r.from
		}
		c.skipped = nil
	}
	if len(messages) > 0 {
		c.clock.notBefore(c.stored)
		c.position.Seq, c.position.Time, batch.Now = c.seq, c.stored, c.clock.now()
	}
	batch.Position = c.position
	return batch
}

// noteScanned records that nothing up to seq is left for the reader.
//
// That does not move where reading starts. A rollback hands those sequences
// out again, and only a message that was read can show that it happened.
func (c *cursor) noteScanned(seq uint64) {
	if seq > c.reached() && c.byLimits {
		c.position.Scanned, c.position.ScannedAt = seq, c.clock.now()
	}
}

const (
	clockCheck = 10 * time.Minute // how often the broker is asked for its time
	clockLead  = 5 * time.Second  // how far a message's time may move the clock on
)

// brokerClock tells the broker's time, whatever this machine's date is.
type brokerClock struct {
	told    time.Time // by the broker
	at      time.Time // when, on the monotonic clock
	checked time.Time // when the broker was last asked
}

// set takes the time that the broker gave, which is zero from an old server.
func (c *brokerClock) set(t time.Time) {
	c.checked = time.Now()
	if !t.IsZero() {
		c.told, c.at = t, c.checked
	}
}

// notBefore catches up with the timestamp of a message. A large lead is left
// for the next check to confirm: the broker's clock may since have been set back.
func (c *brokerClock) notBefore(t time.Time) {
	if lead := t.Sub(c.now()); lead > 0 && lead <= clockLead {
		c.told, c.at = t, time.Now()
	}
}

// isStale reports whether the broker should be asked, given a message's time.
func (c *brokerClock) isStale(stored time.Time) bool {
	return time.Since(c.checked) > clockCheck || stored.Sub(c.now()) > clockLead
}

func (c *brokerClock) now() time.Time { return c.told.Add(time.Since(c.at)) }
