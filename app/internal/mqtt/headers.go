package mqtt

import (
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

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

const (
	// maxHeaders stays below the outbox's limit on a message's headers.
	maxHeaders = 60 << 10
	// outboxHeaders is at least what the outbox counts for headers of its own.
	outboxHeaders = 80
)

// headersOf gives a message's headers, and reports whether they hold all its
// properties. It leaves out those that would make the message larger than
// maxSize, which would cost the payload too.
func headersOf(m *client.Message, maxSize int) (headers map[string]string, complete bool) {
	headers = map[string]string{topicHeader: m.Topic}
	if !fitValue(m.Topic) {
		headers = map[string]string{escapedHeader: url.PathEscape(m.Topic)}
	}
	if m.Retained {
		headers[retainedHeader] = "1"
	}
	room := maxHeaders
	if len(m.Payload) <= maxSize { // A dead letter can keep them all the same.
		room = min(room, maxSize-len(m.Payload)-outboxHeaders)
	}
	for name, value := range headers {
		room -= lineSize(name, value)
	}
	room -= lineSize(omittedHeader, "1")

	properties := m.Properties
	if m.ContentType != "" {
		properties = slices.Concat([]client.Property{{Name: contentTypeHeader, Value: m.ContentType}}, properties)
	}
	complete = addProperties(headers, properties, room) && !m.PropertiesUnread
	if !complete && room >= 0 {
		headers[omittedHeader] = "1"
	}
	return headers, complete
}

// addProperties adds each that fits in what is left of room bytes, and reports
// whether all did.
func addProperties(headers map[string]string, properties []client.Property, room int) (complete bool) {
	complete = true
	var query []string
	// Names that differ only in case count as repeats, as HTTP would merge them.
	seen := map[string]bool{}
	for _, p := range properties {
		folded := strings.ToLower(p.Name)
		plain := fitName(p.Name) && fitValue(p.Value) && !seen[folded]
		seen[folded] = true

		size, pair := lineSize(p.Name, p.Value), ""
		if !plain {
			pair = url.QueryEscape(p.Name) + "=" + url.QueryEscape(p.Value)
			size = len("&") + len(pair)
			if len(query) == 0 {
				size = lineSize(propertiesHeader, pair)
			}
		}
		switch {
		case size > room:
			complete = false
			continue
		case plain:
			headers[p.Name] = p.Value
		default:
			query = append(query, pair)
		}
		room -= size
	}
	if len(query) > 0 {
		headers[propertiesHeader] = strings.Join(query, "&")
	}
	return complete
}

// timeOf returns the time in a message's first property named as the header is.
// It is zero if there is none, or if it would make the message, which has these
// headers, larger than maxSize.
func timeOf(m *client.Message, headers map[string]string, maxSize int) (_ time.Time, malformed bool) {
	i := slices.IndexFunc(m.Properties, func(p client.Property) bool { return strings.EqualFold(p.Name, wire.Time) })
	if i < 0 {
		return time.Time{}, false
	}
	size := len(m.Payload) + outboxHeaders + lineSize(wire.Time, "") + wire.TimeSize
	for name, value := range headers {
		size += lineSize(name, value)
	}
	t, ok := wire.ParseTime(m.Properties[i].Value)
	if size > maxSize {
		return time.Time{}, !ok
	}
	return t, !ok
}

func lineSize(name, value string) int { return len(name) + len(": \r\n") + len(value) }

// fitName reports whether a publisher may name a header so.
func fitName(name string) bool {
	unfit := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }
	return name != "" && !topics.OwnHeader(name) && !strings.ContainsFunc(name, unfit)
}

// fitValue reports whether a header would carry the text unchanged.
func fitValue(text string) bool {
	return utf8.ValidString(text) && text == strings.TrimSpace(text) && !strings.ContainsFunc(text, unicode.IsControl)
}
