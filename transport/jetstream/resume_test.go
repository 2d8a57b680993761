package jetstream_test

import (
	"context"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func (h anchoring) resume(anchors ...transport.Anchor) (last transport.Anchor, held bool) {
	h.t.Helper()
	last, held, err := connect(h.t, h.URL(), h.opts).(transport.Resumer).Resume(within(h.t), "UP", "up.n1.>", anchors...)
	check(h.t, err)
	return last, held
}

// fromAck returns what an acknowledgement tells of a.
func fromAck(a transport.Anchor) transport.Anchor {
	return transport.Anchor{Stream: a.Stream, Created: a.Created, Seq: a.Seq, ID: a.ID}
}

func TestOnlyAStreamOnALoneServerIsAdjacent(t *testing.T) {
	t.Parallel()
	pair, member := startLeaf(t, "", ""), startCluster(t, "")[0]
	createUp(pair.centre, natstest.Stream{})
	eventually(t, "the cluster has the stream", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := member.JetStream().CreateStream(ctx, natsjs.StreamConfig{Name: "UP", Subjects: []string{"up.>"}})
		return err == nil
	})
	for name, s := range map[string]transport.Session{
		"lone":           connect(t, hub(t, natstest.Stream{}).URL(), jetstream.Options{}),
		"with leaves":    connect(t, pair.centre.URL(), jetstream.Options{}),
		"through a leaf": pair.connect(t, jetstream.Options{}),
		"in a cluster":   connect(t, member.URL(), jetstream.Options{}),
	} {
		stream, err := s.Stream(within(t), "up.a")
		check(t, err)
		if want := name == "lone" || name == "with leaves"; stream.Adjacent != want {
			t.Errorf("%s, Adjacent is %v", name, stream.Adjacent)
		}
	}
}

func TestResumeFindsTheNodesLastMessageAmongOthers(t *testing.T) {
	t.Parallel()
	eachWayToReadBack(t, asItIs, func(t *testing.T, h anchoring) {
		publish(h.Server, numbered("up.n2.a", 1, 3))
		if last, _ := h.resume(); last.Seq != 0 {
			t.Errorf("before its first message, its last is %+v", last)
		}
		first, second := h.sendAndAnchor(1, 5), h.sendAndAnchor(6, 10)
		publish(h.Server, numbered("up.n2.a", 4, 6))
		for _, anchors := range [][]transport.Anchor{{first}, {second}, {fromAck(second), first}} {
			if last, held := h.resume(anchors...); last != second || !held {
				t.Errorf("given %+v, the last is %+v, and held is %v", anchors, last, held)
			}
		}
	})
}

func TestAnAnchorFromAnAcknowledgementBreaksInARollback(t *testing.T) {
	t.Parallel()
	eachWayToReadBack(t, asItIs, func(t *testing.T, h anchoring) {
		kept := fromAck(h.sendAndAnchor(1, 5))
		snapshot := h.Snapshot()
		lost := fromAck(h.sendAndAnchor(6, 10))
		h.want("at first", lost, true)
		h.Restore(snapshot)
		publish(h.Server, numbered("up.n2.a", 1, 4))
		for _, then := range [][]transport.Message{numbered("up.n1.b", 1, 1), numbered("up.n2.b", 1, 20)} {
			publish(h.Server, then)
			h.want("with another message at its sequence", lost, false)
			h.want("before the rollback's point", kept, true)
			if _, held := h.resume(lost, kept); held {
				t.Error("Resume says that it is held")
			}
		}
	})
}

func TestAConfinedLinkResumesWithOneRead(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Config: enrolled})
	createUp(srv, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.AllowDirect = true }})
	h := anchoring{srv, t, jetstream.Options{}}
	first, second := h.sendAndAnchor(1, 5), h.sendAndAnchor(6, 10)
	h.sendAndAnchor(11, 15)

	s := connect(t, srv.URL(), enrolledNode())
	_, err := s.Stream(within(t), "up.n1.a")
	check(t, err)
	before, _ := countMessages(t, srv, "n1")
	last, held, err := s.(transport.Resumer).Resume(within(t), "UP", "up.n1.>", fromAck(second), first)
	check(t, err)
	if after, _ := countMessages(t, srv, "n1"); after != before+1 || last.Seq != 15 || !held {
		t.Errorf("after %d requests the last is %+v, and held is %v", after-before, last, held)
	}
}

// A hub that is restored to a moment when a pack was waiting unpacks it again,
// perhaps past the sequence of a plain message that was lost.
func TestAMessageThatIsUnpackedAgainDoesNotVouchForALaterOne(t *testing.T) {
	t.Parallel()
	const grant = `"$JS.API.CONSUMER.CREATE.UP.n1-t.up.n1.>", "$JS.API.CONSUMER.MSG.NEXT.UP.n1-t", "$JS.API.CONSUMER.DELETE.UP.n1-t", `
	srv := natstest.Start(t, natstest.Options{Config: strings.Replace(enrolled, `publish: [`, `publish: [`+grant, 1)})
	createUp(srv, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.AllowDirect = true }})
	h := anchoring{srv, t, enrolledNode()}
	h.opts.Consumers["up.n1.>"], h.opts.Pack.Prefix = []string{"n1-t"}, "up.n1"
	lane, otherLane := ids.NewSeries(), ids.NewSeries()
	store := func(series ids.Series, n uint64) uint64 {
		return srv.Publish(transport.Message{Subject: "up.n1.a", Headers: map[string]string{wire.ID: ids.ID{Series: series, N: n}.String()}})
	}

	snapshot := srv.Snapshot()
	store(lane, 1)
	plain, err := connect(t, srv.URL(), h.opts).Anchor(within(t), "UP", store(lane, 2))
	check(t, err)
	store(otherLane, 7)
	h.want("before a message of another lane", plain, true)

	for _, unpacked := range []ids.ID{{Series: lane, N: 1}, {Series: otherLane, N: 6}} {
		srv.Restore(snapshot)
		publish(srv, numbered("up.n2.a", 1, 5))
		store(unpacked.Series, unpacked.N)
		h.want("after the restore", plain, false)
		if _, held := h.resume(fromAck(plain)); held {
			t.Error("Resume says that it is held")
		}
	}
}
