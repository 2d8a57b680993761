package cli

import (
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

func TestBothSidesNameAUsedUpShareUntilARouteTakesTheMessages(t *testing.T) {
	t.Parallel()
	hub, n := newNode(t, "bolt"), newNode(t, "bolt")
	flags := []string{"--nats-listen", testprog.Address(t), "--node-share", "50kB"}
	hub.startHub(flags...)
	n.start("--join", hub.enroll("n1"))
	n.says("", "publish", "a", "--file", n.file("rows", strings.Repeat(strings.Repeat("x", 1000)+"\n", 150)))

	n.await("the node names its share", func(s api.Status) bool { return strings.Contains(s.Outbox.Stalled, "larger --node-share") })
	hub.says("Node n1 has used up its share of stream UP", "status")
	hub.says("n1 51 kB (held)", "stream", "ls")
	hub.wantMetric(`edgepost_share_node_held{node="n1"} 1`)
	eventually(t, "the hub's log to name the node", func() bool { return strings.Contains(hub.stderr.String(), `until it has room" node=n1`) })

	hub.stop()
	hub.startHub(append(flags, "--receive", "claim")...)
	n.says("", "flush")
	hub.wantMetric("edgepost_share_bytes 50000")
}
