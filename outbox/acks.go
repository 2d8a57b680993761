package outbox

import (
	"math"
	"slices"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/transport"
)

// restartTime is the least that a broker needs to lose messages and be back.
// The connection can outlast that, when it leads to a server in between. So a
// later message vouches for an earlier one only across a shorter silence.
const restartTime = 5 * time.Second

// acks is what the broker has acknowledged since the last checkpoint.
type acks struct {
	streams     map[string]*streamAcks
	bytes       int64
	first, last time.Duration // when the first and the latest acknowledgement came
}

// streamAcks is one stream's part of acks, which its next anchor will cover.
type streamAcks struct {
	stream transport.Stream
	covers laneRanges
	last   time.Duration
	proofs []proof           // one for each period between silences in which the broker may have restarted
	point  *transport.Anchor // where the next anchor lies, if that needs no reading back
	fence  bool              // that anchor is a fence; see resumer
	// repeated says that an adjacent stream gave a sequence that it had passed.
	// It has lost messages, unless it was given a repeat.
	repeated bool
}

// of returns the part for a stream that is acknowledging now.
func (a *acks) of(stream transport.Stream, now time.Duration) *streamAcks {
	if len(a.streams) == 0 {
		a.first = now
	}
	a.last = now
	if a.streams[stream.Name] == nil {
		a.streams[stream.Name] = &streamAcks{stream: stream, covers: laneRanges{}}
	}
	return a.streams[stream.Name]
}

// add records that the stream has the item, which is the oldest of its window.
func (a *acks) add(to *streamAcks, it *item) {
	it.window.ack(it)
	to.covers.add(it.window.lane.number, seqRange{it.after.seq, it.after.seq, it.id, it.id})
	a.bytes += int64(it.size)
}

func (a *acks) clear() {
	clear(a.streams)
	a.bytes = 0
}

// canWait reports whether the acknowledgements alone would do as anchors,
// should the session break before a checkpoint.
func (a *acks) canWait() bool {
	for _, s := range a.streams {
		if _, ok := s.asAnchor(); !ok {
			return false
		}
	}
	return true
}

// asAnchor makes an anchor of the last acknowledgement, if that vouches for all.
// After a resend another message of that Send may lie at its sequence. The
// anchor then fails to hold, which costs another resend and loses nothing.
func (s *streamAcks) asAnchor() (transport.Anchor, bool) {
	if !s.stream.Adjacent || s.repeated || len(s.proofs) != 1 || !s.proofs[0].inStream() {
		return transport.Anchor{}, false
	}
	p := &s.proofs[0]
	return transport.Anchor{Stream: s.stream.Name, Created: s.stream.Created, Seq: p.seq, ID: p.last.wireID()}, true
}

// prove adds the proof of one Send, unless an earlier proof vouches for it.
func (s *streamAcks) prove(p proof, anchors anchorList) {
	n := len(s.proofs) - 1
	if newest, _ := anchors.newest(); s.stream.Adjacent && p.inStream() {
		s.repeated = s.repeated || p.seq <= newest.point.Seq || n >= 0 && s.proofs[n].inStream() && p.seq <= s.proofs[n].seq
	}
	// Packs have no sequence to compare, so neither they nor what follows them
	// plain can vouch for the other.
	if n < 0 || p.afterSilence || p.inStream() && s.proofs[n].inPacks() {
		s.proofs = append(s.proofs, p)
	} else if p.beyond(&s.proofs[n]) {
		s.proofs[n] = p
	}
}

// proof says how to tell that a stream still has all that one Send gave it: the
// stream holds one of these messages at seq.
type proof struct {
	seq               uint64 // 0 if Send failed
	messages, replays []idRange
	last              sentID
	afterSilence      bool // the broker may have restarted before the first acknowledgement
}

func (p *proof) sendFailed() bool { return p.seq == 0 }

// inStream reports whether seq is a sequence of the stream. That of packs lies past any.
func (p *proof) inStream() bool { return !p.sendFailed() && p.seq <= math.MaxInt64 }

func (p *proof) inPacks() bool { return p.seq > math.MaxInt64 }

func (p *proof) empty() bool { return len(p.messages)+len(p.replays) == 0 }

func (p *proof) add(it *item) {
	p.last = sentID{it.id, it.replay}
	if it.replay != 0 {
		p.replays = appendRange(p.replays, idRange{it.id, 1})
	} else {
		p.messages = appendRange(p.messages, idRange{it.id, 1})
	}
}

// has reports whether header is the ID of one of the messages.
func (p *proof) has(header string) bool {
	id, _ := ids.Parse(header)
	ranges := p.messages
	if id.String() != header {
		ranges = p.replays
	}
	return slices.ContainsFunc(ranges, func(r idRange) bool { return r.last.Series == id.Series && r.last.N-id.N < r.count })
}

// beyond reports whether p lies later in the stream than q. A resend can lie
// earlier, since the broker answers with the sequence of the first copy. A
// failed Send has no sequence, and counts as lying at the stream's end.
func (p *proof) beyond(q *proof) bool { return q.seq != 0 && (p.seq == 0 || p.seq > q.seq) }

// sentID is the ID under which a message went, which has a suffix if it was a replay.
type sentID struct {
	id     ids.ID
	replay uint64
}

func (s sentID) wireID() string {
	if s.replay != 0 {
		return s.id.Replay(s.replay)
	}
	return s.id.String()
}
