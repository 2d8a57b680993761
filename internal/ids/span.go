package ids

import (
	"strconv"
	"strings"
)

// MaxSpan is the most IDs in a span. It bounds the work that a made-up one can cause.
const MaxSpan = 1 << 16

// Span is Count consecutive IDs of one series, written ep.<series>.<first>-<last>.
// It names the copies of one message. No message carries it.
type Span struct {
	First ID
	Count int
}

// At returns the span's ID number i, from 0.
func (s Span) At(i int) ID { return ID{s.First.Series, s.First.N + uint64(i)} }

// Last returns the span's last ID.
func (s Span) Last() ID { return s.At(s.Count - 1) }

func (s Span) String() string { return s.First.String() + "-" + strconv.FormatUint(s.Last().N, 10) }

// ParseSpan accepts only the spelling that String gives.
func ParseSpan(text string) (Span, bool) {
	head, tail, found := strings.Cut(text, "-")
	if !found {
		return Span{}, false
	}
	first, ok := Parse(head)
	last, err := strconv.ParseUint(tail, 10, 63)
	if !ok || err != nil || last < first.N || last-first.N >= MaxSpan {
		return Span{}, false
	}
	span := Span{first, int(last-first.N) + 1}
	if span.String() != text {
		return Span{}, false
	}
	return span, true
}
