package cli

import (
	"path/filepath"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/transport/embedded"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func (n *node) awaitLimit(limit int64) {
	n.t.Helper()
	n.await("UP has its limit", func(s api.Status) bool { return len(s.Streams) > 0 && s.Streams[0].Limit == limit })
}

func TestAnOperatorMakesRoomInANodesOwnStream(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	flags := []string{"--node", "n1", "--nats-listen", "none"}
	n.start(append(flags, "--stream-size", "100kB")...)
	n.says("", "publish", "a", "--file", n.file("rows", strings.Repeat(strings.Repeat("x", 1000)+"\n", 150)))
	n.await("the status warns", func(s api.Status) bool { return strings.Contains(strings.Join(s.Warnings, ""), "nothing reads it") })
	n.wantMetric(`edgepost_stream_stalled{stream="UP"} 1`)
	n.fails("cannot be freed yet", "stream", "resize", "UP", "70kB")
	n.stop()

	n.start(append(flags, "--stream-size", "1MB")...)
	n.says("", "flush")
	n.says("UP      150", "stream", "ls")
	n.says("now holds up to 500GB", "stream", "resize", "UP", "500GB")
	n.wantMetric(`edgepost_stream_limit_bytes{stream="UP"} 5e+11`)
	n.stop()

	n.start(flags...)
	n.awaitLimit(500e9)
	expect(t, 2, "--node is empty", "stream", "purge", "UP", "--node", "", "--data", n.data)
	n.fails(`route "old" was not found`, "stream", "release", "UP", "old")
	n.says("Removed 0 messages", "stream", "purge", "UP", "--node", "n2")
	n.says("Removed 150 messages from stream UP, 150 of them unread", "stream", "purge", "UP")
}

func TestAHubTakesOverOnlyTheStreamsThatTheFirstReleaseMade(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	srv, err := embedded.Start(filepath.Join(n.data, "nats"), embedded.Options{Streams: []jetstream.StreamConfig{
		{Name: "UP", Subjects: []string{"up.>"}, Discard: natsjs.DiscardNew, MaxBytes: 1e6, AllowBatchPublish: true, AllowDirect: true, MaxConsumers: 1e6},
		{Name: "DOWN", Subjects: []string{"down.>"}, Discard: natsjs.DiscardNew, MaxBytes: 1e6, AllowDirect: true},
	}})
	if err == nil {
		err = srv.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	n.startHub("--nats-listen", "127.0.0.1:0", "--stream-size", "2MB")
	n.awaitLimit(2e6)
	n.fails("did not make stream DOWN", "stream", "resize", "DOWN", "2MB")
	if down := decoded[[]api.Stream](n, "stream", "ls")[1]; down.Managed || down.Limit != 1e6 {
		t.Errorf("got %+v", down)
	}
}

func TestANodeThatLinksToAHubHasNoStreamsToManage(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	n.start("--hub", "none")
	n.fails("ask the hub", "stream", "ls")
}
