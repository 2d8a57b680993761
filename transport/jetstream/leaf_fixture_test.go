package jetstream_test

import (
	"fmt"
	"testing"

	"github.com/edgepost/edgepost/internal/natstest"
	"github.com/edgepost/edgepost/internal/proxy"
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
	centre := natstest.Start(t, natstest.Options{Config: centreConfig + "\n" + `jetstream {domain: hub}, leafnodes {listen: "127.0.0.1:-1"}`})
	uplink := proxy.Start(t, fmt.Sprint("127.0.0.1:", must(centre.NATS().Varz(nil)).LeafNode.Port))
	leaf := natstest.Start(t, natstest.Options{
		Config: leafConfig + fmt.Sprintf("\njetstream {domain: edge}, leafnodes {remotes: [{url: %q, compression: off}]}", uplink.URL()),
	})
	return leafPair{centre, leaf, uplink}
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
