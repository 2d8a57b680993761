package mqtt

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/app/internal/mqtt/topics"
	"github.com/edgepost/edgepost/internal/wire"
)

// The headers that a message gains.
const (
	topicHeader       = topics.Header
	escapedHeader     = topics.EscapedHeader
	propertiesHeader  = topics.PropertiesHeader
	retainedHeader    = "Mqtt-Retained"
	contentTypeHeader = "Content-Type"
	// omittedHeader marks a message that lacks some of its properties.
	omittedHeader = "Mqtt-Properties-Omitted"
)

// headersOf gives a message's headers, and reports whether they hold all its
// properties. It leaves out those that would make the message larger than
// maxSize, which would cost the payload too.
func headersOf(m *client.Message, maxSize int) (headers map[string]string, complete bool) {
	headers = map[string]string{topicHeader: m.Topic}
	if !intake.FitValue(m.Topic) {
		headers = map[string]string{escapedHeader: url.PathEscape(m.Topic)}
	}
	if m.Retained {
		headers[retainedHeader] = "1"
	}
	foreign := intake.NewHeaders(headers, intake.HeaderRoom(len(m.Payload), maxSize), propertiesHeader, omittedHeader)
	if m.ContentType != "" {
		foreign.Add(contentTypeHeader, m.ContentType, false)
	}
	for _, p := range m.Properties {
		foreign.Add(p.Name, p.Value, topics.OwnHeader(p.Name))
	}
	if m.PropertiesUnread {
		foreign.Omit()
	}
	return headers, foreign.Finish()
}

// timeOf returns the time in a message's first property named as the header is.
// It is zero if there is none, or if it would make the message, which has these
// headers, larger than maxSize.
func timeOf(m *client.Message, headers map[string]string, maxSize int) (_ time.Time, malformed bool) {
	i := slices.IndexFunc(m.Properties, func(p client.Property) bool { return strings.EqualFold(p.Name, wire.Time) })
	if i < 0 {
		return time.Time{}, false
	}
	size := len(m.Payload) + intake.OutboxHeaders + intake.LineSize(wire.Time, "") + wire.TimeSize
	for name, value := range headers {
		size += intake.LineSize(name, value)
	}
	t, ok := wire.ParseTime(m.Properties[i].Value)
	if size > maxSize {
		return time.Time{}, !ok
	}
	return t, !ok
}
