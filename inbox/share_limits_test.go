package inbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

func TestOneSendersRetriesHoldNoOtherBack(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt").asHub()
	stream := n.script()
	stream.publish(from("a", 1, 100)...)
	n.open().ok(n.Handle(shared(40), func(ctx context.Context, tx tx, m inbox.Message) error {
		if m.Sender == "a" {
			return inbox.RetryAfter(time.Hour, errBoom)
		}
		return n.record(ctx, tx, m)
	}))
	n.run()
	n.holds("a", "backlog")
	stream.publish(from("b", 1, 100)...)
	n.reach(counts{pending: 40, done: 100})
	n.wrote(textsOf(from("b", 1, 100))...)
}

func TestMessagesThatNoAccountCoversStillTakeRoom(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt").asHub()
	n.cfg.Quota = 100_000
	stream := n.script()
	stream.publish(padded(1000, from("a", 1, 300, wire.Key, "k"))...)
	n.open().ok(n.Register(shared(0)))
	n.run()
	n.kill("a1")
	n.holds("a", "full")
	n.stop()
	// This leaves the accounts as an upgrade does.
	n.damage(func(key, _ []byte) bool { return len(key) > 1 && key[0] == layout.Inbox && key[1] == 'r' })
	n.open().ok(n.Register(shared(0)))
	n.run()
	n.holds("a", "full")
	stream.publish(padded(2000, []transport.Message{alarm("b", 1)})...)
	n.takes("b!1")
}

func TestHeldSendersOfARouteThatIsFullSaySoAndCauseNoWrites(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt").asHub()
	n.cfg.Quota = 50_000
	stream := n.script()
	for _, sender := range []string{"a", "b"} {
		for i := 1; i <= 800; i++ {
			stream.publish(from(sender, i, i, wire.Key, fmt.Sprint("key", i), wire.Version, "1")...)
		}
	}
	r := shared(0, func(r *inbox.Route) { r.Versions = inbox.NewestWins })
	n.open().ok(n.Register(r))
	n.run()
	n.holds("b", "full")
	n.open().ok(n.Handle(r, func(context.Context, tx, inbox.Message) error { return nil }))
	n.run()
	n.until("r", func(s inbox.RouteStatus) bool {
		return s.Pending+s.Processing == 0 && s.Bytes > 49_000 && strings.Contains(s.Stalled, "give it a key retention")
	})
	// A last message may have been on its way.
	n.eventually(func() string {
		before := n.commits.Load()
		time.Sleep(1500 * time.Millisecond)
		return map[bool]string{true: "the route keeps writing"}[n.commits.Load() > before]
	})
}

func TestAnAlarmThatCameEarlyIsNotFetchedAgainThoughItsIDIsForgotten(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt").asHub()
	n.cfg.Quota = 100_000
	stream := n.script()
	stream.publish(padded(1000, from("a", 1, 60, wire.Key, "k"))...)
	n.open().ok(n.Register(shared(0)))
	n.SetMaxRanges(8)
	n.run()
	n.kill("a1")
	n.holds("a", "full")
	stream.publish(alarm("a", 1))
	n.takes("a!1")
	stream.publish(from("a", 61, 61, wire.Key, "k")...)
	for i := 1; i < 60; i += 2 { // Each takes a range of its own.
		stream.publish(from("b", i, i)...)
		n.take(1)
	}
	n.ok(n.DropDead(t.Context(), "r", n.deadLetters()[0].Seq))
	n.takes(textsOf(from("a", 2, 61))...)
	n.drained(91)
}

func TestAnAlarmThatCameEarlyAndIsTooLargeDiesOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt").asHub()
	large := alarm("a", 1, transport.OmittedHeader, "too large")
	n.script().publish(slices.Concat(from("a", 1, 30), []transport.Message{large}, from("a", 31, 31))...)
	n.open().ok(n.Register(shared(16)))
	n.run()
	n.take(31)
	n.reach(counts{done: 31, dead: 1})
}
