package webhook

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
)

// ownHeaderPrefix starts the name of each of a message's own headers. Without it a
// sender could set one that the receiver trusts, such as Authorization.
const ownHeaderPrefix = "Edgepost-Header-"

// maxHeaders is about what common servers take. Some drop the connection of a request
// with more, which would pass for an outage, and stop the route for good.
const maxHeaders = 16 << 10

// headersOf returns the headers that tell of a message.
func headersOf(m inbox.Message) (http.Header, error) {
	h := http.Header{"User-Agent": {"edgepost"}}
	bridge.Describe(&m, func(name, value string) { h.Set(name, escapeValue(value)) })
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		value := m.Headers[name]
		switch {
		case wire.Reserved(name):
		case keepsName(name, value):
			h.Set(name, value)
		default:
			h.Add(ownHeaderPrefix+escapeName(name), escapeValue(value))
		}
	}
	if h["Content-Type"] == nil {
		h.Set("Content-Type", contentTypeOf(m.Data))
	}
	if size := sizeOf(h); size > maxHeaders {
		return nil, fmt.Errorf("the message's subject, key and headers take %d bytes as HTTP headers, and may take %d", size, maxHeaders)
	}
	return h, nil
}

// keepsName reports whether one of a message's headers means the same in HTTP, and can go as it is.
func keepsName(name, value string) bool {
	if escapeValue(value) != value {
		return false
	}
	switch http.CanonicalHeaderKey(name) {
	case "Content-Type":
		kind, _, err := mime.ParseMediaType(value)
		return err == nil && strings.Contains(kind, "/")
	case "Traceparent", "Tracestate":
		return true
	}
	return false
}

func contentTypeOf(data []byte) string {
	switch {
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return "application/octet-stream"
	case json.Valid(data):
		return "application/json"
	}
	return "text/plain; charset=utf-8"
}

func sizeOf(h http.Header) (size int) {
	for name, values := range h {
		for _, value := range values {
			size += len(name) + len(": \r\n") + len(value)
		}
	}
	return size
}

// escapeValue leaves printable ASCII, but for spaces at the ends, which HTTP would drop.
func escapeValue(text string) string {
	return percentEncode(text, func(i int, c byte) bool {
		return '!' <= c && c <= '~' || c == ' ' && 0 < i && i < len(text)-1
	})
}

func escapeName(text string) string {
	return percentEncode(text, func(_ int, c byte) bool {
		return '!' <= c && c <= '~' && !strings.ContainsRune(`"(),/:;<=>?@[\]{}`, rune(c))
	})
}

// percentEncode writes each byte that does not fit, and each percent sign, as in a URL.
func percentEncode(text string, fits func(i int, c byte) bool) string {
	var b strings.Builder
	for i, c := range []byte(text) {
		if c != '%' && fits(i, c) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}
