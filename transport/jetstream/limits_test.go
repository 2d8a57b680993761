package jetstream_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// hosted starts a server whose one account has these JetStream limits and
// these limits on connections.
func hosted(t *testing.T, jetStream, connections string) *natstest.Server {
	return natstest.Start(t, natstest.Options{Config: fmt.Sprintf(`no_auth_user: u
		jetstream {limits {max_request_batch: 1000, max_ack_pending: 100, duplicate_window: "30s"}}
		accounts {A {users: [{user: u, password: p}], jetstream {%s}, limits {%s}}}`, jetStream, connections)})
}

// fleetStreams are those that the binary asks for.
func fleetStreams() []jetstream.StreamConfig {
	up := jetstream.StreamConfig{
		Name: "UP", Subjects: []string{"up.>"}, Discard: natsjs.DiscardNew, MaxBytes: -1,
		AllowBatchPublish: true, AllowDirect: true, MaxConsumers: 1_000_000,
	}
	down := up
	down.Name, down.Subjects = "DOWN", []string{"down.>"}
	return []jetstream.StreamConfig{up, down}
}

func configOf(t *testing.T, srv *natstest.Server, stream string) natsjs.StreamConfig {
	t.Helper()
	found, err := srv.JetStream().Stream(within(t), stream)
	check(t, err)
	return found.CachedInfo().Config
}

// noise returns bytes that do not compress.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data) // never fails
	return data
}

func TestStreamsReadersAndPacksFitAHostedAccount(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string][2]string{
		"consumers":             {"max_consumers: 5000, max_ack_pending: 10, max_mem: 0", ""},
		"a size is required":    {"max_bytes_required: true", ""},
		"little storage":        {"max_file: 100MB", ""},
		"small streams":         {"store_max_stream_bytes: 10MB", ""},
		"all of a small plan":   {"max_consumers: 10, max_streams: 5, max_bytes_required: true, max_file: 256MB, store_max_stream_bytes: 64MB", "max_payload: 64KB, max_subscriptions: 10"},
		"a small payload alone": {"max_streams: 5", "max_payload: 32KB"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := hosted(t, limits[0], limits[1])
			streams := fleetStreams()
			streams[1].Duplicates = time.Hour
			s := connect(t, srv.URL(), jetstream.Options{Streams: streams})
			messages := numbered("down.n1.a", 1, 1500)
			send(t, s, messages)
			read(t, s, transport.Query{Name: "r", Filter: "down.n1.>"}).expect(messages)
			read(t, s, transport.Query{Filter: "down.>", StartLast: 2}).expect(messages[1498:])

			var nodes []*packNode
			for i := range 3 {
				node := newPackNode(t, srv.URL(), fmt.Sprint("n", i)).start(true)
				node.add(10)
				for i := range 8 {
					node.commit(outbox.Message{Subject: "photos", Data: noise(20_000 + i)})
				}
				node.add(10)
				nodes = append(nodes, node)
			}
			hub := unpackAt(t, srv.URL(), jetstream.UnpackOptions{})
			for _, node := range nodes {
				node.wantArrived(srv)
			}
			eventually(t, "all went in packs", func() bool { return hub.UnpackStatus().Messages == 3*28 })
		})
	}
}

func TestAStreamThatIsGivenASizeRefusesWhatItHasNoRoomFor(t *testing.T) {
	t.Parallel()
	srv := hosted(t, "max_bytes_required: true, store_max_stream_bytes: 1MB", "")
	log := &testlog.Buffer{}
	s := connect(t, srv.URL(), jetstream.Options{Streams: upStream, Logger: slog.New(slog.NewTextHandler(log, nil))})
	send(t, s, numbered("up.a", 1, 1))
	if cfg := configOf(t, srv, "UP"); cfg.MaxBytes != 1<<20 || cfg.Discard != natsjs.DiscardNew {
		t.Errorf("the stream takes %d bytes, and then does %v", cfg.MaxBytes, cfg.Discard)
	}
	if !strings.Contains(log.String(), "max_bytes=1048576") {
		t.Errorf("the log does not give the size: %s", log)
	}
}

