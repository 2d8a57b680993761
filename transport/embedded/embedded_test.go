package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/embedded"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func start(t *testing.T, dir string, opts embedded.Options) *embedded.Server {
	t.Helper()
	s, err := embedded.Start(dir, opts)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "nats.conf")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

type one struct{ left []transport.Message }

func (o *one) Next(int) (next []transport.Message) {
	next, o.left = o.left, nil
	return next
}

func (*one) Acked(int) {}

// put sends a message of a kilobyte.
func put(ctx context.Context, link transport.Link, subject string) (transport.Stream, error) {
	s, err := link.Session(ctx)
	if err != nil {
		return transport.Stream{}, err
	}
	stream, err := s.Stream(ctx, subject)
	if err == nil {
		_, err = s.Send(ctx, stream.Name, &one{[]transport.Message{{Subject: subject, Data: make([]byte, 1000)}}})
	}
	return stream, err
}

func putEventually(t *testing.T, link transport.Link, subject string) transport.Stream {
	t.Helper()
	for ctx := within(t); ; time.Sleep(20 * time.Millisecond) {
		brief, cancel := context.WithTimeout(ctx, 2*time.Second)
		stream, err := put(brief, link, subject)
		cancel()
		if err == nil || ctx.Err() != nil {
			check(t, err)
			return stream
		}
	}
}

// wantRead reads filter, and calls begun once it is reading.
func wantRead(t *testing.T, link transport.Link, filter string, begun func(), want ...string) {
	t.Helper()
	s, err := link.Session(within(t))
	check(t, err)
	var got []string
	enough := errors.New("enough")
	err = s.Read(within(t), transport.Query{Filter: filter}, func(b transport.Batch) error {
		if len(b.Messages) == 0 && begun != nil {
			begun()
		}
		for _, m := range b.Messages {
			got = append(got, m.Subject)
		}
		if len(got) >= len(want) {
			return enough
		}
		return nil
	})
	if !errors.Is(err, enough) || !slices.Equal(got, want) {
		t.Fatalf("read %v, want %v: %v", got, want, err)
	}
}

func TestAnySubjectIsStoredAndOutlivesARestart(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new", "folder")
	s := start(t, dir, embedded.Options{})
	if state := s.State(); s.URL() != "" || !state.Up || state.Server != "embedded" {
		t.Errorf("the URL is %q, and the state %+v", s.URL(), state)
	}
	subjects := []string{"orders.created", "orders", "alarm.fire.east", "orders.paid"}
	for _, subject := range subjects {
		stream, err := put(within(t), s, subject)
		check(t, err)
		if stream != (transport.Stream{Name: "EDGEPOST", Created: stream.Created, MaxSize: 1 << 20, Adjacent: true}) || stream.Created.IsZero() {
			t.Errorf("%s went to %+v", subject, stream)
		}
	}
	if _, err := put(within(t), s, "$SYS.x"); err == nil || !strings.Contains(err.Error(), "belong to NATS") {
		t.Errorf("a system subject gives %v", err)
	}
	check(t, s.Close())
	if _, err := s.Session(within(t)); !errors.Is(err, transport.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
	wantRead(t, start(t, dir, embedded.Options{}), ">", nil, subjects...)
}

func TestAReaderMayComeBeforeAnyMessage(t *testing.T) {
	t.Parallel()
	for _, filter := range []string{"a.b", "a.*", "*.b", ">"} {
		s := start(t, t.TempDir(), embedded.Options{})
		wantRead(t, s, filter, func() { putEventually(t, s, "a.b") }, "a.b")
	}
}

func TestItsOwnStreamKeepsClearOfOthers(t *testing.T) {
	t.Parallel()
	s := start(t, t.TempDir(), embedded.Options{SyncAlways: true, Streams: []jetstream.StreamConfig{
		{Name: "EU", Subjects: []string{"orders.eu.*"}},
	}})
	for subject, name := range map[string]string{"orders.eu.1": "EU", "orders.us.1": "EDGEPOST", "orders.eu.1.x": "EDGEPOST", "orders.eu": "EDGEPOST"} {
		stream, err := put(within(t), s, subject)
		check(t, err)
		if stream.Name != name || !stream.Synced {
			t.Errorf("%s went to %+v, want %s", subject, stream, name)
		}
	}
}

func TestAFullStreamRefusesUntilItsOptionsChange(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := 0
	fill := func(opts embedded.Options, fit int, holds ...string) {
		t.Helper()
		s := start(t, dir, opts)
		for range fit {
			n++
			_, err := put(within(t), s, fmt.Sprint("a.", n))
			check(t, err)
		}
		if !opts.DiscardOld {
			if _, err := put(within(t), s, "a.more"); err == nil || !strings.Contains(err.Error(), "is full") {
				t.Fatalf("got %v, want a full stream", err)
			}
		}
		wantRead(t, s, "a.>", nil, holds...)
		check(t, s.Close())
	}
	fill(embedded.Options{StreamSize: 2500}, 2, "a.1", "a.2")
	fill(embedded.Options{StreamSize: 3500}, 1, "a.1", "a.2", "a.3")
	fill(embedded.Options{StreamSize: 1500}, 0, "a.1", "a.2", "a.3")
	fill(embedded.Options{StreamSize: 2500, DiscardOld: true}, 2, "a.4", "a.5")
}

func TestAFolderHasOneServer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := start(t, dir, embedded.Options{})
	for range 2 {
		if _, err := embedded.Start(dir, embedded.Options{}); !errors.Is(err, store.ErrLocked) {
			t.Fatalf("got %v, want ErrLocked", err)
		}
	}
	putEventually(t, first, "a")
}

