package bridge

import (
	"context"

	"github.com/edgepost/edgepost/outbox"
)

// Source puts messages into the outbox.
type Source interface {
	// Read starts from the feed's stored positions, and commits what it finds until
	// ctx ends. An error is shown as the source's stall, and Read is called again
	// after a pause.
	Read(ctx context.Context, feed Feed) error
}

// Feed is a source's way into the outbox. The frame implements it.
type Feed interface {
	// Positions returns all that the source has committed. It fails if one is damaged.
	Positions(ctx context.Context) (Positions, error)
	// Commit stores a batch in order, and waits while the outbox or the disk is
	// full. It may take several transactions, each with the positions that belong to
	// it. It fails if a setting refuses a record's subject or lane. After an error,
	// only [Feed.Positions] can tell how far it got. Calls take turns.
	Commit(ctx context.Context, b Batch) error
	// Stall says why one part of the source, such as a file, does not move while the
	// others do. A nil cause says that it moves again, and so does the end of Read.
	Stall(part string, cause error)
}

// Positions say how far a source has read, under names and in a form of its own
// choice. A name has at most 200 bytes.
type Positions map[string][]byte

// Batch is what a source has read. With no records it only changes positions.
type Batch struct {
	Records []Record
	// Positions returns those that change once the first n records are stored. A nil
	// value deletes its position. It is called inside a transaction that may roll
	// back, with any n and more than once, so it must be quick and change nothing.
	// A source that keeps no positions leaves it nil.
	Positions func(n int) Positions
	// Place says for people where record i came from, such as "pump.csv:17".
	Place func(i int) string
	// Repeat, if set, says whether the source has stored record i before, which is then
	// only counted. It is asked in order, just before each record, and again after a rollback.
	Repeat func(i int) bool
	// Stored, if set, is told after each transaction that the first n records are on disk.
	Stored func(n int)
	// Trial makes Commit wait and fail as it would for the first record, and store nothing.
	Trial bool
}

// Record is one row or message of a source. If it has a Fault, or the outbox refuses
// it for good, it becomes a dead letter that names its place and the cause.
// One with a Fault can never be retried, since its data is not what was to be sent.
type Record struct {
	// Message gets its lane from the frame.
	Message outbox.Message
	Fault   error
	// Dead is set by Commit, for the batch's functions: the record has become a dead letter.
	Dead bool
}
