package jetstream_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// leafPair is a server with the domain hub, and a leaf node that reaches it
// through a proxy, which counts how often it had to connect.
type leafPair struct {
	centre, leaf *natstest.Server
	uplink       *proxy.Proxy
}

func startLeaf(t *testing.T, centreConfig, leafConfig string) leafPair {
	return startPair(t, centreConfig+"\njetstream {domain: hub}", leafConfig+"\njetstream {domain: edge}")
}

// startPair gives the leaf node JetStream only if its configuration names it.
func startPair(t *testing.T, centreConfig, leafConfig string) leafPair {
	// A server that told its address would be reached round the proxy.
	centre := natstest.Start(t, natstest.Options{Config: centreConfig + "\n" + `leafnodes {listen: "127.0.0.1:-1", no_advertise: true}`})
	uplink := proxy.Start(t, fmt.Sprint("127.0.0.1:", must(centre.NATS().Varz(nil)).LeafNode.Port))
	var leaf natstest.Options
	leaf.Config = leafConfig + fmt.Sprintf("\nleafnodes {remotes: [{url: %q, compression: off}]}", uplink.URL())
	leaf.Adjust = func(o *server.Options) {
		o.LeafNode.ReconnectInterval, o.JetStream = 300*time.Millisecond, strings.Contains(leafConfig, "jetstream")
	}
	return leafPair{centre, natstest.Start(t, leaf), uplink}
}

// connect returns a session at the leaf node, once that knows of stream UP.
func (p leafPair) connect(t *testing.T, opts jetstream.Options) transport.Session {
	t.Helper()
	opts.Domain = "hub"
	eventually(t, "the leaf node knows of the stream", func() bool {
		account := p.leaf.NATS().GlobalAccount()
		return account.SubscriptionInterest("up.a") && account.SubscriptionInterest("$JS.hub.API.STREAM.INFO.UP")
	})
	return connect(t, p.leaf.URL(), opts)
}