func TestAFailedStartSaysWhyAndFreesTheFolder(t *testing.T) {
	t.Parallel()
	taken := strings.TrimPrefix(proxy.Start(t, "").URL(), "nats://")
	dir := t.TempDir()
	for cause, opts := range map[string]embedded.Options{
		taken:                  {Listen: taken},
		"must be like":         {Listen: "4222"},
		"negative":             {MaxDisk: -1},
		"ConfigFile":           {ConfigFile: configFile(t, "nonsense {")},
		"credentials":          {ConfigFile: configFile(t, "authorization {users: [{user: u, password: p}]}")},
		"insufficient storage": {MaxDisk: 1 << 20, Streams: []jetstream.StreamConfig{{Name: "A", Subjects: []string{"a"}, MaxBytes: 1 << 30}}},
	} {
		if _, err := embedded.Start(dir, opts); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
	}
	start(t, dir, embedded.Options{})
}

func TestUsersComeAndGoWithNoRestart(t *testing.T) {
	t.Parallel()
	own := &server.User{Username: "hub", Password: "pw"}
	var config *server.Options
	s := start(t, t.TempDir(), embedded.Options{
		Listen: "127.0.0.1:0",
		Link:   jetstream.Options{User: "hub", Password: "pw"},
		Adjust: func(o *server.Options) { o.Users = []*server.User{own}; config = o.Clone() },
	})
	reload := func(users ...*server.User) {
		next := config.Clone()
		next.Users = users
		check(t, s.NATS().ReloadOptions(next))
	}
	if _, err := nats.Connect(s.URL(), nats.UserInfo("n1", "pw")); !errors.Is(err, nats.ErrAuthorization) {
		t.Fatalf("a stranger gets %v", err)
	}
	putEventually(t, s, "up.hub")
	reload(own, &server.User{Username: "n1", Password: "pw"})
	node, err := jetstream.Dial(s.URL(), jetstream.Options{User: "n1", Password: "pw"})
	check(t, err)
	defer node.Close()
	putEventually(t, node, "up.n1")
	session, err := node.Session(within(t))
	check(t, err)
	reload(own)
	<-session.Done()
	wantRead(t, s, "up.>", nil, "up.hub", "up.n1")
}

func TestAConfigFileMakesItALeafNode(t *testing.T) {
	t.Parallel()
	hub := natstest.Start(t, natstest.Options{Config: `jetstream {domain: hub}, leafnodes {listen: "127.0.0.1:-1"}`})
	hub.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}})
	vars, err := hub.NATS().Varz(nil)
	check(t, err)
	s := start(t, t.TempDir(), embedded.Options{
		ConfigFile: configFile(t, fmt.Sprintf(`jetstream {domain: edge}, leafnodes {remotes: [{url: "nats://127.0.0.1:%d"}]}`, vars.LeafNode.Port)),
		Link:       jetstream.Options{Domain: "hub"},
		SyncAlways: true,
	})
	if stream := putEventually(t, s, "up.a"); stream.Name != "UP" || stream.Synced || hub.Count("UP") == 0 || s.URL() != "" {
		t.Errorf("it went to %+v, and the leaf listens on %q", stream, s.URL())
	}
}

func TestAConfigFileMakesItAMemberOfACluster(t *testing.T) {
	t.Parallel()
	nowhere := proxy.Start(t, "")
	nowhere.Refuse()
	route := nowhere.URL()
	var members []*embedded.Server
	for i := range 2 {
		members = append(members, start(t, t.TempDir(), embedded.Options{
			Listen:     "127.0.0.1:0",
			ConfigFile: configFile(t, fmt.Sprintf(`server_name: s%d, cluster {name: c, listen: "127.0.0.1:-1", routes: [%q]}`, i, route)),
			Streams:    []jetstream.StreamConfig{{Name: "UP", Subjects: []string{"up.>"}, Replicas: 2}},
		}))
		route = "nats://" + members[0].NATS().ClusterAddr().String()
	}
	if stream := putEventually(t, members[0], "up.a"); stream.Name != "UP" {
		t.Errorf("it went to %+v", stream)
	}
	wantRead(t, members[1], "up.>", nil, "up.a")
}

func TestBeforeWriteHearsOfAllThatEntersFromTheProcess(t *testing.T) {
	t.Parallel()
	var told atomic.Int64
	s := start(t, t.TempDir(), embedded.Options{BeforeWrite: func(n int) {
		told.Add(int64(n))
		if n > 64<<10 {
			t.Errorf("told of %d bytes at once", n)
		}
	}})
	nc, err := nats.Connect("", nats.InProcessServer(s))
	check(t, err)
	defer nc.Close()
	check(t, errors.Join(nc.Publish("x", make([]byte, 500_000)), nc.Flush()))
	byClient := told.Load()
	_, err = put(within(t), s, "a.b")
	check(t, err)
	if byLink := told.Load() - byClient; byClient < 500_000 || byLink < 1000 {
		t.Errorf("told of %d bytes from a client, and %d from the link", byClient, byLink)
	}
}
