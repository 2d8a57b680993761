package jetstream_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func TestMessagesOfAllSizesAreStoredInOrderAsGiven(t *testing.T) {
	bothPaths(t, func(t *testing.T, slow bool) {
		srv := hub(t, natstest.Stream{Slow: slow})
		s := connect(t, srv.URL(), jetstream.Options{})
		messages := numbered("up.a", 1, 1500)
		messages[0].Headers["lower-CASE"] = "kept"
		messages[3].Data = nil
		messages[4].Headers = nil
		for _, i := range []int{9, 700, 701, 1499} {
			messages[i].Data = bytes.Repeat([]byte{byte(i)}, 900_000)
		}
		if seq := send(t, s, messages); seq != 1500 {
			t.Errorf("seq is %d, want 1500", seq)
		}
		wantMessages(t, srv.Messages("UP"), messages)
		read(t, s, transport.Query{Filter: "up.>"}).expect(messages)

		stream, err := s.Stream(within(t), "up.a")
		check(t, err)
		if (stream.Slow != "") != slow || stream.Synced {
			t.Errorf("the stream is described as %+v", stream)
		}
	})
}

func TestALoneMessageIsOnePublishAndABacklogSharesAcks(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	s := connect(t, srv.URL(), jetstream.Options{Name: "node"})
	send(t, s, numbered("up.a", 1, 1))
	in, out := countMessages(t, srv, "node")
	for n := 2; n <= 21; n++ {
		send(t, s, numbered("up.a", n, n))
	}
	// The server counts a publish a moment after it has answered.
	if in2, out2 := countMessages(t, srv, "node"); in2-in < 19 || in2-in > 21 || out2-out != 20 {
		t.Errorf("twenty lone messages took %d publishes and %d replies", in2-in, out2-out)
	}
	send(t, s, numbered("up.a", 22, 5000))
	if _, out3 := countMessages(t, srv, "node"); out3-out > 2500 {
		t.Errorf("5,000 messages took %d replies", out3-out)
	}
}

func TestSeqCoversDuplicates(t *testing.T) {
	bothPaths(t, func(t *testing.T, slow bool) {
		srv := hub(t, natstest.Stream{Slow: slow})
		s := connect(t, srv.URL(), jetstream.Options{})
		send(t, s, numbered("up.a", 1, 400))
		srv.Publish(transport.Message{Subject: "up.other"})
		for _, c := range []struct {
			name     string
			messages []transport.Message
			seq      uint64
		}{
			{"all are duplicates", numbered("up.a", 1, 400), 400},
			{"a lone one is", numbered("up.a", 7, 7), 7},
			{"the first are", numbered("up.a", 399, 402), 403},
			{"the last are", append(numbered("up.a", 403, 404), numbered("up.a", 1, 3)...), 405},
		} {
			if seq := send(t, s, c.messages); seq != c.seq {
				t.Errorf("when %s, seq is %d, want %d", c.name, seq, c.seq)
			}
		}
		if n := srv.Count("UP"); n != 405 {
			t.Errorf("the stream holds %d messages, want 405", n)
		}
	})
}

// wantStopAt sends twice, and wants the same failure at the same message.
func wantStopAt(t *testing.T, srv *natstest.Server, messages []transport.Message, at int, rejected bool, cause string) {
	t.Helper()
	s := connect(t, srv.URL(), jetstream.Options{User: "node", Password: "pw"})
	done := 0
	for range 2 {
		acked, err := trySend(t, s, messages[done:])
		wantError(t, err, cause)
		done += acked
		if done != at || errors.Is(err, transport.ErrRejected) != rejected {
			t.Fatalf("stopped after %d messages, want %d, with rejected=%v: %v", done, at, rejected, err)
		}
	}
	// Whatever was still on its way has arrived once this is answered.
	_, err := s.Anchor(within(t), "UP", 0)
	check(t, err)
	wantMessages(t, srv.Messages("UP"), messages[:at])
}

