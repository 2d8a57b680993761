package bridge

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
)

// The headers that only other systems get. Package wire names the rest.
const (
	// IDHeader holds the event ID, or else the message's ID. It is the same in each repeat.
	IDHeader = "Edgepost-Id"
	// SubjectHeader holds the subject, which on a hub starts with the sender's name.
	SubjectHeader = "Edgepost-Subject"
)

// TimeOf returns when m was committed, or else when the broker stored it. It is zero
// if neither is known.
func TimeOf(m *inbox.Message) time.Time {
	if at := cmp.Or(m.Committed, m.Time); wire.TimeFits(at) {
		return at
	}
	return time.Time{}
}

// ValueOf returns what {subject}, {sender} or {key} stands for in a destination's [Template].
func ValueOf(m *inbox.Message, name string) string {
	switch name {
	case "subject":
		return m.Subject
	case "sender":
		return m.Sender
	}
	return m.Key
}

// Describe calls add with each header that every destination gives a message: its ID,
// subject, sender, key, version and time, as far as it has them.
func Describe(m *inbox.Message, add func(name, value string)) {
	for _, h := range [...][2]string{{IDHeader, m.ID}, {SubjectHeader, m.Subject}, {wire.From, m.Sender}, {wire.Key, m.Key}} {
		if h[1] != "" {
			add(h[0], h[1])
		}
	}
	if m.Version > 0 || m.Headers[wire.Version] == "0" {
		add(wire.Version, strconv.FormatUint(m.Version, 10))
	}
	if at := TimeOf(m); !at.IsZero() {
		add(wire.Time, wire.FormatTime(at))
	}
}

// BrokerHeaders calls add with all that m takes to a broker. That is what [Describe]
// gives; then, if its ID is an event's, that and the message's own ID apart; then the
// user's headers by name. Those that steer the link, such as a TTL, stay behind.
func BrokerHeaders(m *inbox.Message, add func(name, value string)) {
	Describe(m, add)
	if m.Headers[wire.Event] != "" || m.MessageID != "" && m.ID != m.MessageID {
		add(wire.Event, m.ID)
		if m.MessageID != "" {
			add(wire.ID, m.MessageID)
		}
	}
	names := make([]string, 0, 8)
	for name := range m.Headers {
		if !wire.Reserved(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		add(name, m.Headers[name])
	}
}
