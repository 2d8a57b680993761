package inbox

import "time"

// A handler of HandleBatch gets at most maxBulk messages. After a failure it gets
// fewer, down to minBulk, so that a run of bad messages does not cost a full batch each.
const minBulk, maxBulk = 16, 1000

// sizer says how many messages a handler of HandleBatch gets next.
type sizer struct {
	timeout time.Duration
	size    int
	// doubt counts the next messages, among which is one that has failed a whole batch.
	doubt int
	// each is how long the last batch took for each message.
	each time.Duration
}

func (s *sizer) limit() int {
	if s.doubt > 0 {
		return min((s.doubt+1)/2, s.size)
	}
	return s.size
}

// learn takes the outcomes of a batch of n. With none, it has failed as a whole.
func (s *sizer) learn(n int, outcomes Outcomes, took time.Duration) {
	tried, failed := outcomes.count()
	s.each = took / time.Duration(n)
	switch {
	case took >= s.timeout && tried == failed:
		s.size = max(n/2, 1)
	case took < s.timeout/3: // Twice as many will fit too.
		s.size = min(max(s.size, 2*n), maxBulk)
	}
	switch {
	case len(outcomes) == 0:
		s.doubt = n
	case failed > 0:
		s.size, s.doubt = min(s.size, max(2*tried, minBulk)), 0
	default:
		s.doubt = max(s.doubt-tried, 0)
	}
}