func TestNothingOvertakesAMessageThatFails(t *testing.T) {
	const users = `no_auth_user: admin
		accounts: { A: { jetstream: %s, users: [{user: admin, password: pw},
			{user: node, password: pw, permissions: {publish: {deny: "up.secret"}}}] } }`
	grow := func(n int) func(*transport.Message) {
		return func(m *transport.Message) { m.Data = make([]byte, n) }
	}
	cases := map[string]struct {
		config, account string
		stream          func(*natsjs.StreamConfig)
		spoil           func(*transport.Message)
		rejected        bool
		cause           string
	}{
		"over max_payload":  {config: "max_payload: 2000", spoil: grow(2000), rejected: true, cause: "max_payload is 2000"},
		"over max_msg_size": {stream: func(c *natsjs.StreamConfig) { c.MaxMsgSize = 500 }, spoil: grow(500), rejected: true, cause: "max_msg_size"},
		"huge headers":      {spoil: func(m *transport.Message) { m.Headers["A"] = string(bytes.Repeat([]byte("a"), 70_000)) }, rejected: true, cause: "header"},
		"a bad header name": {spoil: func(m *transport.Message) { m.Headers["a b"] = "c" }, rejected: true, cause: "header"},
		"a denied subject":  {spoil: func(m *transport.Message) { m.Subject = "up.secret" }, cause: `publish to "up.secret"`},
		"a stray subject":   {spoil: func(m *transport.Message) { m.Subject = "nowhere" }, cause: `no stream takes "nowhere"`},
		"a failing check":   {spoil: func(m *transport.Message) { m.Headers["Nats-Expected-Last-Msg-Id"] = "x" }, cause: "wrong last msg"},
		"a full account":    {account: "{max_file: 6000}", spoil: grow(6000), cause: "resource limits"},
		"a full stream": {
			stream: func(c *natsjs.StreamConfig) { c.Discard, c.MaxBytes = natsjs.DiscardNew, 6000 },
			spoil:  grow(6000), cause: "stream UP is full",
		},
	}
	bothPaths(t, func(t *testing.T, slow bool) {
		for name, c := range cases {
			for _, at := range []int{0, 23, 39} {
				t.Run(fmt.Sprint(name, " at ", at), func(t *testing.T) {
					account := c.account
					if account == "" {
						account = "enabled"
					}
					srv := natstest.Start(t, natstest.Options{Config: c.config + "\n" + fmt.Sprintf(users, account)})
					createUp(srv, natstest.Stream{Slow: slow, Adjust: c.stream})
					// An account's limit holds from its second message on.
					srv.CreateStream(natstest.Stream{Name: "OTHER"})
					srv.Publish(transport.Message{Subject: "OTHER"})
					messages := numbered("up.a", 1, 40)
					c.spoil(&messages[at])
					wantStopAt(t, srv, messages, at, c.rejected, c.cause)
				})
			}
		}
	})
}

// The server checks a stream's limit once for the batch and again as it
// stores. If the two ever disagreed, a small message could pass a large one.
func TestNothingOvertakesAtTheBrimOfAStream(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{})
	messages := numbered("up.a", 1, 9)
	messages[4].Data = make([]byte, 400)
	for _, storage := range []natsjs.StorageType{natsjs.FileStorage, natsjs.MemoryStorage} {
		limited := func(limit int64) transport.Session {
			createUp(srv, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) {
				c.Storage, c.Discard, c.MaxBytes = storage, natsjs.DiscardNew, limit
			}})
			return connect(t, srv.URL(), jetstream.Options{})
		}
		send(t, limited(-1), messages[:5])
		stream, err := srv.JetStream().Stream(within(t), "UP")
		check(t, err)
		brim := int64(stream.CachedInfo().State.Bytes)
		srv.DeleteStream("UP")
		for spare, fit := range map[int64]int{-1: 4, 0: 5, 1: 5} {
			acked, err := trySend(t, limited(brim+spare), messages)
			wantError(t, err, "is full")
			if acked != fit {
				t.Errorf("%v with %d bytes to spare: %d acknowledged, want %d", storage, spare, acked, fit)
			}
			wantMessages(t, srv.Messages("UP"), messages[:fit])
			srv.DeleteStream("UP")
		}
	}
}

func TestSendingFollowsAStreamThatChanges(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	s := connect(t, srv.URL(), jetstream.Options{})
	messages := numbered("up.a", 1, 60)
	send(t, s, messages[:20])
	update := func(cfg natsjs.StreamConfig) {
		cfg.Name, cfg.Subjects = "UP", []string{"up.>"}
		_, err := srv.JetStream().UpdateStream(within(t), cfg)
		check(t, err)
	}

	update(natsjs.StreamConfig{AllowBatchPublish: true, MaxMsgSize: 200})
	large := slices.Clone(messages[20:40])
	large[10].Data = make([]byte, 300)
	if acked, err := trySend(t, s, large); acked != 10 || !errors.Is(err, transport.ErrRejected) {
		t.Fatalf("under a new size limit, %d were acknowledged: %v", acked, err)
	}
	send(t, s, messages[30:40])

	update(natsjs.StreamConfig{})
	_, err := trySend(t, s, messages[40:])
	wantError(t, err, "batch publish is disabled")
	send(t, s, messages[40:])
	wantMessages(t, srv.Messages("UP"), messages)

	srv.DeleteStream("UP")
	_, err = trySend(t, s, messages)
	wantError(t, err, "stream UP is gone")
	_, err = s.Stream(within(t), "up.a")
	wantError(t, err, `no stream stores "up.a"`)
}

