package transport

import (
	"context"
	"time"
)

// Sender is the outbound half of a session.
type Sender interface {
	// Stream returns the stream that stores subject, and creates it if the
	// link is set up to. Answers are remembered until a call on that stream
	// fails, so it is cheap to ask for each message.
	Stream(ctx context.Context, subject string) (Stream, error)

	// Send stores messages from src in the stream, in order, until src has
	// none. No message is stored unless all before it were.
	//
	// On success all were acknowledged, and seq is the stream sequence of one
	// of them such that a stream which holds it holds them all. If they
	// went in packs, it lies past any sequence and is good only for Anchor.
	//
	// An error concerns the first message that was not acknowledged. That
	// one and those after it may have been stored, unless the error is
	// ErrRejected: then none of them was.
	Send(ctx context.Context, stream string, src Source) (seq uint64, err error)

	// Anchor reads back the message at seq, as returned by Send. Where it may
	// not, or the message is gone already, it goes by the stream's info. A link
	// that may read only its own last message anchors there, at or after seq.
	// It gives a waiting anchor even after the session has ended.
	Anchor(ctx context.Context, stream string, seq uint64) (Anchor, error)

	// Holds reports whether the stream still has all that it had when a was
	// taken. What retention or a consumer removed counts as held. A stream
	// that is missing, re-created or rolled back past a does not hold it.
	//
	// A link that may read only its own last message takes a later one as
	// proof, so after a loss ask about every anchor before sending again.
	Holds(ctx context.Context, a Anchor) (bool, error)
}

// Source feeds one call of Send, which uses it from its own goroutine only.
type Source interface {
	// Next returns the next messages: about limit bytes of them, and at least
	// one. None ends the batch. It does not wait for new ones. The link may
	// ask again before any is acknowledged, and may read their headers and
	// data even after Send has failed, so those must not be reused.
	Next(limit int) []Message
	// Acked reports that the broker took n more messages, the oldest first.
	Acked(n int)
}

// Stream describes where a subject's messages are stored.
type Stream struct {
	Name string
	// Created tells the stream from an earlier one of its name, as far as the
	// session has learnt of a change.
	Created time.Time
	// Slow is empty if messages go in batches. Otherwise they go one at a
	// time, and it says which setting would change that.
	Slow string
	// MaxSize is the most bytes of headers and data that the stream and its
	// server take in one message, or 0 if that is not known.
	MaxSize int64
	// Synced is true if the broker is known to sync each write before it
	// acknowledges it.
	Synced bool
	// Adjacent is true if only the server that the session is connected to
	// stores the stream. That server cannot restart, and so lose its latest
	// writes, without ending the session. [Sender.Holds] then also takes an
	// anchor that was made from an acknowledgement, with an ID and no Time.
	Adjacent bool
}

// Anchor pins a point in a stream's history, so that a later session can tell
// whether the stream lost what led up to it. All times are the broker's.
type Anchor struct {
	Stream  string
	Created time.Time // the stream's
	Seq     uint64
	// Time and ID are those of the message at Seq. They are zero if it could
	// not be read. An anchor that was made from an acknowledgement has only the ID.
	Time time.Time
	ID   string
	// Denied is true if the link may not read the stream's messages.
	Denied bool

	// Pack is the link's own note of the pack that the messages went in, and
	// is empty if they went plain.
	Pack string
	// Waiting is true if that pack was not yet known to be unpacked. Such an
	// anchor has no sequence in the stream, holds while the pack waits, and
	// confirms nothing. See [Lander].
	Waiting bool
}

// Resumer is a [Sender] that can tell how far an earlier session got.
type Resumer interface {
	// Resume anchors the last message on filter in an adjacent stream or, for a
	// link that may read no other, the last of its own. Its Seq is zero if there
	// is none, or if it may not be read.
	//
	// In the same step it checks anchors, which come newest first and are not
	// of packs. If held is true, the stream holds them all. If it is false,
	// only [Sender.Holds] can tell.
	Resume(ctx context.Context, stream, filter string, anchors ...Anchor) (last Anchor, held bool, err error)
}

// Lander is a [Sender] whose anchors may be waiting.
//
// It keeps order by the anchors that it is asked about, so a new session must
// be asked whether the latest one holds before it sends anything.
type Lander interface {
	// Landed returns the anchor in the stream that replaces a, if a
	// call of Holds has seen its pack unpacked. Otherwise it returns a. It
	// does not block.
	Landed(a Anchor) Anchor
}
