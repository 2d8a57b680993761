// Package wire names the headers and subjects that nodes exchange.
package wire

import (
	"errors"
	"strings"
	"unicode"

	"github.com/edgepost/edgepost/store"
)

// The headers that edgepost sets.
const (
	// ID holds the message's ID, and a suffix if it is a replay.
	ID = "Nats-Msg-Id"
	// Event holds the user's own event ID.
	Event = "Edgepost-Event"
	// Key names the aggregate.
	Key = "Edgepost-Key"
	// Version holds the aggregate's version, in decimal.
	Version = "Edgepost-Version"
	// From names the sender of a message with an event ID or a key.
	From = "Edgepost-From"
	// TTL holds the time left at sending, as a Go duration such as "1m30s".
	TTL = "Edgepost-TTL"
	// Time holds the time of the commit, or the one that the publisher gave, in
	// RFC 3339 with milliseconds and in UTC.
	Time = "Edgepost-Time"
	// Dropped counts the numbers right before this message's, in its series,
	// that were dropped on purpose. Runs in earlier series follow, after
	// commas, as <last ID>:<count>.
	Dropped = "Edgepost-Dropped"
	// Receipt asks each node that takes the message to report its outcome.
	Receipt = "Edgepost-Receipt"
	// Urgent marks a message that was sent in an urgent lane.
	Urgent = "Edgepost-Urgent"
)

// Reserved reports whether only NATS or edgepost may set the header.
func Reserved(name string) bool {
	prefix, _, dashed := strings.Cut(name, "-")
	return dashed && (strings.EqualFold(prefix, "Nats") || strings.EqualFold(prefix, "Edgepost"))
}

// OneLine makes any text fit to be a header's value.
func OneLine(s string) string {
	s = strings.ToValidUTF8(s[:min(len(s), 1024)], "?")
	return strings.Join(strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

// Unsendable reports whether err refuses a message for good, so that trying
// again cannot help.
func Unsendable(err error) bool {
	return errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrTooLarge)
}
