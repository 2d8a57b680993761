package bridge

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

// The headers that a broker's record gains on its way in.
const (
	// OriginFromHeader and OriginSubjectHeader hold the sender and the subject that the
	// message had before an edgepost gave it to the broker.
	OriginFromHeader    = "Origin-From"
	OriginSubjectHeader = "Origin-Subject"
	// OtherHeaders holds, as a URL's query, those that cannot be headers of their own.
	OtherHeaders = "Origin-Headers"
	// OmittedHeader marks a message that had no room for all its headers.
	OmittedHeader = "Origin-Headers-Omitted"
)

const (
	// maxName is the outbox's limit on an event ID and on a key.
	maxName = 1024
	// defaultMaxMessage is the outbox's default limit on a message.
	defaultMaxMessage = 1 << 20
)

// Header is one of a broker's record. Both parts may be any bytes.
type Header struct{ Name, Value string }

// Incoming is a record as a broker gave it. Each field may be empty, or hold any bytes.
type Incoming struct {
	// ID is the publisher's own. It outranks the headers, since a service may copy
	// those from one message to several new ones.
	ID string
	// Key and Time count where the headers of [BrokerHeaders] do not say otherwise.
	Key  string
	Time time.Time
	// Headers are in order of rank: the first of a name keeps it, and the last lack room first.
	Headers []Header
	Data    []byte
}

// Message is the inverse of [BrokerHeaders], and leaves the subject to the caller. An
// outbox whose limit is maxSize refuses the result only for the size of its payload.
// Zero stands for the default limit.
func (in *Incoming) Message(maxSize int) outbox.Message {
	own := readOwn(in.Headers)
	m := outbox.Message{Data: in.Data, Event: cmp.Or(Text(in.ID), own.eventID()), Key: fitted(own.key)}
	// An edgepost gives a record its sender as the key, if the message has none.
	if m.Key == "" && own.id == "" {
		m.Key = Text(in.Key)
	}
	if own.hasVersion && m.Key != "" {
		m.Version, m.VersionZero = own.version, own.version == 0
	}
	if at := cmp.Or(own.time, in.Time); !at.IsZero() && wire.TimeFits(at) {
		m.Time = at
	}
	if len(in.Headers) == 0 {
		return m
	}
	m.Headers = make(map[string]string, len(in.Headers))
	room := intake.HeaderRoom(len(m.Data), cmp.Or(maxSize, defaultMaxMessage)) - fieldsSize(&m)
	foreign := intake.NewHeaders(m.Headers, room, OtherHeaders, OmittedHeader)
	for _, h := range [...]Header{{OriginFromHeader, own.from}, {OriginSubjectHeader, own.subject}} {
		if h.Value != "" {
			foreign.Add(h.Name, h.Value, false)
		}
	}
	for _, h := range in.Headers {
		if !own.holds(h, m.Key != "") {
			foreign.Add(h.Name, h.Value, wire.Reserved(h.Name) || strings.EqualFold(h.Name, OtherHeaders) || strings.EqualFold(h.Name, OmittedHeader))
		}
	}
	foreign.Finish()
	return m
}

// fieldsSize is at least what the outbox counts for the headers that m's fields turn into.
func fieldsSize(m *outbox.Message) int {
	const longestVersion = len("18446744073709551615")
	return intake.LineSize(wire.Event, m.Event) + intake.LineSize(wire.Key, m.Key) + intake.LineSize(wire.Version, "") + longestVersion +
		intake.LineSize(wire.From, "") + subject.MaxNameLen + intake.LineSize(wire.Time, "") + wire.TimeSize
}

// ownHeaders is what a record says under the names of [BrokerHeaders].
type ownHeaders struct {
	id, event, from, subject, key string
	version                       uint64
	hasVersion                    bool
	time                          time.Time
	versionText, timeText         string
}

// readOwn takes the first value of each name.
func readOwn(headers []Header) (own ownHeaders) {
	for _, h := range headers {
		if field := own.field(h.Name); field != nil && *field == "" {
			*field = h.Value
		}
	}
	if own.versionText != "" {
		version, err := strconv.ParseUint(own.versionText, 10, 64)
		own.version, own.hasVersion = version, err == nil
	}
	if own.timeText != "" {
		own.time, _ = wire.ParseTime(own.timeText)
	}
	return own
}

func (own *ownHeaders) field(name string) *string {
	switch name {
	case IDHeader:
		return &own.id
	case wire.Event:
		return &own.event
	case wire.From:
		return &own.from
	case SubjectHeader:
		return &own.subject
	case wire.Key:
		return &own.key
	case wire.Version:
		return &own.versionText
	case wire.Time:
		return &own.timeText
	}
	return nil
}

// holds reports whether the message says what h does without it.
func (own *ownHeaders) holds(h Header, hasKey bool) bool {
	switch field := own.field(h.Name); {
	case field == nil:
		return h.Name == wire.ID && own.id != ""
	case h.Name == wire.Version && (!own.hasVersion || !hasKey), h.Name == wire.Time && own.time.IsZero():
		return false
	default:
		return *field == h.Value
	}
}

// eventID puts the sender before an event ID. Each sender chooses its own, and from
// here on all have one sender, so an inbox would take n2's event 1 for a repeat of n1's.
// A message's own ID differs as it is, unless a program has named an event after it.
func (own *ownHeaders) eventID() string {
	id := cmp.Or(own.event, own.id)
	if _, unique := ids.Parse(id); unique && own.event == "" || id == "" || own.from == "" {
		return fitted(id)
	}
	return fitted(own.from + "/" + id)
}

// The marks of a [Text] that is not the bytes themselves.
const (
	hexMark    = "hex:"
	digestMark = "sha256:"
)

// Text makes any bytes fit to be an event ID or a key, and keeps different ones apart.
// Ordinary text stays as it is.
func Text(raw string) string {
	if strings.HasPrefix(raw, hexMark) || strings.HasPrefix(raw, digestMark) {
		return encoded(raw)
	}
	return fitted(raw)
}

// fitted leaves alone what may be a [Text] already.
func fitted(raw string) string {
	if len(raw) <= maxName && intake.FitValue(raw) {
		return raw
	}
	return encoded(raw)
}

func encoded(raw string) string {
	if len(hexMark)+hex.EncodedLen(len(raw)) <= maxName {
		return hexMark + hex.EncodeToString([]byte(raw))
	}
	sum := sha256.Sum256([]byte(raw))
	return digestMark + hex.EncodeToString(sum[:])
}
