package jetstream_test

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// forgetful has the shortest duplicate window, so that it hides no repeat.
var forgetful = natstest.Stream{Duplicates: 100 * time.Millisecond}

// packedFleet returns a server, a hub, and the packing node n1.
func packedFleet(t *testing.T, stream natstest.Stream) (*natstest.Server, packHub, *packNode) {
	t.Parallel()
	srv := hub(t, stream)
	return srv, unpackAt(t, srv.URL(), jetstream.UnpackOptions{}), newPackNode(t, srv.URL(), "n1").start(true)
}

func awaitWaiting(t *testing.T, why func() string, want string) {
	t.Helper()
	wait.Until(t, "the status says "+want, func() bool { return strings.Contains(why(), want) })
}

func (n *packNode) waiting() string { return n.status().Stalled }
func (h packHub) waiting() string   { return h.UnpackStatus().Stalled }

func TestPackedMessagesArriveAsPlainOnesDo(t *testing.T) {
	bothPaths(t, func(t *testing.T, slow bool) {
		srv := hub(t, natstest.Stream{Slow: slow})
		h := unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
		n := newPackNode(t, srv.URL(), "n1").start(true)
		m := outbox.Message{Subject: "orders.7", Key: "k007", Headers: map[string]string{"Trace": "a b"}, Data: append([]byte{0, 1, 2}, worthAPack...)}
		m.Time = time.Now()
		n.commit(m, outbox.Message{Subject: "empty"})
		n.send(500)
		n.wantArrived(srv)
		n.start(false).commit(m)
		n.awaitConfirmed()

		all := srv.Messages("UP")
		packed, plain := all[0], all[len(all)-1]
		if !strings.HasSuffix(packed.Headers[wire.ID], ".1") {
			t.Errorf("the first ID is %q", packed.Headers[wire.ID])
		}
		plain.Headers[wire.ID] = packed.Headers[wire.ID]
		if packed.Subject != plain.Subject || !bytes.Equal(packed.Data, plain.Data) || !maps.Equal(packed.Headers, plain.Headers) {
			t.Errorf("packed it is %+v, and plain %+v", packed, plain)
		}
		wait.Until(t, "the packs are counted and removed", func() bool { return h.UnpackStatus().Messages == 502 && srv.Count("PACKS") == 0 })
		if len(all) != 503 {
			t.Errorf("UP has %d messages, want 503", len(all))
		}
	})
}

func TestPackingSavesMostOfTheLink(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	link := proxy.Start(t, srv.URL())
	n := newPackNode(t, link.URL(), "n1").start(true)
	n.send(10_000)
	n.awaitConfirmed()
	if each := link.Bytes() / 10_000; each > 10 {
		t.Errorf("a message of 4 bytes took %d on the link", each)
	}
}

func TestANodeWithNoUnpackerHoldsAndSaysSo(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	n := newPackNode(t, srv.URL(), "n1").start(true)
	n.add(3)
	awaitWaiting(t, n.waiting, "no hub unpacks")
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	n.wantArrived(srv)
}

func TestWaitingPacksAreSentButNotConfirmed(t *testing.T) {
	srv, h, n := packedFleet(t, forgetful)
	limitUp(t, srv, 40)
	n.send(100)
	awaitWaiting(t, h.waiting, "stream UP is full")
	n.start(true).send(100)
	if s := n.status(); s.Unconfirmed != 200 || s.Pending != 0 {
		t.Errorf("with packs waiting the node has %+v", s.Counts)
	}
	limitUp(t, srv, -1)
	n.wantArrived(srv)
	if got := srv.Count("UP"); got != 200 {
		t.Errorf("UP has %d messages, want each of 200 once", got)
	}
	wait.Until(t, "the hub is no longer held up", func() bool { return h.waiting() == "" })
}

func TestTheSyncWaitStartsWhenAPackIsUnpacked(t *testing.T) {
	srv, _, n := packedFleet(t, natstest.Stream{})
	n.syncWait = time.Second
	limitUp(t, srv, 1)
	n.start(true).send(10)
	sent := time.Now()
	wait.Until(t, "a sync wait has passed", func() bool { return time.Since(sent) > n.syncWait })
	opened := time.Now()
	limitUp(t, srv, -1)
	n.awaitConfirmed()
	if took := time.Since(opened); took < n.syncWait {
		t.Errorf("confirmed %v after UP had room", took)
	}
}

