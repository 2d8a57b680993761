package jetstream_test

import (
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// anchoring is a hub, and a node with one of the ways to read back.
type anchoring struct {
	*natstest.Server
	t    *testing.T
	opts jetstream.Options
}

func eachWayToReadBack(t *testing.T, adjust func(*natsjs.StreamConfig), test func(*testing.T, anchoring)) {
	for name, opts := range map[string]jetstream.Options{
		"get":        {},
		"direct get": {User: "direct", Password: "pw"},
		"last own":   enrolledNode(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := natstest.Start(t, natstest.Options{Config: enrolled})
			createUp(srv, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) {
				c.AllowDirect = true
				adjust(c)
			}})
			test(t, anchoring{srv, t, opts})
		})
	}
}

func asItIs(*natsjs.StreamConfig) {}

func (h anchoring) sendAndAnchor(from, to int) transport.Anchor {
	h.t.Helper()
	s := connect(h.t, h.URL(), h.opts)
	a, err := s.Anchor(within(h.t), "UP", send(h.t, s, numbered("up.n1.a", from, to)))
	check(h.t, err)
	return a
}

func (h anchoring) want(when string, a transport.Anchor, held bool) {
	h.t.Helper()
	if got := holds(h.t, connect(h.t, h.URL(), h.opts), a); got != held {
		h.t.Errorf("%s, Holds(%+v) is %v", when, a, got)
	}
}

func (h anchoring) stream() natsjs.Stream {
	stream, err := h.JetStream().Stream(within(h.t), "UP")
	check(h.t, err)
	return stream
}

func TestARollbackBreaksJustTheAnchorsAfterIt(t *testing.T) {
	t.Parallel()
	eachWayToReadBack(t, asItIs, func(t *testing.T, h anchoring) {
		first, second := h.sendAndAnchor(1, 5), h.sendAndAnchor(6, 10)
		if want := h.Messages("UP")[9]; second.Seq != 10 || second.ID != "up.n1.a/10" || !second.Time.Equal(want.Time) || second.Denied {
			t.Fatalf("the anchor is %+v", second)
		}
		snapshot := h.Snapshot()
		third := h.sendAndAnchor(11, 15)
		h.want("after a restart", second, true)
		h.want("at first", third, true)

		h.Restore(snapshot)
		h.want("after the rollback", third, false)
		publish(h.Server, numbered("up.n2.a", 1, 20))
		h.want("when others have passed it", third, false)
		h.want("before the rollback's point", second, true)
		h.want("long before it", first, true)
	})
}

func TestAResentMessageDoesNotMendItsOldAnchor(t *testing.T) {
	t.Parallel()
	eachWayToReadBack(t, asItIs, func(_ *testing.T, h anchoring) {
		snapshot := h.Snapshot()
		lost := h.sendAndAnchor(1, 5)
		h.Restore(snapshot)
		h.want("after the resend", h.sendAndAnchor(1, 5), true)
		h.want("with the same ID at its sequence", lost, false)
	})
}

func TestADeletedOrRecreatedStreamHoldsNothing(t *testing.T) {
	t.Parallel()
	eachWayToReadBack(t, asItIs, func(t *testing.T, h anchoring) {
		a := h.sendAndAnchor(1, 5)
		cfg := h.stream().CachedInfo().Config
		h.DeleteStream("UP")
		h.want("when it is missing", a, false)
		_, err := h.JetStream().CreateStream(within(t), cfg)
		check(t, err)
		h.sendAndAnchor(6, 20)
		h.want("when it is new and longer", a, false)
		check(t, h.stream().Purge(within(t)))
		h.want("when it is new and purged", a, false)
	})
}

func TestWhatRetentionRemovedCountsAsHeld(t *testing.T) {
	t.Parallel()
	for name, adjust := range map[string]func(*natsjs.StreamConfig){
		"by count":    func(c *natsjs.StreamConfig) { c.MaxMsgs = 6 },
		"by subject":  func(c *natsjs.StreamConfig) { c.MaxMsgsPerSubject = 1 },
		"by interest": func(c *natsjs.StreamConfig) { c.Retention = natsjs.InterestPolicy },
	} {
		t.Run(name, func(t *testing.T) {
			eachWayToReadBack(t, adjust, func(_ *testing.T, h anchoring) {
				publish(h.Server, numbered("up.n2.a", 1, 1))
				a := h.sendAndAnchor(1, 5)
				h.sendAndAnchor(6, 20)
				h.want("once it is gone", a, true)
			})
		})
	}
}

func TestWhatAWorkerTookCountsAsHeld(t *testing.T) {
	t.Parallel()
	eachWayToReadBack(t, func(c *natsjs.StreamConfig) { c.Retention = natsjs.WorkQueuePolicy }, func(t *testing.T, h anchoring) {
		publish(h.Server, numbered("up.n2.a", 1, 1))
		a := h.sendAndAnchor(1, 5)
		read(t, connect(t, h.URL(), jetstream.Options{}), transport.Query{Name: "w", Filter: "up.n1.>"}).expect(numbered("up.n1.a", 1, 5))
		eventually(t, "the worker's messages are gone", func() bool { return h.Count("UP") == 1 })
		h.want("once it is consumed", a, true)
	})
}

func TestALinkThatMayNotReadGoesByInfoAndAsksOnce(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Config: enrolled})
	createUp(srv, natstest.Stream{})
	snapshot := srv.Snapshot()
	s := connect(t, srv.URL(), enrolledNode())
	seq := send(t, s, numbered("up.n1.a", 1, 5))
	a, err := s.Anchor(within(t), "UP", seq)
	check(t, err)
	if !a.Denied || a.Seq != 5 || !a.Time.IsZero() || !holds(t, s, a) {
		t.Fatalf("the anchor is %+v", a)
	}
	before, _ := countMessages(t, srv, "n1")
	for range 20 {
		_, err = s.Anchor(within(t), "UP", seq)
		check(t, err)
	}
	// The server may have counted the last request for info only now.
	if after, _ := countMessages(t, srv, "n1"); after > before+1 {
		t.Errorf("twenty more anchors took %d requests, want none", after-before)
	}
	srv.Restore(snapshot)
	if holds(t, connect(t, srv.URL(), enrolledNode()), a) {
		t.Error("a stream that is too short holds the anchor")
	}
}
