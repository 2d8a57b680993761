// Package history judges a test's run against edgepost's promises. It works
// from recorded facts alone, so the same checker serves a simulation, killed
// processes, a cluster and a fleet. It knows no store and no broker.
//
// A test gives each write a name that no other write of the run has, and puts
// that name into the message, into a state row in the same transaction, and
// into the handler's effect. Once all has drained it calls [Check].
package history

import "errors"

// History is what was recorded of one run.
type History struct {
	// Writes lists every transaction that was begun. Record each before it
	// begins, as InDoubt, so that a crash cannot hide one.
	Writes []Write
	// State lists the names in the senders' state rows, with each sender's in
	// commit order.
	State []string
	// Streams holds each stream's messages in stream order, repeats included.
	Streams map[string][]Arrival
	// Receivers is by the name that [Write.To] uses.
	Receivers map[string]Receiver
	// Dropped is what the senders' statuses count as expired, replaced or
	// overflowed. A lane that is not listed counts none.
	Dropped map[Lane]uint64
}

// Lane names one sender's lane.
type Lane struct{ Sender, Name string }

// Outcome is what a writer was told.
type Outcome int

// The outcomes.
const (
	// InDoubt means no answer, or an error from the commit itself.
	InDoubt Outcome = iota
	Acknowledged
	RolledBack
)

// Write is one message that a writer tried to commit. Only Name is required.
type Write struct {
	Name    string
	Outcome Outcome
	Lane    Lane
	// ID is what Enqueue returned, if that is known.
	ID string
	// Key is the message's aggregate.
	Key string
	// To names the one receiver that should apply it. Empty means each.
	To string

	// Stateless says that no state row went with it.
	Stateless bool
	// Writer, if set, names a caller who waits for each answer before the next
	// write. Its acknowledged writes are listed in the order they were made,
	// which gives an order to stateless ones too.
	Writer string

	// Droppable says that expiry, keep-latest or drop-oldest may remove it.
	Droppable bool
	// Withheld says that the sender owns up to not delivering it: it is a dead
	// letter, was dropped as one, or is reported missing. It may have arrived.
	Withheld bool
	// Parked says that it was a dead letter for a time, so that it keeps its
	// order only within its key.
	Parked bool
	// Late says that the broker lost it while the connection stayed up, so
	// that it keeps no order.
	Late bool
}

// Arrival is a message in a stream.
type Arrival struct {
	Name string
	// ID and Dropped are the headers Nats-Msg-Id and Edgepost-Dropped. They
	// are checked if they are given.
	ID, Dropped string
}

// Receiver is what one route did.
type Receiver struct {
	// Effects has a name for each time that a handler's writes committed.
	Effects []string
	// InOrder says that Effects is in commit order, and that the route should
	// have kept each lane's order.
	InOrder bool
	// Dead lists the route's dead letters, expired ones included.
	Dead []string
}

// The kinds of fault. The result of [Check] matches each that was found.
var (
	ErrLost       = errors.New("a committed message is lost")
	ErrPhantom    = errors.New("a message that was never committed got out")
	ErrOrder      = errors.New("a message overtook another")
	ErrRepeated   = errors.New("an effect happened more than once")
	ErrUnapplied  = errors.New("a delivered message has no effect")
	ErrState      = errors.New("state and messages disagree")
	ErrDrops      = errors.New("drops do not match what was counted or told")
	ErrIdentity   = errors.New("messages and IDs do not pair up")
	ErrIncoherent = errors.New("the record cannot be judged")
)