func TestAFullStreamOfPacksHoldsOnlyTheNodeThatFilledIt(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) {
		c.MaxMsgsPerSubject, c.Discard, c.DiscardNewPerSubject = 20, natsjs.DiscardNew, true
	}})
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{StreamSize: 1 << 20})
	flood := newPackNode(t, srv.URL(), "n1").start(true)
	flood.send(21)
	wait.Until(t, "the node holds", func() bool {
		flood.add(1)
		return strings.Contains(flood.waiting(), "stream PACKS is full")
	})
	other := newPackNode(t, srv.URL(), "n2").start(true)
	other.send(20)
	other.wantArrived(srv)
	changeUp(t, srv, func(c *natsjs.StreamConfig) { c.MaxMsgsPerSubject, c.DiscardNewPerSubject = -1, false })
	flood.wantArrived(srv)
}

func TestPlainSendingWaitsForThePacksBeforeIt(t *testing.T) {
	srv, h, n := packedFleet(t, forgetful)
	n.start(false).send(50)
	limitUp(t, srv, 60)
	n.start(true).send(50)
	awaitWaiting(t, h.waiting, "full")
	h.stop()
	limitUp(t, srv, -1)
	n.start(false).add(50)
	awaitWaiting(t, n.waiting, "must follow packs")
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	n.wantArrived(srv)
}

func TestOrderHoldsThroughHubsThatCrashInTheMiddleOfPacks(t *testing.T) {
	t.Parallel()
	srv := hub(t, forgetful)
	link := proxy.Start(t, srv.URL())
	unpackAt(t, link.URL(), jetstream.UnpackOptions{})
	n := newPackNode(t, srv.URL(), "n1").start(true)
	n.send(1)
	for range 3 {
		before := link.Connections()
		link.CutAfter(40_000)
		n.send(1000)
		wait.Until(t, "the hub was cut off", func() bool { return link.Connections() > before })
	}
	n.wantArrived(srv)
}

func TestOrderHoldsThroughALinkThatBreaks(t *testing.T) {
	srv, _, n := packedFleet(t, forgetful)
	link := proxy.Start(t, srv.URL())
	n.url = link.URL()
	n.start(true).send(1)
	for range 3 {
		link.CutAfter(1000)
		n.send(1500)
	}
	n.wantArrived(srv)
	if link.Connections() < 2 {
		t.Error("the link never broke")
	}
}

func TestTwoHubsKeepEachNodesOrder(t *testing.T) {
	srv, _, first := packedFleet(t, forgetful)
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	nodes := []*packNode{first, newPackNode(t, srv.URL(), "n2").start(true), newPackNode(t, srv.URL(), "n3").start(true)}
	for range 10 {
		for _, n := range nodes {
			n.add(100)
		}
	}
	for _, n := range nodes {
		n.wantArrived(srv)
	}
}

func TestPacksThatTheBrokerLostAreSentAgain(t *testing.T) {
	srv, h, n := packedFleet(t, forgetful)
	limitUp(t, srv, 5)
	n.send(50)
	awaitWaiting(t, h.waiting, "full")
	h.stop()
	packs, err := srv.JetStream().Stream(within(t), "PACKS")
	check(t, err)
	check(t, packs.Purge(within(t)))
	limitUp(t, srv, -1)
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	n.send(50)
	n.wantArrived(srv)
}

func TestWaitingPacksDoNotOvertakeWhatTheStreamLost(t *testing.T) {
	for _, packedBefore := range []bool{false, true} {
		t.Run(fmt.Sprint("packed before: ", packedBefore), func(t *testing.T) {
			srv, h, n := packedFleet(t, forgetful)
			n.start(packedBefore).send(50)
			n.wantArrived(srv)
			limitUp(t, srv, 50)
			n.start(true).send(50)
			h.stop()
			srv.DeleteStream("UP")
			createUp(srv, forgetful)
			h = unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
			n.wantArrived(srv)
			if h.UnpackStatus().Returned == 0 {
				t.Error("no pack was returned")
			}
		})
	}
}

func TestUnpackedMessagesAreSentAgainAfterARollback(t *testing.T) {
	srv, _, n := packedFleet(t, forgetful)
	n.send(50)
	n.wantArrived(srv)
	before := srv.Snapshot()
	n.send(50)
	n.wantArrived(srv)
	srv.Restore(before)
	n.wantArrived(srv)
}

func TestAMessageThatTheStreamCannotTakeBecomesADeadLetter(t *testing.T) {
	for _, known := range []bool{true, false} {
		t.Run(fmt.Sprint("limit known beforehand: ", known), func(t *testing.T) {
			srv, h, n := packedFleet(t, forgetful)
			shrink := func(c *natsjs.StreamConfig) { c.MaxMsgSize, c.MaxMsgs = 10_000, -1 }
			limitUp(t, srv, 1)
			if known {
				changeUp(t, srv, shrink)
			}
			n.add(10)
			n.commit(outbox.Message{Subject: "large", Data: make([]byte, 11_000)})
			n.send(10)
			changeUp(t, srv, shrink)
			n.wantArrived(srv)
			if dead, aside := n.status().Dead, h.UnpackStatus().SetAside; dead != 1 || (aside == 0) != known {
				t.Errorf("there are %d dead letters, and %d packs were set aside", dead, aside)
			}
		})
	}
}

