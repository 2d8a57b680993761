package inbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

func TestOtherSendersPassAFloodThatWaitsInTheStream(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.asHub().connect(t).open()
		n.ok(n.Register(shared(40)))
		n.send(slices.Concat(from("a", 1, 300), from("b", 1, 2), []transport.Message{alarm("c", 1)})...)
		n.run()
		n.reach(counts{pending: 43})
		n.holds("a", "the backlog is under its limit of 40")
		n.takes("b1", "c!1", "a1", "b2")

		positions, err := n.Positions(context.Background())
		n.ok(err)
		if len(positions) != 2 || positions[0].Stored.Seq != 303 || positions[1].Filter != "s.a.>" || positions[1].Stored.Seq != 40 {
			t.Fatalf("the positions are %+v, want the route at 303 and a at 40", positions)
		}
		n.open().ok(n.Register(shared(40)))
		n.run()
		n.takes(textsOf(from("a", 2, 300))...)
		if s := n.drained(303); s.Duplicates+s.Removed+s.Senders["a"].Missing > 0 || s.Stalled != "" {
			t.Fatalf("the route ends at %+v", s)
		}
	})
}

func TestAFloodThatEndsWhileItIsPassedOverIsFetchedToItsEnd(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		flood := from("a", 1, 3000) // The stream gives that in three batches.
		n.asHub().script().publish(flood...)
		n.open().ok(n.Register(shared(400)))
		n.run()
		n.eventually(func() string {
			positions, err := n.Positions(context.Background())
			n.ok(err)
			if positions[0].Stored.Seq < 3000 {
				return fmt.Sprintf("the positions are %+v", positions)
			}
			return ""
		})
		n.open().ok(n.Handle(shared(400), n.record))
		n.run()
		n.drained(3000)
		n.wrote(textsOf(flood)...)
	})
}

func TestTwoFloodsTakeTurns(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.asHub().script().publish(slices.Concat(from("a", 1, 400), from("b", 1, 400))...)
		n.open().ok(n.Register(shared(16)))
		n.run()
		n.holds("b", "backlog")
		got := n.take(400)
		if a := len(only("a", got)); a < 100 || a > 300 {
			t.Fatalf("a had %d of the first 400 turns", a)
		}
		got = append(got, n.take(400)...)
		for _, sender := range []string{"a", "b"} {
			if !slices.Equal(only(sender, got), textsOf(from(sender, 1, 400))) {
				t.Fatalf("the messages of %s came as %q", sender, only(sender, got))
			}
		}
	})
}

func TestASenderStuckOnADeadKeyLeavesRoomForOthers(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Quota = 100_000
		stream, flood := n.asHub().script(), padded(1000, from("a", 1, 300, wire.Key, "k"))
		stream.publish(flood...)
		n.open().ok(n.Register(shared(0)))
		n.run()
		n.kill("a1")
		n.holds("a", "the inbox is full for sender a")
		n.until("r", func(s inbox.RouteStatus) bool { return s.Waiting == s.Pending }) // No claim has to do that.

		stream.publish(padded(1000, from("b", 1, 100))...)
		n.takes(textsOf(from("b", 1, 100))...)
		stream.publish(alarm("a", 1))
		n.takes("a!1")

		n.ok(n.DropDead(context.Background(), "r", n.deadLetters()[0].Seq))
		n.takes(textsOf(flood[1:])...)
		if s := n.drained(400); s.Duplicates > 0 {
			t.Fatalf("%d messages count as duplicates", s.Duplicates)
		}
	})
}

func TestSendersThatGetStuckOneAfterAnotherLeaveRoomForAnAlarm(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		n.cfg.Quota = 400_000
		stream := n.asHub().script()
		n.open().ok(n.Register(shared(0)))
		n.run()
		for _, sender := range strings.Split("abcdefghijklmnopqrstuvwxy", "") {
			stream.publish(padded(1000, from(sender, 1, 400, wire.Key, "k"))...)
			n.kill(sender + "1")
			n.holds(sender, "full")
		}
		stream.publish(padded(1000, []transport.Message{alarm("z", 1)})...)
		n.takes("z!1")
	})
}

