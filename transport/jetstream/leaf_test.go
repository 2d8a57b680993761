package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// sized returns a message of exactly so many bytes, headers included.
func sized(subject string, payload int) transport.Message {
	id := fmt.Sprint("size-", payload)
	headers := len("NATS/1.0\r\n" + wire.ID + ": " + id + "\r\n\r\n")
	return transport.Message{Subject: subject, Headers: map[string]string{wire.ID: id}, Data: noise(payload - headers)}
}

func (p leafPair) wantNoCut(t *testing.T) {
	t.Helper()
	if n := p.uplink.Connections(); n != 1 {
		t.Errorf("the leaf node connected %d times", n)
	}
}

func TestTheLargestMessagePassesALeafNodeBothWays(t *testing.T) {
	t.Parallel()
	confined := jetstream.Options{OwnSubjects: []string{"up.n1.>"}, Consumers: map[string][]string{"up.n1.>": {"t0", "t1"}}}
	for name, opts := range map[string]jetstream.Options{"with all rights": {}, "enrolled": confined} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			far := startLeaf(t, "", "")
			createUp(far.centre, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.AllowDirect = true }})
			s := far.connect(t, opts)
			r := read(t, s, transport.Query{Name: "r", Filter: "up.n1.>"})
			for _, m := range []transport.Message{sized("up.n1.a", 800_000), sized("up.n1.a", 1<<20), sized("up.n1.a", 100)} {
				a, err := s.Anchor(within(t), "UP", send(t, s, []transport.Message{m}))
				check(t, err)
				if a.ID != m.Headers[wire.ID] || !holds(t, s, a) || !holds(t, far.connect(t, jetstream.Options{}), a) {
					t.Fatalf("anchor %+v is another message, or does not hold", a)
				}
				r.expect([]transport.Message{m})
			}
			far.wantNoCut(t)
		})
	}
}

func TestALossIsNoticedBehindALeafNode(t *testing.T) {
	t.Parallel()
	far := startLeaf(t, "", "")
	createUp(far.centre, natstest.Stream{})
	s := far.connect(t, jetstream.Options{})
	send(t, s, numbered("up.a", 1, 1))
	a, err := s.Anchor(within(t), "UP", send(t, s, []transport.Message{sized("up.a", 900_000)}))
	check(t, err)
	send(t, s, numbered("up.a", 2, 2))
	check(t, must(far.centre.JetStream().Stream(within(t), "UP")).DeleteMsg(within(t), a.Seq))
	if holds(t, s, a) {
		t.Error("the anchor holds without its message")
	}
}

func TestAnAnchorThatCannotComeThroughALeafNodeGoesByTheStreamsInfo(t *testing.T) {
	t.Parallel()
	far := startLeaf(t, "", "")
	createUp(far.centre, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.Retention = natsjs.WorkQueuePolicy }})
	s := far.connect(t, jetstream.Options{StallTimeout: time.Second})
	if a, err := s.Anchor(within(t), "UP", send(t, s, []transport.Message{sized("up.a", 600_000)})); err != nil || a.ID != "size-600000" {
		t.Fatalf("got anchor %+v and error %v", a, err)
	}
	seq := send(t, s, []transport.Message{sized("up.a", 900_000)})
	eventually(t, "it has an anchor", func() bool {
		a, err := s.Anchor(within(t), "UP", seq)
		return err == nil && a.Denied && a.Seq == seq
	})
}

func TestALeafNodeWithoutJetStreamIsKnownForOne(t *testing.T) {
	t.Parallel()
	const shared = `default_js_domain: {"$G": ""}`
	far := startPair(t, shared, shared)
	createUp(far.centre, natstest.Stream{})
	s := connect(t, far.leaf.URL(), jetstream.Options{})
	eventually(t, "the leaf node knows of the stream", func() bool { _, err := trySend(t, s, numbered("up.a", 1, 1)); return err == nil })
	if a, err := s.Anchor(within(t), "UP", send(t, s, []transport.Message{sized("up.a", 900_000)})); err != nil || a.ID != "size-900000" {
		t.Fatalf("got anchor %+v and error %v", a, err)
	}
	far.wantNoCut(t)
}

