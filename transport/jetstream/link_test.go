package jetstream_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func waitForState(t *testing.T, link transport.Link, cause string) {
	t.Helper()
	eventually(t, "the link is down with "+cause, func() bool {
		state := link.State()
		return !state.Up && strings.Contains(state.Err.Error(), cause)
	})
}

func TestALinkStartsOfflineAndOutlivesRestarts(t *testing.T) {
	t.Parallel()
	for name, open := range openers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := hub(t, natstest.Stream{})
			p := proxy.Start(t, srv.URL())
			p.Refuse()
			link := open(t, p.URL(), jetstream.Options{})
			if state := link.State(); state.Up || state.Err == nil {
				t.Fatalf("offline, the state is %+v", state)
			}
			p.Accept()
			first := up(t, link)
			roundTrip(t, first)
			if state := link.State(); !state.Up || state.Err != nil || state.Server != p.URL() || state.Bytes == 0 {
				t.Errorf("online, the state is %+v", state)
			}

			srv.Restart()
			<-first.Done()
			if _, err := first.Stream(within(t), "up.a"); !errors.Is(err, transport.ErrDown) {
				t.Errorf("the old session gives %v, want ErrDown", err)
			}
			send(t, up(t, link), numbered("up.a", 1, 10))
		})
	}
}

func TestAnyOfSeveralServersWillDo(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	a, b := proxy.Start(t, srv.URL()), proxy.Start(t, srv.URL())
	a.Refuse()
	link := dial(t, a.URL()+", "+strings.TrimPrefix(b.URL(), "nats://"), jetstream.Options{})
	roundTrip(t, up(t, link))
	a.Accept()
	b.Refuse()
	eventually(t, "the link moves", func() bool { return link.State().Up && link.State().Server == a.URL() })
}

func TestBytesAreCountedAtTheSocket(t *testing.T) {
	t.Parallel()
	p := proxy.Start(t, hub(t, natstest.Stream{}).URL())
	link := dial(t, p.URL(), jetstream.Options{})
	roundTrip(t, up(t, link))
	eventually(t, "the link and the proxy agree", func() bool { return link.State().Bytes == uint64(p.Bytes()) })
}

func TestAWrappedLinkCountsWhatItSends(t *testing.T) {
	t.Parallel()
	nc, err := nats.Connect(hub(t, natstest.Stream{}).URL())
	check(t, err)
	defer nc.Close()
	link, err := jetstream.Wrap(nc, jetstream.Options{})
	check(t, err)
	defer link.Close()
	const size = 100_000
	send(t, up(t, link), []transport.Message{{Subject: "up.a", Data: make([]byte, size)}})
	if got := link.State().Bytes; got < size || got > size+size/10 {
		t.Errorf("%d bytes were counted for a message of %d", got, size)
	}
}

func TestBadOptionsFailAtOnceAndQuoteNoSecret(t *testing.T) {
	t.Parallel()
	const url = "nats://127.0.0.1:1"
	junk := writeFile(t, []byte("hunter2"))
	for _, c := range []struct {
		url   string
		opts  jetstream.Options
		cause string
	}{
		{" , ", jetstream.Options{}, "no server URL"},
		{"http://u:hunter2@127.0.0.1", jetstream.Options{}, "must start with"},
		{"nats://u:hunter2,x@127.0.0.1", jetstream.Options{}, "number 1 is malformed"},
		{url + ",nats://u:1/hunter2@127.0.0.1", jetstream.Options{}, "number 2 is malformed"},
		{"127.0.0.1:70000", jetstream.Options{}, "port"},
		{url, jetstream.Options{CAFile: junk}, junk},
		{url, jetstream.Options{CertFile: junk}, "go together"},
		{url, jetstream.Options{CertFile: junk, KeyFile: junk}, "certificate"},
		{url, jetstream.Options{NKeyFile: junk}, "NKeyFile"},
		{url, jetstream.Options{CredsFile: junk}, "CredsFile"},
		{url, jetstream.Options{CredsFile: junk + "x"}, "CredsFile"},
		{url, jetstream.Options{Password: "hunter2"}, "without a user"},
		{url, jetstream.Options{Domain: "a.b"}, `domain "a.b"`},
		{url, jetstream.Options{InboxPrefix: "a.*"}, "InboxPrefix"},
		{url, jetstream.Options{Streams: []jetstream.StreamConfig{{}}}, "stream name"},
		{url, jetstream.Options{Consumers: map[string][]string{"a": {"b c"}}}, "consumer name"},
		{url, jetstream.Options{StallTimeout: -1}, "negative"},
	} {
		_, err := jetstream.Dial(c.url, c.opts)
		wantError(t, err, c.cause)
		if !errors.Is(err, store.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v is not ErrInvalid, or holds the secret", err)
		}
	}
}

func writeFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestALongOutageIsLoggedOnceAndWithoutSecrets(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Config: `authorization {user: u, password: right}`})
	p := proxy.Start(t, srv.URL())
	var log bytes.Buffer
	url := strings.Replace(p.URL(), "//", "//u:hunter2@", 1)
	link := dial(t, url, jetstream.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	eventually(t, "it has tried several times", func() bool { return p.Connections() >= 4 })
	waitForState(t, link, "Authorization Violation")
	state := fmt.Sprint(link.State())
	check(t, link.Close())
	if strings.Count(log.String(), "\n") != 1 || strings.Contains(log.String()+state, "hunter2") {
		t.Errorf("the state is %s, and the log:\n%s", state, &log)
	}
}

func TestADeniedInboxNamesItsCause(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Config: enrolled})
	opts := enrolledNode()
	opts.InboxPrefix = ""
	_, err := connect(t, srv.URL(), opts).Stream(within(t), "up.n1.a")
	wantError(t, err, "subscribe to _INBOX.>")
}

func TestStreamsAreCreatedWhenMissingAndNeverChanged(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{Slow: true})
	srv.CreateStream(natstest.Stream{Name: "OTHER", Subjects: []string{"other.*"}})
	s := connect(t, srv.URL(), jetstream.Options{Synced: true, Streams: []jetstream.StreamConfig{
		{Name: "UP", Subjects: []string{"elsewhere.>"}, AllowBatchPublish: true},
		{Name: "DOWN", Subjects: []string{"down.>"}, AllowBatchPublish: true},
		{Name: "NAMED"},
	}})
	eventually(t, "DOWN exists though nothing uses it", func() bool {
		_, err := srv.JetStream().Stream(within(t), "DOWN")
		return err == nil
	})
	for subject, name := range map[string]string{"up.a": "UP", "down.a": "DOWN", "other.a": "OTHER"} {
		stream, err := s.Stream(within(t), subject)
		check(t, err)
		if stream.Name != name || !stream.Synced || strings.Contains(stream.Slow, "allow_batched") != (name == "UP") {
			t.Errorf("%s goes to %+v", subject, stream)
		}
	}
	_, err := s.Stream(within(t), "NAMED")
	wantError(t, err, `no stream stores "NAMED"`, "stream not found")
}

func TestCallersShareOneLookAtAConfiguredStream(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{})
	watcher := srv.Conn()
	requests, err := watcher.SubscribeSync("$JS.API.STREAM.*.UP")
	check(t, err)
	check(t, watcher.Flush())
	p := proxy.Start(t, srv.URL())
	p.Delay(20 * time.Millisecond)
	s := connect(t, p.URL(), jetstream.Options{Streams: []jetstream.StreamConfig{{Name: "UP", Subjects: []string{"up.>"}}}})

	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			if _, err := s.Stream(within(t), "up.a"); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	check(t, watcher.Flush())
	if n, _, _ := requests.Pending(); n != 2 {
		t.Errorf("got %d requests, want one for the info and one to create the stream", n)
	}
}

func TestALookThatGoesUnansweredDoesNotHoldUpTheNext(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	// Under a domain of its own, a subscriber stands between the link and JetStream.
	var requests atomic.Int32
	between := srv.Conn()
	_, err := between.Subscribe("$JS.far.API.STREAM.INFO.UP", func(m *nats.Msg) {
		if requests.Add(1) > 1 {
			_ = between.PublishRequest("$JS.API.STREAM.INFO.UP", m.Reply, m.Data) // a failure shows below
		}
	})
	check(t, err)
	check(t, between.Flush())
	s := connect(t, srv.URL(), jetstream.Options{Domain: "far", StallTimeout: time.Hour, Streams: upStream})
	eventually(t, "the link's own look is swallowed", func() bool { return requests.Load() == 1 })
	if stream, err := s.Stream(within(t), "up.a"); err != nil || stream.Name != "UP" {
		t.Errorf("got %+v, %v", stream, err)
	}
}

func TestWrapKeepsTheOwnersHandlerAndConnection(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Config: enrolled})
	createUp(srv, natstest.Stream{})
	var told atomic.Bool
	nc, err := nats.Connect(srv.URL(), nats.UserInfo("n1", "pw"), nats.CustomInboxPrefix("_INBOX_n1"),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) { told.Store(true) }))
	check(t, err)
	defer nc.Close()
	link, err := jetstream.Wrap(nc, jetstream.Options{})
	check(t, err)
	_, err = trySend(t, up(t, link), numbered("up.n2.a", 1, 3))
	wantError(t, err, "permission denied")
	eventually(t, "the owner is told too", told.Load)
	check(t, link.Close())
	check(t, nc.Flush())

	link, err = jetstream.Wrap(nc, jetstream.Options{})
	check(t, err)
	s := up(t, link)
	nc.Close()
	<-s.Done()
	if _, err := link.Session(within(t)); !errors.Is(err, transport.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
}

func TestCloseDoesNotWaitForAHandshake(t *testing.T) {
	t.Parallel()
	p := proxy.Start(t, hub(t, natstest.Stream{}).URL())
	p.Blackhole()
	link := dial(t, p.URL(), jetstream.Options{StallTimeout: time.Hour})
	eventually(t, "it is connecting", func() bool { return p.Connections() > 0 })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := link.Session(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	check(t, link.Close())
	waitForState(t, link, "closed")
}