func TestASubscriberIsNotTakenForAStream(t *testing.T) {
	bothPaths(t, func(t *testing.T, slow bool) {
		srv := hub(t, natstest.Stream{Slow: slow})
		s := connect(t, srv.URL(), jetstream.Options{StallTimeout: 2 * time.Second})
		send(t, s, numbered("up.a", 1, 1))
		_, err := srv.Conn().Subscribe("up.>", func(m *nats.Msg) { _ = m.Respond([]byte("{}")) })
		check(t, err)
		srv.DeleteStream("UP")
		if acked, err := trySend(t, s, numbered("up.a", 2, 9)); acked != 0 || err == nil {
			t.Fatalf("%d messages were acknowledged: %v", acked, err)
		}
	})
}

func TestABatchThatTheServerDroppedIsResumed(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Config: `jetstream { limits { batch { timeout: "500ms" } } }`})
	createUp(srv, natstest.Stream{})
	s := connect(t, srv.URL(), jetstream.Options{})
	messages := numbered("up.a", 1, 500)
	src := &source{messages: messages}
	pause := sync.OnceFunc(func() { time.Sleep(2 * time.Second) })
	src.onNext = func() {
		if src.taken > 50 {
			pause()
		}
	}
	_, err := s.Send(within(t), "UP", src)
	if err == nil || errors.Is(err, transport.ErrRejected) {
		t.Fatalf("got %v, want an outage", err)
	}
	send(t, s, messages[src.acked:])
	wantMessages(t, srv.Messages("UP"), messages)
}

func TestCutsLoseNothingAndReorderNothing(t *testing.T) {
	bothPaths(t, func(t *testing.T, slow bool) {
		srv := hub(t, natstest.Stream{Slow: slow})
		p := proxy.Start(t, srv.URL())
		link := dial(t, p.URL(), jetstream.Options{})
		messages := numbered("up.a", 1, 2000)
		done := 0
		for _, bytes := range []int{100, 7_777, 31_000, 20_001} {
			s := up(t, link)
			p.CutAfter(bytes)
			acked, err := trySend(t, s, messages[done:])
			if !errors.Is(err, transport.ErrDown) {
				t.Fatalf("got %v, want ErrDown", err)
			}
			<-s.Done()
			done += acked
			if srv.Count("UP") < done {
				t.Fatalf("%d were acknowledged, and only %d stored", done, srv.Count("UP"))
			}
		}
		send(t, up(t, link), messages[done:])
		wantMessages(t, srv.Messages("UP"), messages)
	})
}

func TestLanesSendAtOnceEachInOrder(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	s := connect(t, srv.URL(), jetstream.Options{})
	lanes := []string{"up.a", "up.b", "up.c"}
	var wg sync.WaitGroup
	for _, lane := range lanes {
		wg.Go(func() {
			if acked, err := trySend(t, s, numbered(lane, 1, 2000)); acked != 2000 || err != nil {
				t.Errorf("%s: %d acknowledged: %v", lane, acked, err)
			}
		})
	}
	wg.Wait()
	for _, lane := range lanes {
		read(t, s, transport.Query{Filter: lane}).expect(numbered(lane, 1, 2000))
	}
}

func TestCallsEndWithTheirContextOnASilentLink(t *testing.T) {
	t.Parallel()
	for name, open := range openers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := proxy.Start(t, hub(t, natstest.Stream{}).URL())
			link := open(t, p.URL(), jetstream.Options{StallTimeout: time.Hour})
			s := up(t, link)
			send(t, s, numbered("up.a", 1, 1))
			p.Blackhole()
			defer p.Cut()
			// Together these overfill the socket, so that writes block.
			large := []transport.Message{{Subject: "up.a", Data: make([]byte, 1_000_000)}}
			var wg sync.WaitGroup
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			for range 24 {
				wg.Go(func() {
					if _, err := s.Send(ctx, "UP", &source{messages: large}); !errors.Is(err, context.DeadlineExceeded) {
						t.Errorf("got %v, want the context's error", err)
					}
				})
			}
			wg.Wait()
			check(t, link.Close())
			if _, err := link.Session(within(t)); !errors.Is(err, transport.ErrClosed) {
				t.Errorf("got %v, want ErrClosed", err)
			}
			if _, err := trySend(t, s, large); !errors.Is(err, transport.ErrDown) {
				t.Errorf("got %v, want ErrDown", err)
			}
		})
	}
}
