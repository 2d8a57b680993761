package jetstream_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

const patience = 60 * time.Second

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// hub starts a server with the stream UP, which stores up.>.
func hub(t *testing.T, stream natstest.Stream) *natstest.Server {
	t.Helper()
	srv := natstest.Start(t, natstest.Options{})
	createUp(srv, stream)
	return srv
}

func createUp(srv *natstest.Server, stream natstest.Stream) {
	stream.Name, stream.Subjects = "UP", []string{"up.>"}
	srv.CreateStream(stream)
}

func dial(t *testing.T, url string, opts jetstream.Options) *jetstream.Link {
	t.Helper()
	link, err := jetstream.Dial(url, opts)
	check(t, err)
	t.Cleanup(func() { link.Close() })
	return link
}

func up(t *testing.T, link transport.Link) transport.Session {
	t.Helper()
	s, err := link.Session(within(t))
	if err != nil {
		t.Fatalf("%v: %v", err, link.State().Err)
	}
	return s
}

func connect(t *testing.T, url string, opts jetstream.Options) transport.Session {
	t.Helper()
	return up(t, dial(t, url, opts))
}

// bothPaths runs a test with batches and without.
func bothPaths(t *testing.T, test func(t *testing.T, slow bool)) {
	t.Parallel()
	for name, slow := range map[string]bool{"in batches": false, "one at a time": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, slow)
		})
	}
}

// numbered makes the messages from and to, whose IDs are their numbers.
func numbered(subject string, from, to int) []transport.Message {
	var messages []transport.Message
	for n := from; n <= to; n++ {
		messages = append(messages, transport.Message{
			Subject: subject,
			Headers: map[string]string{wire.ID: fmt.Sprint(subject, "/", n)},
			Data:    fmt.Appendf(nil, "reading %d", n),
		})
	}
	return messages
}

// source feeds Send from a slice.
type source struct {
	messages     []transport.Message
	taken, acked int
	onNext       func()
}

func (s *source) Next(limit int) []transport.Message {
	if s.onNext != nil {
		s.onNext()
	}
	from := s.taken
	for ; s.taken < len(s.messages) && limit > 0; s.taken++ {
		limit -= len(s.messages[s.taken].Data) + 50
	}
	return s.messages[from:s.taken]
}

func (s *source) Acked(n int) { s.acked += n }

// trySend sends to UP, and says how many messages were acknowledged.
func trySend(t *testing.T, s transport.Session, messages []transport.Message) (acked int, err error) {
	src := &source{messages: messages}
	_, err = s.Send(within(t), "UP", src)
	return src.acked, err
}

func send(t *testing.T, s transport.Session, messages []transport.Message) uint64 {
	t.Helper()
	stream, err := s.Stream(within(t), messages[0].Subject)
	check(t, err)
	src := &source{messages: messages}
	seq, err := s.Send(within(t), stream.Name, src)
	check(t, err)
	if src.acked != len(messages) {
		t.Fatalf("%d of %d messages were acknowledged", src.acked, len(messages))
	}
	return seq
}

func wantMessages(t *testing.T, got []transport.Delivery, want []transport.Message) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		g, w := got[i], want[i]
		if g.Subject != w.Subject || !slices.Equal(g.Data, w.Data) || fmt.Sprint(g.Headers) != fmt.Sprint(w.Headers) {
			t.Fatalf("message %d is %s %v %.40q, want %s %v %.40q", i+1, g.Subject, g.Headers, g.Data, w.Subject, w.Headers, w.Data)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d messages, want %d", len(got), len(want))
	}
}

// reader is a Read that runs in the background.
type reader struct {
	t       *testing.T
	first   transport.Batch
	last    transport.Batch
	batches chan transport.Batch
	ended   chan struct{}
	err     error
	cancel  context.CancelFunc
}

