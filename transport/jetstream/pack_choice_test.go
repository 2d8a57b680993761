package jetstream_test

import (
	"testing"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

var packing = jetstream.Options{Name: "n1", Pack: jetstream.PackOptions{Prefix: "up.n1"}}

// sendAPack waits until the hub takes packs, and returns the anchor of the pack.
func sendAPack(t *testing.T, s transport.Session, number int) transport.Anchor {
	t.Helper()
	messages := numbered("up.n1.a", number, number)
	messages[0].Data = worthAPack
	wait.Until(t, "the hub unpacks", func() bool {
		_, err := trySend(t, s, messages)
		return err == nil
	})
	a, err := s.Anchor(within(t), "UP", 0)
	check(t, err)
	if !a.Waiting {
		t.Fatalf("the message did not go in a pack: %+v", a)
	}
	return a
}

func TestATrickleSaysNoMoreWithPackingOn(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	on, off := connect(t, srv.URL(), packing), connect(t, srv.URL(), jetstream.Options{Name: "n2"})
	for i := range 40 {
		send(t, on, numbered("up.n1.a", 10*i, 10*i+i%5))
		send(t, off, numbered("up.n2.a", 10*i, 10*i+i%5))
	}
	with, _ := countMessages(t, srv, "n1")
	without, _ := countMessages(t, srv, "n2")
	if with != without || srv.Count("UP") != 240 {
		t.Errorf("the server got %d messages with packing and %d without, and stored %d", with, without, srv.Count("UP"))
	}
}

func TestAnEarlierPackDoesNotVouchForPlainMessages(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	s := connect(t, srv.URL(), packing)
	packed := sendAPack(t, s, 1)
	eventually(t, "the pack is unpacked", func() bool { return holds(t, s, packed) && !s.(transport.Lander).Landed(packed).Waiting })
	seq := send(t, s, numbered("up.n1.a", 2, 2))
	if !holds(t, s, packed) {
		t.Fatal("the pack's anchor does not hold")
	}
	// This is how a caller anchors what a failed Send had acknowledged.
	end, err := s.Anchor(within(t), "UP", 0)
	check(t, err)
	if end.Waiting || end.Seq != seq || seq != 2 {
		t.Errorf("the plain message has sequence %d, and the anchor is %+v", seq, end)
	}
}

func TestASmallMessageDoesNotOvertakeAPackThatWaits(t *testing.T) {
	srv, h, n := packedFleet(t, forgetful)
	link := proxy.Start(t, srv.URL())
	n.url = link.URL()
	limitUp(t, srv, 5)
	n.start(true).send(10)
	awaitWaiting(t, h.waiting, "full")
	h.stop()
	limitUp(t, srv, -1)
	// With no hub, a message that went plain would be in UP ahead of the pack's rest.
	for _, interrupt := range []func(){link.Cut, func() { n.start(true) }} {
		interrupt()
		n.addPadded(1, nil)
		awaitWaiting(t, n.waiting, "no hub unpacks")
	}
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	n.wantArrived(srv)
}

func TestOrderHoldsWhilePlainMessagesAndPacksAlternate(t *testing.T) {
	srv, h, n := packedFleet(t, forgetful)
	link := proxy.Start(t, srv.URL())
	n.url = link.URL()
	for round := range 4 {
		n.start(true)
		link.CutAfter(600 + 900*round)
		n.send(200)
		n.addPadded(1, nil)
		n.awaitConfirmed()
		n.addPadded(2, nil)
		n.awaitConfirmed()
		n.add(200)
	}
	n.wantArrived(srv)
	eventually(t, "all packs are gone", func() bool { return srv.Count("PACKS") == 0 })
	if packed, all := int(h.UnpackStatus().Messages), srv.Count("UP"); packed < 800 || packed >= all || link.Connections() <= 4 {
		t.Errorf("%d of %d messages came in packs, over %d connections", packed, all, link.Connections())
	}
}

func TestLittleIsOnItsWayInPacksOnASlowLink(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	p := proxy.Start(t, srv.URL())
	p.Rate(10_000)
	s := connect(t, p.URL(), packing)
	sendAPack(t, s, 0)
	src := &source{messages: numbered("up.n1.a", 1, 400)}
	random := noise(100 * len(src.messages))
	for i := range src.messages {
		src.messages[i].Data = random[100*i:][:100]
	}
	most := 0
	src.onNext = func() { most = max(most, src.taken-src.acked) }
	_, err := s.Send(within(t), "UP", src)
	check(t, err)
	// The link carries about 95 of these messages in a second.
	if most > 250 || src.acked != 400 {
		t.Errorf("%d messages were taken and not acknowledged at once; %d were acknowledged in all", most, src.acked)
	}
}

func TestAPackDoesNotOvertakeLostPlainMessagesOfAnEarlierSession(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	s := connect(t, srv.URL(), packing)
	first := sendAPack(t, s, 1)
	eventually(t, "the pack is unpacked", func() bool { return holds(t, s, first) && !s.(transport.Lander).Landed(first).Waiting })
	plain := send(t, s, numbered("up.n1.a", 2, 2))

	s = connect(t, srv.URL(), packing)
	if !holds(t, s, first) {
		t.Fatal("the pack's anchor does not hold")
	}
	packs, err := srv.Conn().SubscribeSync("pack.n1")
	check(t, err)
	check(t, srv.Conn().Flush())
	sendAPack(t, s, 3)
	m, err := packs.NextMsgWithContext(within(t))
	check(t, err)
	if p, err := pack.Open(m.Header.Get(wire.ID), m.Data); err != nil || p.Base.Seq != plain || p.After.N != 0 {
		t.Errorf("the pack follows %+v or %+v, and should follow sequence %d: %v", p.After, p.Base, plain, err)
	}
}