func TestAnUrgentMessageOfAHeldSenderComesEarlyButNotAheadOfItsKey(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream := n.asHub().script()
		stream.publish(slices.Concat(from("a", 1, 30), from("a", 31, 31, wire.Key, "k"))...)
		stream.publish(alarm("a", 1), alarm("a", 2, wire.Key, "k"), alarm("a", 3))
		n.open().ok(n.Register(shared(16)))
		n.run()
		n.reach(counts{pending: 17})
		n.takes("a!1")
		got := n.take(33)
		if at := slices.Index(got, "a31"); at < 0 || !slices.Equal(only("a!", got[at:]), []string{"a!2", "a!3"}) {
			t.Fatalf("the rest came as %q", got)
		}
		if s := n.drained(34); s.Duplicates > 0 {
			t.Fatalf("%d messages count as duplicates", s.Duplicates)
		}
	})
}

func TestNoSenderIsPassedOverInAStreamThatRemovesWhatWasRead(t *testing.T) {
	for _, retention := range []natsjs.RetentionPolicy{natsjs.WorkQueuePolicy, natsjs.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			stream := natstest.Stream{Name: "S", Subjects: []string{"s.>"}, Adjust: func(c *natsjs.StreamConfig) { c.Retention = retention }}
			n := newNode(t, "bolt").asHub().connect(t, stream).open()
			n.ok(n.Register(shared(8)))
			n.run()
			n.eventually(func() string {
				return map[bool]string{true: "no consumer"}[n.stream(t).CachedInfo().State.Consumers == 0]
			})
			n.send(from("a", 1, 50)...)
			n.until("r", func(s inbox.RouteStatus) bool { return s.Pending == 8 && strings.Contains(s.Stalled, "backlog") })
			n.takes(textsOf(from("a", 1, 50))...)
		})
	}
}

func TestAHeldSenderLosesNothingWhateverBefallsTheStreamOrTheStore(t *testing.T) {
	isHold := func(key, _ []byte) bool { return len(key) > 1 && key[0] == layout.Inbox && key[1] == 'b' }
	isCounters := func(key, _ []byte) bool { return len(key) > 1 && key[0] == layout.Inbox && key[1] == 'r' }
	rewind := func(seq uint64) func(*node, string) {
		return func(n *node, _ string) { n.ok(n.Rewind(context.Background(), "r", inbox.RewindOptions{Seq: seq})) }
	}
	for name, befall := range map[string]func(n *node, snapshot string){
		"a rollback": func(n *node, snapshot string) {
			n.server.Restore(snapshot)
			n.send(from("a", 21, 60)...)
		},
		"a new stream": func(n *node, _ string) {
			n.server.DeleteStream("S")
			n.server.CreateStream(streamS)
			n.send(from("a", 5, 60)...)
		},
		"a rewind to the start": rewind(0),
		"a rewind within":       rewind(30),
		"a damaged hold":        func(n *node, _ string) { n.damage(isHold) },
		"a lost hold":           func(n *node, _ string) { n.lose(isHold) },
		"damaged counters":      func(n *node, _ string) { n.damage(isCounters) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, "bolt").asHub().connect(t)
			n.send(from("a", 1, 20)...)
			snapshot := n.server.Snapshot()
			n.send(append(from("a", 21, 60), alarm("b", 1), alarm("c", 1))...)
			n.open().ok(n.Register(shared(8)))
			n.run()
			n.reach(counts{pending: 10})
			n.takes("b!1")
			n.kill("c!1")

			n.stop()
			befall(n, snapshot)
			n.open().ok(n.Register(shared(8)))
			n.run()
			n.takes(textsOf(from("a", 1, 60))...)
			n.send(from("a", 61, 61)...)
			n.takes("a61")
			n.until("r", func(s inbox.RouteStatus) bool { return s.Pending == 0 && s.Dead == 1 && len(s.Held) == 0 })
		})
	}
}

func TestWhatRetentionTakesFromAHeldSenderIsCounted(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt").asHub().connect(t).open()
	n.ok(n.Register(shared(8)))
	n.send(from("a", 1, 30)...)
	n.run()
	n.holds("a", "backlog")
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	n.ok(n.stream(t).Purge(ctx))
	n.takes(textsOf(from("a", 1, 8))...)
	if s := n.drained(8); s.Removed != 22 {
		t.Fatalf("%d sequences count as removed, want 22", s.Removed)
	}
}
