package outbox

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/transport"
)

// stuckChecks is a link on which anchors are not read back while stuck is set.
type stuckChecks struct {
	transport.Link
	stuck   atomic.Bool
	waiting atomic.Int32
	session *stuckSession
}

type stuckSession struct {
	transport.Session
	link *stuckChecks
}

func (l *stuckChecks) Session(ctx context.Context) (transport.Session, error) {
	s, err := l.Link.Session(ctx)
	if err == nil && (l.session == nil || l.session.Session != s) {
		l.session = &stuckSession{s, l}
	}
	return l.session, err
}

func (s *stuckSession) Anchor(ctx context.Context, stream string, seq uint64) (transport.Anchor, error) {
	s.link.waiting.Add(1)
	defer s.link.waiting.Add(-1)
	for s.link.stuck.Load() && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return s.Session.Anchor(ctx, stream, seq)
}

func TestACheckInABacklogGivesWayToAnUrgentMessage(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		link := &stuckChecks{Link: r.link}
		link.stuck.Store(true)
		r.link = link
		r.put(numbered(0, 2000, 100)...)
		relay := newRelay(r.Outbox, nil)
		relay.pacer.batchSize = 20_000 // so that the backlog takes several batches
		stop := wait.Run(t, relay.run)
		defer stop()
		wait.Until(t, "a check is stuck", func() bool { return link.waiting.Load() > 0 })
		before := r.server.Count("S")

		r.put(Message{Subject: "s.alarm", Lane: UrgentLane, Data: []byte("alarm")})
		wait.Until(t, "the alarm has passed the check", func() bool { return r.server.Count("S") > before })
		link.stuck.Store(false)
		wait.Until(t, "all is stored", func() bool { return r.server.Count("S") > 2000 })
		r.wantStream(slices.Concat(numbers(0, before), []string{"alarm"}, numbers(before, 2000))...)
		r.until("all is saved as sent", func(s Status) bool { return s.Pending == 0 && s.Stalled == "" })
		if strings.Contains(r.logged.String(), "held up") {
			t.Errorf("giving way counted as a failure:\n%s", r.logged.String())
		}
	})
}

func TestOnlyAFarLinkSkipsItsCheckForAnUrgentMessageThatWaits(t *testing.T) {
	for batchTime, skipped := range map[time.Duration]bool{minBatchTime: false, maxBatchTime: true} {
		t.Run(batchTime.String(), func(t *testing.T) {
			r := offline(t, Config{})
			relay, _ := r.byHand()
			r.put(numbered(0, 3, 4)...)
			r.sendBatch(relay)
			relay.acks.streams["S"].stream.Adjacent = true
			relay.pacer.full, relay.pacer.batchTime = true, batchTime
			r.put(Message{Subject: "s.alarm", Lane: UrgentLane})
			r.must(relay.checkpointOrGiveWay(t.Context()))
			if relay.windows.unsaved() != skipped {
				t.Errorf("the progress is unsaved: %v", !skipped)
			}
		})
	}
}
