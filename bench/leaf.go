package main

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

var leafStream = natsjs.StreamConfig{Name: "OUT", Subjects: []string{"up.>"}}

func startLeaf(t *trial, adjust func(*server.Options)) *broker {
	leaf := startBroker(t, func(o *server.Options) {
		o.JetStreamDomain = "leaf"
		adjust(o)
	})
	leaf.up = leaf.create(leafStream)
	return leaf
}

// commitLeaf writes no state row, since a stream has no transactions.
func commitLeaf(t *trial, _ int) committer {
	leaf := startLeaf(t, func(o *server.Options) { o.SyncAlways = true })
	return committer{
		commit: func(_, i int) error {
			_, err := leaf.js.Publish(t.ctx, fullSubject, t.payloads.at(i), natsjs.WithMsgID(messageID(i)))
			return err
		},
		expect: leaf.expectInAnyOrder,
	}
}

// drainLeaf has the hub source a leaf node's stream. The leaf does not sync
// each write here: filling it would take a minute, and draining only reads.
func drainLeaf(mode string) func(*trial, path, int) drainer {
	return func(t *trial, over path, n int) drainer {
		hub, address, link := startLeafHub(t, over, mode, nil)
		remote, err := url.Parse(address)
		t.check(err)
		leaf := startLeaf(t, func(o *server.Options) {
			o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{remote}, Compression: server.CompressionOpts{Mode: mode}}}
		})
		return drainer{hub: hub, link: link, begin: fillLeaf(hub, leaf, mode, n)}
	}
}

const leafConfig = `
listen: %q
jetstream { domain: leaf, store_dir: %q }
leafnodes { remotes: [{ url: %q, compression: %q, tls { ca_file: %q } }] }
`

// drainLeafProcess is the same in a process of its own and over TLS, as an
// enrolled node runs.
func drainLeafProcess(mode string) func(*trial, path, int) drainer {
	return func(t *trial, over path, n int) drainer {
		cert, address := newCertificate(t), testprog.Address(t)
		hub, remote, link := startLeafHub(t, over, mode, cert.serving(t))
		pid := spawnServer(t, fmt.Sprintf(leafConfig, address, t.TempDir(), remote, mode, cert.authority))
		awaitLeaf(hub)
		leaf := &broker{t: t, js: connect(t, address)}
		leaf.create(leafStream)
		begin := fillLeaf(hub, leaf, mode, n)
		awaitQuiet(link) // Or the last work of filling would count as draining.
		return drainer{hub: hub, link: link, pid: pid, begin: begin}
	}
}

// startLeafHub also returns where a leaf node connects, and the proxy if the path has one.
func startLeafHub(t *trial, over path, mode string, secure *tls.Config) (*broker, string, *proxy.Proxy) {
	hub := startBroker(t, func(o *server.Options) {
		o.JetStreamDomain = "hub"
		o.LeafNode = server.LeafNodeOpts{
			Host: "127.0.0.1", Port: server.RANDOM_PORT, Compression: server.CompressionOpts{Mode: mode}, TLSConfig: secure,
		}
	})
	info, err := hub.server.NATS().Varz(nil)
	t.check(err)
	address, link := over.open(t, fmt.Sprintf("nats://127.0.0.1:%d", info.LeafNode.Port))
	return hub, address, link
}

// awaitLeaf returns once the hub reaches the leaf's streams. A source that finds
// nobody there waits for seconds before it asks again.
func awaitLeaf(hub *broker) {
	until(func() bool {
		_, err := hub.js.Conn().Request("$JS.leaf.API.INFO", nil, time.Second)
		return err == nil
	})
}

// fillLeaf gives the leaf its backlog, and returns what makes the hub fetch it.
func fillLeaf(hub, leaf *broker, mode string, n int) (begin func()) {
	t := hub.t
	awaitLeaf(hub)
	publishAll(t, leaf.js, n)
	leaves, err := hub.server.NATS().Leafz(nil)
	t.check(err)
	if len(leaves.Leafs) != 1 || leaves.Leafs[0].Compression != mode {
		t.Fatalf("the leaf node is not linked with %s", mode)
	}
	return func() {
		hub.up = hub.create(natsjs.StreamConfig{Name: "UP", Sources: []*natsjs.StreamSource{{Name: leafStream.Name, Domain: "leaf"}}})
	}
}
