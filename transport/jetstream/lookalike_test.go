package jetstream_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// lookalikes are users' messages that resemble what a server says.
func lookalikes(subject string) (messages []transport.Message) {
	add := func(data string, headers map[string]string) {
		headers[wire.ID] = fmt.Sprint(subject, "/", len(messages))
		messages = append(messages, transport.Message{Subject: subject, Headers: headers, Data: []byte(data)})
	}
	for _, status := range [][2]string{
		{"100", "Idle Heartbeat"}, {"404", "Message Not Found"}, {"408", "Request Timeout"}, {"409", "Consumer Deleted"},
		{"409", "Message Size Exceeds MaxBytes"}, {"503", "No Responders"},
	} {
		add("", map[string]string{"Status": status[0], "Description": status[1]})
	}
	add(`{"error":{"code":404,"err_code":10037,"description":"no message found"}}`, map[string]string{})
	add("NATS/1.0 503\r\n\r\n", map[string]string{})
	add("", map[string]string{"Status": "503"})
	return messages
}

func enrolledHub(t *testing.T) *natstest.Server {
	srv := natstest.Start(t, natstest.Options{Config: enrolled})
	createUp(srv, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.AllowDirect = true }})
	srv.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
	return srv
}

func TestAMessageThatLooksLikeAStatusCanBeAnAnchor(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]jetstream.Options{"by sequence": {}, "directly": {User: "direct", Password: "pw"}, "enrolled": enrolledNode()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := connect(t, enrolledHub(t).URL(), opts)
			for _, m := range lookalikes("up.n1.a") {
				a, err := s.Anchor(within(t), "UP", send(t, s, []transport.Message{m}))
				check(t, err)
				if a.ID != m.Headers[wire.ID] || !holds(t, s, a) {
					t.Errorf("after %v, anchor %+v is another message or does not hold", m.Headers, a)
				}
			}
		})
	}
}

func TestAMessageThatLooksLikeAStatusIsRead(t *testing.T) {
	t.Parallel()
	srv := enrolledHub(t)
	s := connect(t, srv.URL(), enrolledNode())
	q := transport.Query{Name: "r", Filter: "down.n1.>"}
	messages := lookalikes("down.n1.a")
	r := read(t, s, q)
	for i := range messages {
		srv.Publish(messages[i])
		r.expect(messages[i : i+1])
		r.stop()
		// With others behind it, a reader that goes on looks at its last message.
		srv.Publish(transport.Message{Subject: "down.n2.a"})
		q.After = r.last.Position
		if r = read(t, s, q); r.first.Reset {
			t.Fatalf("after %v the reader started over", messages[i].Headers)
		}
	}
}

func TestAMessageThatLooksLikeAStatusIsUnpacked(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Config: `no_auth_user: admin
		authorization {users: [{user: admin, password: pw}, {user: n1, password: pw, permissions: {publish: {deny: "$JS.API.STREAM.MSG.GET.>"}}}]}`})
	createUp(srv, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.AllowDirect = true }})
	h := unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
	node := newPackNode(t, srv.URL(), "n1")
	node.options = jetstream.Options{User: "n1", Password: "pw"}
	node.start(true)
	node.commit(outbox.Message{Subject: "padding", Data: worthAPack}, outbox.Message{Subject: "a", Headers: map[string]string{"Status": "503"}})
	node.awaitConfirmed()
	eventually(t, "both were unpacked", func() bool { return h.UnpackStatus().Messages == 2 })
	node.start(true).send(1)
	node.wantArrived(srv)
	if got := srv.Messages("UP")[1].Headers; got["Status"] != "503" {
		t.Errorf("it arrived with the headers %v", got)
	}
}

func TestASignalArrivesWithItsHeaders(t *testing.T) {
	t.Parallel()
	s := connect(t, natstest.Start(t, natstest.Options{}).URL(), jetstream.Options{}).(transport.Signaler)
	want := lookalikes("news")
	heard := make(chan transport.Message, len(want))
	check(t, s.Listen(t.Context(), []string{"news"}, func(m transport.Message) { heard <- m }))
	var got []transport.Delivery
	for _, m := range want {
		check(t, s.Signal(within(t), m))
		got = append(got, transport.Delivery{Message: <-heard})
	}
	wantMessages(t, got, want)
}

func TestAnotherSubscribersReplyIsNotTakenForTheStreams(t *testing.T) {
	bothPaths(t, func(t *testing.T, slow bool) {
		// The subscriber is always first, since the stream is behind a slow leaf node.
		far := startLeaf(t, "", "")
		createUp(far.centre, natstest.Stream{Slow: slow})
		s := far.connect(t, jetstream.Options{})
		far.uplink.Delay(20 * time.Millisecond)
		_, err := far.leaf.Conn().Subscribe("up.>", func(m *nats.Msg) { _ = m.Respond(m.Data) })
		check(t, err)
		check(t, far.leaf.Conn().Flush())
		messages := numbered("up.a", 1, 4)
		messages[1].Data = []byte(`{"error":{"code":400,"err_code":10054,"description":"message size exceeds maximum allowed"}}`)
		messages[2].Data = []byte(`{"type":"order","error":{"code":500}}`)
		send(t, s, messages)
		wantMessages(t, far.centre.Messages("UP"), messages)
	})
}

func TestAHeaderThatQuotesOneOfTheServersIsPlainText(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) string{
		"current":   func(t *testing.T) string { return natstest.Start(t, natstest.Options{}).URL() },
		"installed": func(t *testing.T) string { return natstest.StartInstalled(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := connect(t, start(t), jetstream.Options{Streams: upStream})
			// The order of headers is random, so each goes several times.
			messages := numbered("up.a", 1, 20)
			for _, m := range messages {
				m.Headers["X-Nats-Msg-Id"], m.Headers["X-Nats-Expected-Stream"], m.Headers["Note"] = "same", "OTHER", "see Nats-Rollup: all"
			}
			send(t, s, messages)
			read(t, s, transport.Query{Filter: "up.>"}).expect(messages)
		})
	}
}
