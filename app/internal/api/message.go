package api

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/edgepost/edgepost/app/internal/units"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// Payload carries bytes in JSON: as a string if they are UTF-8, and otherwise
// in base64. With neither field it is empty, or was left out of a list.
type Payload struct {
	Data       *string `json:"data,omitempty"`
	DataBase64 []byte  `json:"data_base64,omitempty"`
}

// PayloadOf picks the form that keeps b as it is.
func PayloadOf(b []byte) Payload {
	if !utf8.Valid(b) {
		return Payload{DataBase64: b}
	}
	return Payload{Data: new(string(b))}
}

// Bytes returns the payload.
func (p Payload) Bytes() []byte {
	if p.Data != nil {
		return []byte(*p.Data)
	}
	return p.DataBase64
}

// Message is an [outbox.Message].
type Message struct {
	Subject string `json:"subject"`
	Payload
	Headers    map[string]string `json:"headers,omitempty"`
	Time       time.Time         `json:"time,omitzero"`
	Event      string            `json:"event,omitempty"`
	Key        string            `json:"key,omitempty"`
	Version    *uint64           `json:"version,omitempty"`
	Lane       string            `json:"lane,omitempty"`
	TTL        units.GoDuration  `json:"ttl,omitempty"`
	KeepLatest bool              `json:"keep_latest,omitempty"`
	Receipt    bool              `json:"receipt,omitempty"`
}

// MessageOf returns m in its JSON form.
func MessageOf(m outbox.Message) Message {
	j := Message{
		Subject: m.Subject, Payload: PayloadOf(m.Data), Headers: m.Headers, Time: m.Time, Event: m.Event, Key: m.Key,
		Lane: m.Lane, TTL: units.GoDuration(m.TTL), KeepLatest: m.KeepLatest, Receipt: m.Receipt,
	}
	if m.Version != 0 || m.VersionZero {
		j.Version = &m.Version
	}
	return j
}

// Outbox undoes [MessageOf].
func (m Message) Outbox() (outbox.Message, error) {
	if m.Data != nil && m.DataBase64 != nil {
		return outbox.Message{}, fmt.Errorf("%w message: it has both data and data_base64; give one", store.ErrInvalid)
	}
	out := outbox.Message{
		Subject: m.Subject, Data: m.Bytes(), Headers: m.Headers, Time: m.Time, Event: m.Event, Key: m.Key,
		Lane: m.Lane, TTL: time.Duration(m.TTL), KeepLatest: m.KeepLatest, Receipt: m.Receipt,
	}
	if m.Version != nil {
		out.Version, out.VersionZero = *m.Version, *m.Version == 0
	}
	return out, nil
}

// Published answers POST /v1/publish/{subject}.
type Published struct {
	ID string `json:"id"`
	// Warnings tell of what was committed and may not be meant, such as a
	// hub's message for a node that is not enrolled.
	Warnings []string `json:"warnings,omitempty"`
}

// Inbound is an [inbox.Message], less its lease.
type Inbound struct {
	ID        string `json:"id"`
	MessageID string `json:"message_id,omitempty"`
	Seq       uint64 `json:"seq"`
	Subject   string `json:"subject"`
	Payload
	Headers   map[string]string `json:"headers"`
	Sender    string            `json:"sender,omitempty"`
	Key       string            `json:"key,omitempty"`
	Version   uint64            `json:"version,omitempty"`
	Time      time.Time         `json:"time,omitzero"`
	Committed time.Time         `json:"committed,omitzero"`
	Expires   time.Time         `json:"expires,omitzero"`
}

// InboundOf returns m in its JSON form.
func InboundOf(m inbox.Message) Inbound {
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	return Inbound{
		ID: m.ID, MessageID: m.MessageID, Seq: m.Seq, Subject: m.Subject, Payload: PayloadOf(m.Data),
		Headers: m.Headers, Sender: m.Sender, Key: m.Key, Version: m.Version, Time: m.Time, Committed: m.Committed, Expires: m.Expires,
	}
}

// Leased is a message that was claimed.
type Leased struct {
	Lease string `json:"lease"`
	Inbound
	Attempt        int    `json:"attempt"`
	IdempotencyKey string `json:"idempotency_key"`
}

// Claimed answers POST /v1/inbox/{route}/claim.
type Claimed struct {
	Messages []Leased `json:"messages"`
}

// Done is the body of POST /v1/inbox/{route}/done.
type Done struct {
	Lease string `json:"lease"`
}

// Fail is the body of POST /v1/inbox/{route}/fail.
type Fail struct {
	Lease     string `json:"lease"`
	Error     string `json:"error,omitempty"`
	Permanent bool   `json:"permanent,omitempty"`
	// RetryAfter takes the place of the route's backoff.
	RetryAfter units.GoDuration `json:"retry_after,omitempty"`
}

// Tailed is a line of the answer to GET /v1/tail: a message as the stream
// holds it, or else an Error that says why messages have stopped for now.
type Tailed struct {
	Seq       uint64            `json:"seq,omitempty"`
	Time      time.Time         `json:"time,omitzero"`
	Committed time.Time         `json:"committed,omitzero"`
	Subject   string            `json:"subject,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	Payload
	Error string `json:"error,omitempty"`
}
