package intake

import (
	"net/url"
	"strings"

	"github.com/edgepost/edgepost/internal/wire"
)

const (
	// maxHeaders stays below the outbox's limit on a message's headers.
	maxHeaders = 60 << 10
	// OutboxHeaders is at least what the outbox counts for the headers of every message.
	OutboxHeaders = 80
)

// HeaderRoom returns how many bytes of headers fit beside a payload, in a message of
// at most maxSize. One that is too large anyway keeps its headers, as a dead letter.
func HeaderRoom(payload, maxSize int) int {
	if payload > maxSize {
		return maxHeaders
	}
	return min(maxHeaders, maxSize-payload-OutboxHeaders)
}

// LineSize is what the outbox counts for a header.
func LineSize(name, value string) int { return len(name) + len(": \r\n") + len(value) }

// Headers fits another system's headers to an outbox, so that none costs its message.
// Those that cannot be headers of their own share one, as a URL's query.
type Headers struct {
	into                   map[string]string
	room                   int
	queryName, omittedName string
	query                  []string
	// The first names that were added are in few, which needs no allocation, and the
	// others are in more, in lower case.
	few     [8]string
	added   int
	more    map[string]bool
	omitted bool
}

// NewHeaders adds to into, until that holds room bytes. queryName is the shared
// header, and omittedName the one that says that some did not fit.
func NewHeaders(into map[string]string, room int, queryName, omittedName string) Headers {
	for name, value := range into {
		room -= LineSize(name, value)
	}
	room -= LineSize(omittedName, "1")
	return Headers{into: into, room: room, queryName: queryName, omittedName: omittedName}
}

// Add takes any name and value. reserved says that the name is not the sender's to use.
func (h *Headers) Add(name, value string, reserved bool) {
	plain := h.isNew(name) && !reserved && wire.FitName(name) && FitValue(value)

	size, pair := LineSize(name, value), ""
	if !plain {
		pair = url.QueryEscape(name) + "=" + url.QueryEscape(value)
		size = len("&") + len(pair)
		if len(h.query) == 0 {
			size = LineSize(h.queryName, pair)
		}
	}
	switch {
	case size > h.room:
		h.Omit()
		return
	case plain:
		h.into[name] = value
	default:
		h.query = append(h.query, pair)
	}
	h.room -= size
}

// isNew notes a name. Those that differ only in case count as one, as HTTP would merge them.
func (h *Headers) isNew(name string) bool {
	for _, earlier := range h.few[:h.added] {
		if strings.EqualFold(earlier, name) {
			return false
		}
	}
	if h.added < len(h.few) {
		h.few[h.added] = name
		h.added++
		return true
	}
	if h.more == nil {
		h.more = map[string]bool{}
	}
	folded := strings.ToLower(name)
	seen := h.more[folded]
	h.more[folded] = true
	return !seen
}

// Omit notes that a header is left out.
func (h *Headers) Omit() { h.omitted = true }

// Finish comes last, and reports whether no header was left out.
func (h *Headers) Finish() (complete bool) {
	if len(h.query) > 0 {
		h.into[h.queryName] = strings.Join(h.query, "&")
	}
	if h.omitted && h.room >= 0 {
		h.into[h.omittedName] = "1"
	}
	return !h.omitted
}

// FitValue reports whether a header would carry the text unchanged, and it has no tab.
func FitValue(text string) bool { return wire.CheckValue(text) == nil && !strings.Contains(text, "\t") }