func TestAMessageOverTheFarMaxPayloadIsADeadLetter(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limit, fits, over int
		packed            bool
	}{
		"plain":                  {256 << 10, 250_000, 300_000, false},
		"packed":                 {256 << 10, 250_000, 300_000, true},
		"plain, at a low limit":  {32 << 10, 30_000, 40_000, false},
		"packed, at a low limit": {32 << 10, 30_000, 40_000, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			far := startLeaf(t, fmt.Sprint("max_payload: ", c.limit), "")
			createUp(far.centre, natstest.Stream{})
			unpackAt(t, far.centre.URL(), jetstream.UnpackOptions{})
			far.connect(t, jetstream.Options{})
			node := newPackNode(t, far.leaf.URL(), "n1")
			node.options = jetstream.Options{Domain: "hub", StallTimeout: 2 * time.Second}
			node.start(c.packed).add(20)
			for _, size := range []int{c.fits, c.fits - 1, c.over} {
				node.commit(outbox.Message{Subject: "photos", Data: noise(size)})
			}
			node.add(20)
			node.wantArrived(far.centre)
			if dead := node.status().Dead; dead != 1 {
				t.Errorf("there are %d dead letters, want 1", dead)
			}
			if got := far.centre.Count("UP"); got != 42 {
				t.Errorf("the stream holds %d messages, want 42", got)
			}
		})
	}
}

func TestARejectionBehindALeafNodeNamesItsCauseAndEndsWithIt(t *testing.T) {
	t.Parallel()
	far := startLeaf(t, "max_payload: 256KB", "")
	createUp(far.centre, natstest.Stream{})
	s := far.connect(t, jetstream.Options{})
	for i, connections := range []int{5, 7} {
		_, err := trySend(t, s, []transport.Message{sized("up.a", 300_000+i)})
		wantError(t, err, "max_payload", fmt.Sprint(300_000+i))
		if !errors.Is(err, transport.ErrRejected) || far.uplink.Connections() > connections {
			t.Fatalf("got %v after %d connections", err, far.uplink.Connections())
		}
	}
	send(t, s, []transport.Message{sized("up.a", 256<<10)})
}

func TestAStreamsOwnLimitSparesTheLeafNode(t *testing.T) {
	t.Parallel()
	far := startLeaf(t, "max_payload: 256KB", "")
	createUp(far.centre, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.MaxMsgSize = 256 << 10 }})
	_, err := trySend(t, far.connect(t, jetstream.Options{}), []transport.Message{sized("up.a", 300_000)})
	wantError(t, err, "max_msg_size")
	if !errors.Is(err, transport.ErrRejected) {
		t.Errorf("got %v, want ErrRejected", err)
	}
	far.wantNoCut(t)
}

func TestAnOutageBehindALeafNodeRejectsNothing(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(leafPair){
		"connections that carry less than the message": func(p leafPair) { p.uplink.Ration(200_000) },
		"a silent link": func(p leafPair) { p.uplink.Blackhole() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			far := startLeaf(t, "", "")
			createUp(far.centre, natstest.Stream{})
			s := far.connect(t, jetstream.Options{StallTimeout: 500 * time.Millisecond})
			send(t, s, numbered("up.a", 1, 1))
			strike(far)
			large := []transport.Message{sized("up.a", 300_000)}
			for failures := 0; failures < 2; {
				_, err := trySend(t, s, large)
				if err == nil || errors.Is(err, transport.ErrRejected) {
					t.Fatalf("got %v, want an outage", err)
				}
				// Those that found the leaf node away do not count.
				if text := err.Error(); strings.Contains(text, "did not answer") || strings.Contains(text, "connection broke") {
					failures++
				} else {
					time.Sleep(10 * time.Millisecond)
				}
			}
			far.uplink.Ration(0)
			far.uplink.Accept()
			far.uplink.Cut()
			eventually(t, "the message is stored", func() bool {
				_, err := trySend(t, s, large)
				if errors.Is(err, transport.ErrRejected) {
					t.Fatal(err)
				}
				return err == nil
			})
		})
	}
}