func read(t *testing.T, s transport.Session, q transport.Query) *reader {
	t.Helper()
	ctx, cancel := context.WithCancel(within(t))
	r := &reader{t: t, batches: make(chan transport.Batch), ended: make(chan struct{}), cancel: cancel}
	go func() {
		defer close(r.ended)
		r.err = s.Read(ctx, q, func(b transport.Batch) error {
			select {
			case r.batches <- b:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	t.Cleanup(r.stop)
	r.first = r.next()
	return r
}

func (r *reader) next() transport.Batch {
	r.t.Helper()
	select {
	case r.last = <-r.batches:
	case <-r.ended:
		r.t.Fatalf("the read ended: %v", r.err)
	}
	return r.last
}

// expect reads until it has as many messages as it wants, and compares them.
func (r *reader) expect(want []transport.Message) {
	r.t.Helper()
	var got []transport.Delivery
	for len(got) < len(want) {
		got = append(got, r.next().Messages...)
	}
	wantMessages(r.t, got, want)
}

func (r *reader) stop() {
	r.cancel()
	<-r.ended
}

// roundTrip shows that a session can send, anchor and read.
func roundTrip(t *testing.T, s transport.Session) {
	t.Helper()
	messages := numbered("up.n1.a", 1, 300)
	a, err := s.Anchor(within(t), "UP", send(t, s, messages))
	check(t, err)
	if a.ID != "up.n1.a/300" || !holds(t, s, a) {
		t.Fatalf("anchor %+v is not the last message, or does not hold", a)
	}
	read(t, s, transport.Query{Name: "r", Filter: "up.n1.>"}).expect(messages)
}

func holds(t *testing.T, s transport.Session, a transport.Anchor) bool {
	t.Helper()
	held, err := s.Holds(within(t), a)
	check(t, err)
	return held
}

func wrap(t *testing.T, url string, opts jetstream.Options) *jetstream.Link {
	t.Helper()
	nc, err := nats.Connect(url, nats.MaxReconnects(-1), nats.RetryOnFailedConnect(true),
		nats.ReconnectBufSize(-1), nats.ReconnectWait(20*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	check(t, err)
	t.Cleanup(nc.Close)
	link, err := jetstream.Wrap(nc, opts)
	check(t, err)
	t.Cleanup(func() { link.Close() })
	return link
}

// openers are the two ways to get a link.
var openers = map[string]func(*testing.T, string, jetstream.Options) *jetstream.Link{"dialled": dial, "wrapped": wrap}

// countMessages returns how many the server got from a client, and sent to it.
func countMessages(t *testing.T, srv *natstest.Server, client string) (in, out int64) {
	t.Helper()
	list, err := srv.NATS().Connz(nil)
	check(t, err)
	for _, c := range list.Conns {
		if c.Name == client {
			return c.InMsgs, c.OutMsgs
		}
	}
	t.Fatalf("no client is called %s", client)
	return 0, 0
}

func publish(srv *natstest.Server, messages []transport.Message) {
	for _, m := range messages {
		srv.Publish(m)
	}
}

// enrolled is the configuration of a hub at which n1 has the least rights.
const enrolled = `no_auth_user: admin
	authorization { users: [
		{user: admin, password: pw},
		{user: n1, password: pw, permissions: {
			subscribe: "_INBOX_n1.>",
			publish: ["up.n1.>", "$JS.API.STREAM.INFO.UP", "$JS.API.STREAM.INFO.DOWN", "$JS.API.DIRECT.GET.UP.up.n1.>",
				"$JS.API.CONSUMER.CREATE.DOWN.n1-a.down.n1.>", "$JS.API.CONSUMER.MSG.NEXT.DOWN.n1-a", "$JS.API.CONSUMER.DELETE.DOWN.n1-a",
				"$JS.API.CONSUMER.CREATE.DOWN.n1-b.down.n1.>", "$JS.API.CONSUMER.MSG.NEXT.DOWN.n1-b", "$JS.API.CONSUMER.DELETE.DOWN.n1-b"]}},
		{user: direct, password: pw, permissions: {publish: {deny: "$JS.API.STREAM.MSG.GET.>"}}}
	]}`

func enrolledNode() jetstream.Options {
	return jetstream.Options{
		User: "n1", Password: "pw", Name: "n1", InboxPrefix: "_INBOX_n1",
		Streams:     []jetstream.StreamConfig{{Name: "UP"}, {Name: "DOWN"}},
		OwnSubjects: []string{"up.n1.>"},
		Consumers:   map[string][]string{"down.n1.>": {"n1-a", "n1-b"}},
	}
}
