package inbox_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func sized(size int, m transport.Message) transport.Message {
	m.Data = []byte(strings.Repeat("x", size))
	return m
}

func TestExpiredCommandsGiveWayToAFreshOne(t *testing.T) {
	for _, claimed := range []bool{false, true} {
		t.Run(fmt.Sprint("claimed=", claimed), func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				const total = 1500
				n.cfg.Quota = 1_000_000
				log, stream := n.keepLog(), n.script()
				want := []string{}
				for i := range total {
					stream.publish(sized(1000, asking(i+1, wire.TTL, "1ms")))
					want = append(want, fmt.Sprint(i+1, " expired"))
				}
				stream.publish(msg("fresh"))
				n.open().noteReceipts()
				if claimed {
					n.ok(n.Register(route()))
					n.run()
					n.until("r", func(s inbox.RouteStatus) bool { return s.Pending+s.Expired == total+1 })
					n.ok(n.done(n.claim(patience, "fresh")[0].Lease))
				} else {
					n.ok(n.Handle(route(), succeed))
					n.run()
				}
				s := n.until("r", func(s inbox.RouteStatus) bool { return s.Done == 1 })
				if s.Expired != total || s.Evicted+s.Dead != total || s.Dead < 700 || n.deadLetters()[0].Seq != s.Evicted+1 {
					t.Errorf("the status is %+v, want only the oldest evicted", s)
				}
				if s.Bytes > n.cfg.Quota {
					t.Errorf("the route holds %d bytes", s.Bytes)
				}
				n.wrote(want...)
				if log.Count("give way") != 1 {
					t.Errorf("the log says so %d times, want once", log.Count("give way"))
				}
			})
		})
	}
}

func TestOnlyExpiredDeadLettersGiveWay(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Quota = 10_000
		stream := n.script()
		n.ok(n.open().Handle(route(oneTry), func(context.Context, tx, inbox.Message) error { return errBoom }))
		n.run()
		stream.publish(sized(4000, numbered(1, wire.TTL, "0s")), sized(4000, numbered(2)))
		n.reach(counts{dead: 2})
		n.retryAll(inbox.DeadOptions{Expired: true}, 1, 0)
		n.reach(counts{dead: 2})
		stream.publish(sized(4000, numbered(3)))
		if s := n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "drop its 2 dead letters") }); s.Evicted != 0 {
			t.Errorf("%d were evicted", s.Evicted)
		}
		n.dropAll(inbox.DeadOptions{}, 2)
		n.reach(counts{dead: 1})
	})
}

func TestExpiredDeadLettersGiveWayToAnotherRoute(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Quota = 40_000
		stream := n.script()
		n.ok(n.open().Handle(route(), succeed))
		n.ok(n.Handle(inbox.Route{Name: "other", Subject: "t"}, succeed))
		n.run()
		stream.publish(repeated(5, sized(5000, msg("", wire.TTL, "0s")))...)
		n.reach(counts{dead: 5})
		stream.publish(on("t", sized(20_000, msg(""))))
		n.finished("other", 1)
		if s := n.reach(counts{dead: 3}); s.Evicted != 2 {
			t.Errorf("%d were evicted, want 2", s.Evicted)
		}
	})
}

func TestAMessageThatCanNeverFitIsADeadLetterThatARewindMakesGood(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream := n.script()
		start := func(quota int64) {
			n.cfg.Quota = quota
			n.ok(n.open().noteReceipts().Handle(route(strict), succeed))
			n.ok(n.Register(inbox.Route{Name: "near", Subject: "near", Local: true}))
			n.run()
		}
		start(40_000)
		// The first is within the quota, but not within the route's share.
		stream.publish(sized(35_000, asking(1, wire.Key, "a", wire.Version, "1")), asking(2, wire.Key, strings.Repeat("k", 50_000)), asking(3))
		n.reach(counts{done: 1, dead: 2})
		if got := n.deadLetters()[0]; got.Size != 0 || got.MessageID != id(1, 1) || !strings.Contains(got.Errors[0], "raise the quota") || !strings.Contains(got.Errors[0], "sequence 1") {
			t.Errorf("the dead letter is %+v", got)
		}
		n.is(n.RetryDead(t.Context(), "r", 1), store.ErrConflict)
		n.is(n.db.Update(t.Context(), func(tx tx) error { return n.Deliver(t.Context(), tx, on("near", sized(35_000, msg("")))) }), store.ErrTooLarge)

		start(1_000_000)
		n.dropAll(inbox.DeadOptions{}, 2)
		n.ok(n.Rewind(t.Context(), "r", inbox.RewindOptions{Seq: 1}))
		n.reach(counts{done: 3, duplicates: 1})

		start(40_000)
		n.ok(n.Rewind(t.Context(), "r", inbox.RewindOptions{Seq: 1}))
		n.reach(counts{done: 3, duplicates: 4})
		n.wrote("1 dead", "2 dead", "3 done", "1 done", "2 done")
	})
}

func TestEventIDsGiveWayToALargeMessage(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Quota = 10_000
		stream := n.script()
		n.ok(n.open().Handle(route(), succeed))
		n.run()
		for i := range 30 {
			stream.publish(msg("", wire.Event, fmt.Sprint(i)))
		}
		stream.publish(sized(8000, msg("")))
		if s := n.reach(counts{done: 31}); s.RemembersAfterSeq == 0 {
			t.Errorf("the status is %+v, want it to say what was forgotten", s)
		}
	})
}

func TestOddHeadersAndSubjectsStopNoRoute(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.SenderInSubject = true
		stream, huge := n.script(), strings.Repeat("x", 20_000)
		var runs []string
		for i := range 200 {
			runs = append(runs, id(byte(i+2), 1)+":1")
		}
		n.ok(n.open().Handle(route(strict, func(r *inbox.Route) { r.Subject = ">" }), succeed))
		n.run()
		stream.publish(
			on(huge+".x", numbered(1)), numbered(2, wire.Key, huge, wire.Version, "2"), numbered(3, wire.Dropped, strings.Join(runs, ",")),
			numbered(4, wire.TTL, "2562047h"), numbered(5, wire.TTL, "-1s"), numbered(6, wire.TTL, "9999999h"), numbered(7, wire.TTL, "60"))
		s := n.reach(counts{done: 3, dead: 3, pending: 1, waiting: 1})
		if len(s.Stalled) > 300 || s.Senders["s"].Dropped != 17 {
			t.Errorf("the cause takes %d bytes, and %d runs were noted", len(s.Stalled), s.Senders["s"].Dropped)
		}
	})
}
