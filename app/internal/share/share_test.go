package share

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/transport/embedded"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a real server with a stream of 2 MB.
type fixture struct {
	t      *testing.T
	server *embedded.Server
	js     natsjs.JetStream
	up     natsjs.Stream
	opts   Options
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	server, err := embedded.Start(t.TempDir(), embedded.Options{Streams: []jetstream.StreamConfig{
		{Name: "UP", Subjects: []string{"up.>", "down.>"}, MaxBytes: 2e6, Discard: natsjs.DiscardNew},
	}})
	must(t, err)
	t.Cleanup(func() { server.Close() })
	nc, err := nats.Connect("", nats.InProcessServer(server.NATS()))
	must(t, err)
	t.Cleanup(nc.Close)
	f := &fixture{t: t, server: server}
	f.opts = Options{Stream: "UP", Prefix: "up", Gated: true, File: filepath.Join(t.TempDir(), "shares"), Logger: slog.New(slog.DiscardHandler)}
	f.js, err = natsjs.New(nc, natsjs.WithDefaultTimeout(wait.Patience))
	must(t, err)
	f.up, err = f.js.Stream(t.Context(), "UP")
	must(t, err)
	return f
}

func (f *fixture) run() (s *Shares, stop func()) {
	s = New(f.opts)
	stop = wait.Run(f.t, func(ctx context.Context) error {
		return s.Run(ctx, f.server, func(context.Context, string) error { return nil })
	})
	<-s.surveyed
	return s, stop
}

// store goes past the tally, and returns the bytes by which the stream grew.
func (f *fixture) store(subject string, count, size int) int64 {
	before, err := f.up.Info(f.t.Context())
	must(f.t, err)
	for range count {
		_, err := f.js.PublishMsg(f.t.Context(), &nats.Msg{Subject: subject, Header: nats.Header{"A": {"b"}}, Data: make([]byte, size)})
		must(f.t, err)
	}
	after, err := f.up.Info(f.t.Context())
	must(f.t, err)
	return int64(after.State.Bytes - before.State.Bytes)
}

func (f *fixture) untilTally(s *Shares, want ...Node) {
	f.t.Helper()
	wait.Until(f.t, "the tally is right", func() bool { return slices.Equal(s.Nodes(f.t.Context()), want) })
}

func TestTheTallyIsRightWhateverWasSavedAndAfterAnotherClientsPurge(t *testing.T) {
	f := newFixture(t)
	few := Node{Name: "few", Messages: 5, Bytes: f.store("up.few.image", 4, 200_000) + f.store("up.few.note", 1, 1)}
	many := Node{Name: "many", Messages: 300, Bytes: f.store("up.many.reading", 300, 10)}
	f.store("down.few.command", 10, 1000)
	for _, saved := range []string{"", "{", `{"gone":[{"messages":7,"bytes":900000}],"few":[{"messages":5,"bytes":5},{"messages":-1}]}`} {
		must(t, os.WriteFile(f.opts.File, []byte(saved), 0o600))
		s, stop := f.run()
		f.untilTally(s, few, many)
		stop()
	}

	if got := New(f.opts).nodes(); !slices.Equal(got, []Node{few, many}) {
		t.Errorf("a start begins with %+v", got)
	}
	s, _ := f.run()
	must(t, f.up.Purge(t.Context(), natsjs.WithPurgeSubject("up.few.>")))
	f.untilTally(s, many)
}

func TestANodeThatLosesItsOldestMessagesIsCreditedWithTheirSize(t *testing.T) {
	tl := tally{accounts: map[string]*account{}}
	for i := range 10_010 {
		size := int64(100)
		if i < 10 {
			size = 1e6
		}
		tl.of("n1").stored.add(span{1, size})
	}
	tl.stream = streamctl.Info{Messages: 10_000, Bytes: 1e6}
	tl.used = tl.stream.Bytes
	tl.correct(map[string]int64{"n1": 10_000})
	if got := tl.of("n1").stored.total; got != (span{10_000, 1e6}) || tl.inDoubt() {
		t.Errorf("the node holds %+v", got)
	}
}

func TestUrgentMessagesGetALittleRoomBeyondTheShare(t *testing.T) {
	f := newFixture(t)
	f.opts.Fixed = 80_000
	f.store("up.n1.reading", 9, 10_000)
	s, _ := f.run()
	var room int64
	for m := (Message{Node: "n1", Size: 100, Urgent: true}); room < 1e6 && s.Try(m); room += m.Size {
		s.Count(m)
	}
	if s.Try(Message{Node: "n1", Size: 100}) || room != 10_000 {
		t.Errorf("the node added %d urgent bytes", room)
	}
	if _, receipt := s.Sender("up.n1._edgepost.receipt"); !receipt {
		t.Error("a receipt is not known as one")
	}
}

func TestBesideAnothersServerTheStatusNamesWhoFillsTheStream(t *testing.T) {
	f := newFixture(t)
	f.opts.Gated = false
	f.store("up.calm.alarm", 30, 100)
	f.store("up.loud.image", 19, 100_000)
	s, _ := f.run()
	wait.Until(t, "the status names the node", func() bool {
		w := s.Warnings(t.Context())
		return len(w) == 1 && strings.HasPrefix(w[0], "Node loud holds 1.9 MB of stream UP")
	})
}

func TestANodeThatIsHeldGoesOnOnceItsMessagesHaveExpired(t *testing.T) {
	f := newFixture(t)
	f.opts.Fixed = 80_000
	old := Node{Name: "n1", Messages: 9, Bytes: f.store("up.n1.reading", 9, 10_000)}
	s, _ := f.run()
	f.untilTally(s, old)
	m := Message{Node: "n1", Size: 100}
	if s.Await(t.Context(), m) == nil {
		t.Fatal("the node is not held")
	}
	cfg := f.up.CachedInfo().Config
	cfg.MaxAge, cfg.Duplicates = time.Second, time.Second
	_, err := f.js.UpdateStream(t.Context(), cfg)
	must(t, err)
	wait.Until(t, "the node goes on", func() bool { return s.Try(m) && len(s.Warnings(t.Context())) == 0 })
	f.untilTally(s)
}
