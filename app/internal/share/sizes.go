package share

import "slices"

// maxSpans bounds the memory of a node, and the error of an estimate to about an
// eighth of its bytes.
const maxSpans = 16

// span is some consecutive messages of a node, which count as equally large.
type span struct {
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
}

// part returns the bytes of n messages like those of s.
func (s span) part(n int64) int64 {
	return int64(float64(s.Bytes) / float64(max(s.Messages, 1)) * float64(n))
}

func (s span) plus(t span) span { return span{s.Messages + t.Messages, s.Bytes + t.Bytes} }

// sizes is a queue of messages that knows roughly how large the oldest ones are.
type sizes struct {
	spans []span // the oldest first
	total span
}

// add appends messages. To stay small, it joins the two neighbours with the fewest bytes.
func (q *sizes) add(s span) {
	q.spans, q.total = append(q.spans, s), q.total.plus(s)
	if len(q.spans) <= maxSpans {
		return
	}
	least := 0
	for i := range maxSpans {
		if q.spans[i].Bytes+q.spans[i+1].Bytes < q.spans[least].Bytes+q.spans[least+1].Bytes {
			least = i
		}
	}
	q.spans[least] = q.spans[least].plus(q.spans[least+1])
	q.spans = slices.Delete(q.spans, least+1, least+2)
}

// keep drops all but the newest n messages.
func (q *sizes) keep(n int64) {
	for q.total.Messages > max(n, 0) {
		oldest := &q.spans[0]
		gone := *oldest
		if extra := q.total.Messages - n; extra < gone.Messages {
			gone = span{extra, oldest.part(extra)}
		}
		less := span{-gone.Messages, -gone.Bytes}
		*oldest, q.total = oldest.plus(less), q.total.plus(less)
		if oldest.Messages == 0 {
			q.spans = slices.Delete(q.spans, 0, 1)
		}
	}
}
