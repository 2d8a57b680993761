package mqtt

import (
	"testing"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
)

func TestOnlyABrokerThatCountsItsPacketsShowsGaps(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ids  []uint16
		want int
	}{
		"consecutive":            {[]uint16{7, 8, 9, 10, 11}, 0},
		"two gaps":               {[]uint16{1, 2, 3, 4, 10, 12}, 6},
		"wrapping":               {[]uint16{65532, 65533, 65534, 65535, 1, 2, 4}, 1},
		"a gap across the wrap":  {[]uint16{65530, 65531, 65532, 65533, 2}, 3},
		"a gap of most of them":  {[]uint16{997, 998, 999, 1000, 61001}, 60000},
		"random":                 {[]uint16{900, 17, 18, 40000, 5}, 0},
		"the lowest that's free": {[]uint16{1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 7}, 0},
	} {
		var s sequence
		got := 0
		for _, id := range c.ids {
			m := &client.Message{ID: id, QoS: 1}
			got += s.gapBefore(m)
			s.advance(m)
		}
		if got != c.want {
			t.Errorf("%s: %d are missing, want %d", name, got, c.want)
		}
	}
}

func TestARedeliveredMessageIsNoGap(t *testing.T) {
	t.Parallel()
	var s sequence
	for id := range uint16(50) {
		s.advance(&client.Message{ID: id + 1})
	}
	s.reconnected(true)
	if gap := s.gapBefore(&client.Message{ID: 40, Duplicate: true}); gap != 0 {
		t.Errorf("%d are missing", gap)
	}
}
