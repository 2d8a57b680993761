package outbox

import (
	"context"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/transport"
)

// refilled is a stream that lacks a sequence at the first read, and reaches it from then on.
type refilled struct {
	transport.Session // nothing else is called
	later             transport.Anchor
	reads             int
}

func (s *refilled) Holds(context.Context, transport.Anchor) (bool, error) { return true, nil }

func (s *refilled) Anchor(_ context.Context, stream string, seq uint64) (transport.Anchor, error) {
	s.reads++
	if s.reads == 1 {
		return transport.Anchor{Stream: stream, Seq: seq}, nil
	}
	return s.later, nil
}

func TestOthersWhoPublishDuringAReadBackHideNoLoss(t *testing.T) {
	own := ids.ID{Series: ids.Series{1}, N: 2}
	for name, c := range map[string]struct {
		later transport.Anchor
		lost  bool
	}{
		"another's message has the place": {transport.Anchor{Seq: 2, Time: time.Unix(1, 0), ID: "other"}, true},
		"the message is there after all":  {transport.Anchor{Seq: 2, Time: time.Unix(1, 0), ID: own.String()}, false},
		"the message was consumed":        {transport.Anchor{Seq: 2}, false},
	} {
		d := lossDetector{session: &refilled{later: c.later}}
		_, err := d.readBack(t.Context(), "UP", &proof{seq: 2, messages: []idRange{{own, 1}}}, 0)
		if lost := err != nil; lost != c.lost {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
