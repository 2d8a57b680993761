package rabbitmq

import (
	"crypto/sha256"
	"slices"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// A sieve tells the repeats in one batch from the new messages.
//
// A dead letter does not use up its ID, since its publisher may well send it again. It is
// remembered with its payload instead, and only the broker's redelivery of that is dropped.
type sieve struct {
	recent     *recent
	deliveries []delivery
	records    []bridge.Record
	// passed says which were no repeats, and latest has the index of the last such with each ID.
	passed []bool
	latest map[digest]int
}

func newSieve(r *recent, deliveries []delivery) *sieve {
	n := len(deliveries)
	s := &sieve{recent: r, deliveries: deliveries, records: make([]bridge.Record, n), passed: make([]bool, n), latest: make(map[digest]int, n)}
	for i := range deliveries {
		s.records[i].Message = deliveries[i].message
	}
	return s
}

// repeat is a [bridge.Batch.Repeat].
func (s *sieve) repeat(i int) bool {
	d := &s.deliveries[i]
	if d.id == (digest{}) {
		return false
	}
	// After a rollback, latest may point at i or beyond.
	twin, found := s.latest[d.id]
	repeat := found && twin < i && !s.records[twin].Dead || s.recent.has(d.id) || d.redelivered && s.recent.has(deadID(d))
	s.passed[i] = !repeat
	if !repeat {
		s.latest[d.id] = i
	}
	return repeat
}

// ids returns what there is to remember of the records from first up to end.
func (s *sieve) ids(first, end int) []digest {
	ids := make([]digest, 0, end-first)
	for i := first; i < end; i++ {
		switch {
		case !s.passed[i]:
		case s.records[i].Dead:
			ids = append(ids, deadID(&s.deliveries[i]))
		default:
			ids = append(ids, s.deliveries[i].id)
		}
	}
	return ids
}

func deadID(d *delivery) digest {
	payload := sha256.Sum256(d.message.Data)
	return digestOf(string(slices.Concat(d.id[:], payload[:])))
}