func TestALimitThatCannotBeMetIsNamed(t *testing.T) {
	t.Parallel()
	ring := []jetstream.StreamConfig{{Name: "DOWN", Subjects: []string{"down.>"}, MaxBytes: 1 << 30, Discard: natsjs.DiscardOld}}
	for name, c := range map[string]struct {
		jetStream string
		streams   []jetstream.StreamConfig
	}{
		"max_streams":                       {"max_streams: 1", fleetStreams()},
		"store_max_stream_bytes is 1048576": {"store_max_stream_bytes: 1MB", ring},
		"max_file leaves 1048576":           {"max_file: 1MB", ring},
		"max_bytes_required":                {"max_bytes_required: true", []jetstream.StreamConfig{{Name: "DOWN", Subjects: []string{"down.>"}, MaxMsgs: 5}}},
		"max_mem leaves 0":                  {"max_mem: 0", []jetstream.StreamConfig{{Name: "DOWN", Subjects: []string{"down.>"}, Storage: natsjs.MemoryStorage}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := connect(t, hosted(t, c.jetStream, "").URL(), jetstream.Options{Streams: c.streams}).Stream(within(t), "down.a")
			wantError(t, err, name)
		})
	}
}

func TestAReaderPastALimitNamesItAndTheOthersGoOn(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string][2]string{"max_consumers": {"max_consumers: 1", ""}, "max_subscriptions": {"max_streams: 2", "max_subscriptions: 2"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := hosted(t, limits[0], limits[1])
			s := connect(t, srv.URL(), jetstream.Options{Streams: fleetStreams()})
			q, messages := transport.Query{Filter: "up.>"}, numbered("up.a", 1, 2)
			r := read(t, s, q)
			send(t, s, messages[:1])
			r.expect(messages[:1])
			wantError(t, s.Read(within(t), q, func(transport.Batch) error { return nil }), name)
			send(t, s, messages[1:])
			r.expect(messages[1:])
		})
	}
}

func TestManyRequestsAtOnceNeedOneSubscription(t *testing.T) {
	t.Parallel()
	s := connect(t, hosted(t, "max_streams: 2", "max_subscriptions: 1").URL(), jetstream.Options{Streams: fleetStreams()})
	seq := send(t, s, numbered("up.a", 1, 1))
	var calls sync.WaitGroup
	for range 40 {
		calls.Go(func() {
			if _, err := s.Anchor(within(t), "UP", seq); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
}

func TestReadersFitAStreamsConsumerLimits(t *testing.T) {
	t.Parallel()
	for _, retention := range []natsjs.RetentionPolicy{natsjs.LimitsPolicy, natsjs.InterestPolicy, natsjs.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			srv := hub(t, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) {
				c.Retention, c.ConsumerLimits = retention, natsjs.StreamConsumerLimits{InactiveThreshold: time.Minute, MaxAckPending: 5}
			}})
			log := &testlog.Buffer{}
			s := connect(t, srv.URL(), jetstream.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
			r := read(t, s, transport.Query{Name: "r", Filter: "up.>"})
			messages := numbered("up.a", 1, 100)
			send(t, s, messages)
			r.expect(messages)
			if warned := strings.Contains(log.String(), "inactive_threshold"); warned != (retention == natsjs.InterestPolicy) {
				t.Errorf("the log warns of the limit: %v", warned)
			}
		})
	}
}

func TestAnAccountWithOneTierOfThreeReplicasIsFitted(t *testing.T) {
	t.Parallel()
	config, creds := operatorWith(t, func(l *jwt.OperatorLimits) {
		l.JetStreamTieredLimits["R3"] = jwt.JetStreamLimits{DiskStorage: 300 << 20, Streams: -1, Consumer: 10, MaxBytesRequired: true}
	})
	members := startCluster(t, config)
	streams := fleetStreams()
	streams[0].Replicas = 3
	s := connect(t, members[0].URL(), jetstream.Options{CredsFile: creds, Streams: streams, StallTimeout: 5 * time.Second})
	messages := numbered("up.a", 1, 3)
	eventually(t, "the cluster stores messages", func() bool {
		_, err := s.Stream(within(t), "up.a")
		if err == nil {
			_, err = trySend(t, s, messages)
		}
		return err == nil
	})
	read(t, s, transport.Query{Name: "r", Filter: "up.>"}).expect(messages)
	_, err := s.Stream(within(t), "down.a")
	wantError(t, err, "no tier for 1 replicas, only R3")
}

func TestMessagesGoAloneWhileTheStreamHasAllItsBatchesOpen(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Adjust: func(o *server.Options) {
		o.JetStreamLimits.MaxBatchInflightPerStream, o.JetStreamLimits.MaxBatchTimeout = 1, time.Hour
	}})
	createUp(srv, natstest.Stream{})
	check(t, srv.Conn().PublishRequest("up.other", "_INBOX.other.10.fail.1.0.$FI", nil))
	eventually(t, "the other batch is open", func() bool { return srv.Count("UP") == 1 })
	s := connect(t, srv.URL(), jetstream.Options{})
	messages := numbered("up.a", 1, 50)
	_, err := trySend(t, s, messages)
	wantError(t, err, "too many inflight")
	send(t, s, messages)
}
