// Package streamctl is what a link and the keeper of its streams agree on: the
// calls that look into a stream and change it, and the mark of a stream that
// edgepost may change. It knows no broker, and decides nothing.
package streamctl

import (
	"context"
	"time"
)

// Mark is the description of a stream that edgepost made for itself. Unlike
// metadata, a description is kept by every server since 2.9.
const Mark = "Managed by edgepost"

// CatchAll names the stream in which an embedded server keeps the subjects that
// no other stores. There is just one, so that it has one limit and any filter
// can read all of it.
const CatchAll = "EDGEPOST"

// MaxCounted is the most subjects that a server lists in one answer.
const MaxCounted = 100_000

// A stream has the duplicate window UsualWindow unless it is given another. No
// operator is likely to choose FloodWindow, so it shows that edgepost has set it.
const (
	UsualWindow = 2 * time.Minute
	FloodWindow = 2*time.Second + time.Millisecond
)

// A Provider is a session that can change streams.
type Provider interface{ Control() Control }

// Control acts on the streams of one session. An empty filter selects all messages.
// Two controls are equal if their sessions are.
type Control interface {
	// List describes those of the link's own streams that exist.
	List(ctx context.Context) ([]Info, error)
	Describe(ctx context.Context, stream string) (Info, error)
	// Count is Describe, with the number of messages on each of up to [MaxCounted] subjects.
	Count(ctx context.Context, stream string) (Info, map[string]uint64, error)
	// Consumers leaves out the ephemeral ones that only look, or take only headers.
	Consumers(ctx context.Context, stream string) ([]Consumer, error)

	// Next returns the first message on filter at or after from, and Last the
	// last one. Their Seq is zero if there is none.
	Next(ctx context.Context, stream, filter string, from uint64) (Message, error)
	Last(ctx context.Context, stream, filter string) (Message, error)
	// Scan shows visit the messages on filter, from that sequence on, until it
	// returns false or none is left.
	Scan(ctx context.Context, stream, filter string, from uint64, visit func(Message) bool) error

	// Purge removes the messages on filter that lie before a sequence, and counts them.
	Purge(ctx context.Context, stream, filter string, before uint64) (uint64, error)
	// Delete removes single messages, and passes over those that are gone.
	Delete(ctx context.Context, stream string, seqs []uint64) error
	// Resize sets the limit. The server deletes the oldest messages to get under it.
	Resize(ctx context.Context, stream string, limit int64) error
	// SetWindow sets [Info.Window].
	SetWindow(ctx context.Context, stream string, window time.Duration) error
	// AnnounceHoles sets [Info.AnnouncesHoles].
	AnnounceHoles(ctx context.Context, stream string, announce bool) error
}

// Info describes a stream at one moment.
type Info struct {
	Name     string
	Subjects []string
	Created  time.Time
	// Managed is true if the stream has the [Mark].
	Managed bool
	// Fills is true if the stream keeps what was read, and refuses messages at its limit.
	Fills bool
	// AnnouncesHoles is true if senders of every release take an anchor that is
	// missing in the middle of the stream for removed, and not for lost.
	AnnouncesHoles bool

	// Window is how long the stream knows a repeat by its ID.
	Window time.Duration

	// Limit is zero if there is none. MaxMessage is the most that the server takes at once.
	Bytes, Limit, MaxMessage int64
	// Holes counts the sequences between First and Last that have no message.
	Messages, First, Last, Holes uint64
	// Distinct is how many different subjects the messages have.
	Distinct uint64
}

// Consumer has taken all on its filters through a sequence. If it asks for no
// acknowledgements, it has taken what it was sent.
type Consumer struct {
	Name    string
	Durable bool
	Filters []string
	Taken   uint64
}

// Message is a stored message without its content.
type Message struct {
	Seq     uint64
	Subject string
	Time    time.Time
	// Size is its [SizeOf]. Only Scan sets it.
	Size int64
}

// SizeOf is what a message takes in a stream on disk. The payload includes its headers.
func SizeOf(subject, payload int) int64 {
	const record = 34
	return int64(record + subject + payload)
}