func TestANodeWhosePacksAreAllSetAsideGoesPlain(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	h := unpackAt(t, srv.URL(), jetstream.UnpackOptions{Prefix: "up.elsewhere"})
	n := newPackNode(t, srv.URL(), "n1").start(true)
	n.send(10)
	n.wantArrived(srv)
	if s := h.UnpackStatus(); s.SetAside == 0 || s.Messages != 0 {
		t.Errorf("the hub's status is %+v", s)
	}
}

func TestBadPacksAreSetAsideAndTheRestGoOn(t *testing.T) {
	srv, h, n := packedFleet(t, natstest.Stream{})
	n.send(5)
	stream, err := srv.JetStream().Stream(within(t), "UP")
	check(t, err)
	var run uint64
	build := func(m transport.Message) []byte {
		var b pack.Builder
		b.Add(transport.Message{Subject: "up.n1.bad"})
		b.Add(m)
		run++
		data, err := b.Finish(pack.Head{Point: pack.Point{Run: run, N: 1}, Base: transport.Anchor{Created: stream.CachedInfo().Created}})
		check(t, err)
		return data
	}
	bad := map[string][]byte{
		"does not start like a pack": []byte("hello"),
		"upgrade the hub":            []byte("EPK\x02"),
		"speaks for another node":    build(transport.Message{Subject: "up.n10.bad"}),
		"would instruct the broker":  build(transport.Message{Subject: "up.n1.bad", Headers: map[string]string{"Nats-Rollup": "all"}}),
		"the limits are":             build(transport.Message{Subject: "up.n1.bad", Data: make([]byte, pack.MaxSize)}),
	}
	for _, data := range bad {
		_, err := srv.JetStream().PublishMsg(within(t), &nats.Msg{Subject: "pack.n1", Header: nats.Header{wire.ID: {pack.ID(data)}}, Data: data})
		check(t, err)
	}
	n.send(5)
	n.wantArrived(srv)
	wait.Until(t, "all are set aside", func() bool { return h.UnpackStatus().SetAside == uint64(len(bad)) })
	kept := srv.Messages("PACKS_ASIDE")
	for _, a := range h.UnpackStatus().Aside {
		for reason, data := range bad {
			if a.Node == "n1" && strings.Contains(a.Reason, reason) && bytes.Equal(kept[a.Seq-1].Data, data) {
				delete(bad, reason)
			}
		}
	}
	for reason := range bad {
		t.Errorf("no pack is kept with the reason %q", reason)
	}
	if got := srv.Count("UP"); got != 10 {
		t.Errorf("UP has %d messages, want 10", got)
	}
}

func TestPackOptionsThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	url := hub(t, natstest.Stream{}).URL()
	_, err := jetstream.Dial(url, jetstream.Options{Pack: jetstream.PackOptions{Stream: "PACKS"}})
	wantError(t, err, store.ErrInvalid.Error(), "Pack.Prefix")
	link := dial(t, url, jetstream.Options{})
	wantError(t, link.Unpack(within(t), jetstream.UnpackOptions{Subject: "a.b"}), store.ErrInvalid.Error(), "one word")
}

// Such a check is all that an idle relay does.
func TestCheckingAnUnpackedAnchorCostsNoMoreThanAPlainOne(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	s := connect(t, srv.URL(), jetstream.Options{Name: "n1", Pack: jetstream.PackOptions{Prefix: "up.n1"}})
	messages := numbered("up.n1.a", 1, 3)
	messages[0].Data = worthAPack
	wait.Until(t, "the hub unpacks", func() bool {
		_, err := trySend(t, s, messages)
		return err == nil
	})
	packed, err := s.Anchor(within(t), "UP", 0)
	check(t, err)
	wait.Until(t, "the pack has landed", func() bool {
		if !holds(t, s, packed) {
			t.Fatal("the anchor does not hold")
		}
		packed = s.(transport.Lander).Landed(packed)
		return !packed.Waiting
	})
	plain, err := s.Anchor(within(t), "UP", 3)
	check(t, err)
	requests := func(a transport.Anchor) int64 {
		before, _ := countMessages(t, srv, "n1")
		held := holds(t, s, a)
		after, _ := countMessages(t, srv, "n1")
		if !held || a.Seq != 3 {
			t.Fatalf("%+v does not hold the third message", a)
		}
		return after - before
	}
	// The server counts a request a moment after it has answered.
	wait.Until(t, "they take one request and two", func() bool { return requests(packed) == 1 && requests(plain) == 2 })
}