func TestANeighboursOversizedMessageDoesNotGetOneThatFitsRejected(t *testing.T) {
	t.Parallel()
	// Whether two links fall into step is a matter of chance, so several pairs try.
	var pairs sync.WaitGroup
	for range 6 {
		far := startLeaf(t, "max_payload: 100KB", "")
		createUp(far.centre, natstest.Stream{})
		opts := jetstream.Options{StallTimeout: 2 * time.Second}
		neighbour, s := far.connect(t, opts), far.connect(t, opts)
		send(t, neighbour, numbered("up.a", 1, 1))
		send(t, s, numbered("up.a", 2, 2))
		far.uplink.Delay(100 * time.Millisecond)
		ctx, cancel := context.WithCancel(within(t))
		pairs.Go(func() {
			_, _ = neighbour.Send(ctx, "UP", &source{messages: []transport.Message{sized("up.a", 110_000)}})
		})
		pairs.Go(func() {
			defer cancel()
			time.Sleep(30 * time.Millisecond) // so that it is behind the neighbour's
			if _, err := trySend(t, s, []transport.Message{sized("up.a", 90_000)}); errors.Is(err, transport.ErrRejected) {
				t.Error(err)
			}
		})
	}
	pairs.Wait()
}

func TestAMessagePassesALeafNodeWhoseConnectionsCarryLittleMore(t *testing.T) {
	t.Parallel()
	// The second ration runs out in the message that follows the first round of loads.
	for _, ration := range []int{450_000, 2_700_000} {
		t.Run(fmt.Sprint(ration), func(t *testing.T) {
			t.Parallel()
			far := startLeaf(t, "", "")
			createUp(far.centre, natstest.Stream{})
			s := far.connect(t, jetstream.Options{StallTimeout: time.Second})
			far.uplink.Ration(ration)
			far.uplink.CutAfter(100_000)
			eventually(t, "the message is stored", func() bool {
				_, err := trySend(t, s, []transport.Message{sized("up.a", 300_000)})
				if errors.Is(err, transport.ErrRejected) {
					t.Fatal(err)
				}
				return err == nil
			})
		})
	}
}

func TestAHubBehindALeafNodeUnpacksLargePacks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		leafConfig string
		aside      bool
	}{"that fit": {"", false}, "that do not fit": {"max_payload: 256KB", true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			far := startLeaf(t, "", c.leafConfig)
			createUp(far.centre, natstest.Stream{})
			far.connect(t, jetstream.Options{})
			link := dial(t, far.leaf.URL(), jetstream.Options{Domain: "hub"})
			wait.Run(t, func(ctx context.Context) error { return link.Unpack(ctx, jetstream.UnpackOptions{}) })
			node := newPackNode(t, far.centre.URL(), "n1").start(true)
			node.add(5)
			node.commit(outbox.Message{Subject: "photos", Data: append(noise(900_000), worthAPack...)})
			node.awaitConfirmed()
			node.add(5)
			node.wantArrived(far.centre)
			if s := link.UnpackStatus(); (s.SetAside > 0) != c.aside || c.aside && !strings.Contains(s.Aside[0].Reason, "max_payload is 262144") {
				t.Errorf("the hub's status is %+v", s)
			}
			if got := far.centre.Count("UP"); got != 11 {
				t.Errorf("the stream holds %d messages, want 11", got)
			}
			far.wantNoCut(t)
		})
	}
}
