package inbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

func TestALongQueueOfOneKeyTakesTurnsWithOtherSenders(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream := n.asHub().script()
		stream.publish(from("a", 1, 100, wire.Key, "k")...)
		n.open().ok(n.Register(shared(40)))
		n.run()
		n.kill("a1")
		n.reach(counts{pending: 99, waiting: 99, dead: 1})
		stream.publish(from("b", 1, 20, wire.Key, "k")...)
		n.until("r", func(s inbox.RouteStatus) bool { return s.Pending == 119 })
		n.ok(n.DropDead(context.Background(), "r", n.deadLetters()[0].Seq))
		if got := only("b", n.take(50)); !slices.Equal(got, textsOf(from("b", 1, 20))) {
			t.Fatalf("the first 50 had only %q of b", got)
		}
	})
}

func TestAnUrgentMessagePassesItsSendersOthersUnlessOrderIsOwed(t *testing.T) {
	key := []string{wire.Key, "k"}
	for name, c := range map[string]struct {
		adjust   func(*inbox.Route)
		ordinary []string
		urgent   []transport.Message
		want     string
	}{
		"with no keys":          {urgent: []transport.Message{alarm("a", 1), alarm("a", 2)}, want: "a!1 a1 a!2 a2 a3"},
		"with a key of its own": {urgent: []transport.Message{alarm("a", 1, key...)}, want: "a!1 a1 a2 a3"},
		"behind keys":           {ordinary: key, urgent: []transport.Message{alarm("a", 1)}, want: "a!1 a1 a2 a3"},
		"behind its key":        {ordinary: key, urgent: []transport.Message{alarm("a", 1, key...), alarm("a", 2)}, want: "a1 a2 a3 a!1 a!2"},
		"on an ordered route":   {adjust: func(r *inbox.Route) { r.Ordered = true }, urgent: []transport.Message{alarm("b", 1)}, want: "a1 a2 a3 b!1"},
		"behind a global key":   {adjust: func(r *inbox.Route) { r.Global = true }, ordinary: key, urgent: []transport.Message{alarm("b", 1, key...)}, want: "a1 a2 a3 b!1"},
	} {
		for _, hub := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, hub=%v", name, hub), func(t *testing.T) {
				n, r, want := newNode(t, "bolt"), shared(0), strings.Fields(c.want)
				if hub {
					n.asHub()
				}
				if c.adjust != nil {
					c.adjust(&r)
				}
				n.script().publish(append(from("a", 1, 3, c.ordinary...), c.urgent...)...)
				n.open().ok(n.Register(r))
				n.run()
				n.reach(counts{pending: uint64(len(want))})
				n.takes(want...)
			})
		}
	}
}

func TestTheLineMovesWhileEverNewSendersHaveTurns(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt").asHub()
	stream := n.script()
	stream.publish(from("a", 1, 60)...)
	n.open().ok(n.Register(shared(40)))
	n.run()
	n.holds("a", "backlog")
	var got []string
	for i := range 100 {
		sender, number := string(rune('b'+i%20)), i/20+1
		stream.publish(from(sender, number, number)...)
		n.until("r", func(s inbox.RouteStatus) bool { return s.Senders[sender].Received == uint64(number) })
		got = append(got, n.take(1)...)
	}
	if line := only("a", got); len(line) < 3 {
		t.Fatalf("only %q of the line ran among 100", line)
	}
}

func TestATurnPassesNoMessageOfItsLaneThatARestartHasInterrupted(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream := n.script()
		restart := func() { n.open().ok(n.Register(shared(0))) }
		for i := 1; i <= 6; i++ {
			stream.publish(alarm("a", i))
		}
		restart()
		n.run()
		n.reach(counts{pending: 6})
		_, err := n.Claim(t.Context(), "r", inbox.ClaimOptions{Max: 4})
		n.ok(err)
		restart()
		n.run()
		n.takes("a!1", "a!2", "a!3", "a!4", "a!5", "a!6")

		stream.publish(alarm("a", 7, wire.TTL, "1h"), alarm("a", 8, wire.TTL, "1h"))
		n.reach(counts{pending: 2, done: 6})
		restart()
		n.claim(0) // The two now wait for the broker's time.
		stream.publish(alarm("a", 9))
		n.run()
		n.reach(counts{pending: 3, done: 6})
		n.takes("a!7", "a!8", "a!9")
	})
}
