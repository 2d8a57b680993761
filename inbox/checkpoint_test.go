package inbox_test

import (
	"context"
	"errors"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/transport"
)

// visits is a link that reads only when it is told to, and then breaks after
// the first batch.
type visits struct {
	transport.Link
	begin chan struct{}
	ended chan error
}

type visit struct {
	transport.Session
	ended chan<- error
}

func (v visits) Session(ctx context.Context) (transport.Session, error) {
	select {
	case <-v.begin:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s, err := v.Link.Session(ctx)
	return visit{s, v.ended}, err
}

func (v visit) Read(ctx context.Context, q transport.Query, accept func(transport.Batch) error) error {
	v.ended <- v.Session.Read(ctx, q, func(b transport.Batch) error { return errors.Join(accept(b), transport.ErrDown) })
	return transport.ErrDown
}

// quietNode has route r on a stream that keeps five messages. Its visit puts
// messages of others there, and has the route look.
func quietNode(t *testing.T, n *node) (start func(), visit func(others int)) {
	n.connect(t, natstest.Stream{Name: "S", Subjects: []string{"s.>", "others"}, Adjust: func(c *natsjs.StreamConfig) { c.MaxMsgs = 5 }})
	link := visits{n.link, make(chan struct{}), make(chan error)}
	n.link = link
	start = func() {
		n.ok(n.open().Handle(route(), n.record))
		n.ok(n.Handle(inbox.Route{Name: "near", Subject: "near", Local: true}, n.record))
		n.run()
	}
	visit = func(others int) {
		for range others {
			n.server.Publish(on("others", msg("")))
		}
		link.begin <- struct{}{}
		n.is(<-link.ended, transport.ErrDown)
	}
	start()
	visit(0)
	return start, visit
}

func (n *node) mayHaveMissed(want uint64) {
	n.t.Helper()
	if got := n.status("r").Removed; got != want {
		n.t.Fatalf("%d count as removed, want %d", got, want)
	}
}

func TestQuietRouteCountsOnlyWhatItHadNoChanceToSee(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		start, visit := quietNode(t, n)
		before := n.commits.Load()
		visit(4)
		visit(4)
		n.mayHaveMissed(0)
		if n.commits.Load() != before {
			t.Errorf("an idle route made %d commits", n.commits.Load()-before)
		}
		start() // The stop finds the link down.
		visit(4)
		n.mayHaveMissed(0)
		visit(7)
		n.mayHaveMissed(2)
		start()
		visit(0)
		n.mayHaveMissed(2)
	})
}

func TestQuietRoutesProgressIsSavedByOtherCommits(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		start, visit := quietNode(t, n)
		visit(4)
		n.deliver(on("near", msg("a")))
		n.until("near", func(s inbox.RouteStatus) bool { return s.Done == 1 })
		n.refusal.Store(&errBoom) // As in a power cut, the stop saves nothing.
		n.stop()
		n.refusal.Store(nil)
		start()
		visit(4)
		n.mayHaveMissed(0)
	})
}

func TestQuietRoutesProgressDoesNotUndoARewind(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		link := n.connect(t, natstest.Stream{Name: "S", Subjects: []string{"s.>", "others"}}).link
		n.publish("a")
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		n.reach(counts{done: 1})

		brief := visits{link, make(chan struct{}), make(chan error)}
		n.link = brief
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		n.server.Publish(on("others", msg("")))
		brief.begin <- struct{}{}
		n.is(<-brief.ended, transport.ErrDown)
		n.ok(n.Rewind(t.Context(), "r", inbox.RewindOptions{}))

		n.link = link
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		n.reach(counts{done: 1, duplicates: 1})
	})
}

func TestASequenceRemovedUnderTwoPrefixesCountsOnce(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.connect(t, natstest.Stream{Name: "S", Subjects: []string{"own.>", "all.>"}, Adjust: func(c *natsjs.StreamConfig) { c.MaxMsgs = 2 }})
		n.cfg.Prefixes = []string{"own", "all"}
		readBoth := func(done uint64) {
			n.server.Publish(on("own.s.a", msg("")))
			n.server.Publish(on("all.s.a", msg("")))
			n.ok(n.open().Handle(route(), n.record))
			n.run()
			n.reach(counts{done: done})
		}
		readBoth(2)
		n.stop()
		for range 3 {
			n.server.Publish(on("own.s.a", msg("")))
		}
		readBoth(4)
		n.mayHaveMissed(4) // The reader of own had yet to pass the first message to all.
	})
}
