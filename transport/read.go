package transport

import (
	"context"
	"time"
)

// Reader is the inbound half of a session.
type Reader interface {
	// Read passes the messages that q selects to accept, in stream order and
	// with none left out, until ctx ends or something fails. It always
	// returns an error, and the caller starts over from its last position.
	//
	// The first batch comes at once. Any may be empty. While accept blocks,
	// no more than a bounded amount is fetched ahead. A stream that removes
	// what was consumed is told so only after accept has returned nil. A
	// work queue passes all that it still holds, wherever q would start.
	Read(ctx context.Context, q Query, accept func(Batch) error) error
}

// Query selects messages.
type Query struct {
	// Name is the same each time that this reader asks, and differs from
	// that of every other reader of the broker. It is empty for a reader that
	// only looks, and must not take messages from anyone.
	Name string
	// Filter is a subject, which may hold wildcards.
	Filter string
	// After is the position of the last batch that was accepted. If the
	// stream has since been re-created or rolled back, reading goes back far
	// enough to skip nothing.
	After Position

	// With a zero After, at most one of these picks the start. By default it
	// is the first message that the stream retains.
	StartSeq  uint64    // this sequence
	StartTime time.Time // the first message stored at or after this time
	StartNew  bool      // the next message to be stored
	StartLast int       // the last so many messages that match

	// AllowOmitted lets a message whose data is too large to reach this link
	// come without it, marked by [OmittedHeader]. Otherwise Read fails there.
	AllowOmitted bool
}

// OmittedHeader says why a message came without its data. Only the link sets
// it: one that a publisher gave is removed.
const OmittedHeader = "Edgepost-Omitted"

// Position is where a reader is in a stream. All times are the broker's.
type Position struct {
	Stream  string
	Created time.Time // the stream's
	// Seq is the last sequence passed, and Time is when its message was
	// stored, if that is known.
	Seq  uint64
	Time time.Time
	// Scanned, if it is not zero, is a later sequence up to which the reader
	// has nothing more to get. Sequences up to there do not count in
	// [Batch.Removed], though reading still goes on from Seq. ScannedAt is when
	// they were scanned, and reveals a rollback that has used them again.
	Scanned   uint64
	ScannedAt time.Time
}

// Batch is a sequence of messages from one stream.
type Batch struct {
	Messages []Delivery
	// Position is where to go on from.
	Position Position
	// Now is the broker's time when the batch was handed over. It may be
	// zero in an empty batch other than the first.
	Now time.Time
	// Reset is true if Query.After no longer fitted the stream.
	Reset bool
	// Removed counts the sequences that retention took before they could be
	// looked at. Any number of them, even none, may have matched the filter.
	Removed uint64
	// Kept is true if the stream keeps the messages after they are accepted, and
	// the link may read them again with a narrower filter.
	Kept bool
}

// Delivery is a message as a stream holds it. The receiver may keep it.
type Delivery struct {
	Message
	Seq  uint64
	Time time.Time // when the broker stored it
}
