// Package kafkatest gives tests and benchmarks a Kafka cluster. That is kfake, which
// speaks the protocol in this process, unless EDGEPOST_TEST_KAFKA names a real one as
// kafka://HOST:PORT,HOST:PORT, with no TLS and no login.
package kafkatest

import (
	"context"
	"crypto/rand"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/internal/testkit/proxy"
)

// Variable is the environment variable that names a real cluster.
const Variable = "EDGEPOST_TEST_KAFKA"

// Cluster lasts until its test ends.
type Cluster struct {
	// Brokers are HOST:PORT.
	Brokers []string
	// Fake is nil for a real cluster.
	Fake *kfake.Cluster
	// Proxy is set by [Proxied].
	Proxy *proxy.Proxy

	// access is what the test's own clients need to get in.
	access []kgo.Opt
	own    *kgo.Client
	// front is the address that a proxied broker gives out.
	front *atomic.Pointer[net.TCPAddr]
}

// Start returns the real cluster if there is one, and otherwise a fake of three brokers.
func Start(t testing.TB) *Cluster {
	t.Helper()
	url := os.Getenv(Variable)
	if url == "" {
		return Fake(t)
	}
	c := &Cluster{Brokers: strings.Split(strings.TrimPrefix(url, "kafka://"), ",")}
	c.Access(t)
	return c
}

// Fake is for tests that steer the cluster, or inject faults.
func Fake(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	fake, err := kfake.NewCluster(opts...)
	must(t, err)
	t.Cleanup(fake.Close)
	c := &Cluster{Brokers: fake.ListenAddrs(), Fake: fake}
	c.Access(t)
	return c
}

// Proxied is a fake of one broker behind a proxy. The broker gives out the proxy's
// address as its own, so no client gets round it, except those of [Cluster.Client].
func Proxied(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	link := proxy.Start(t, listener.Addr().String())
	front := new(atomic.Pointer[net.TCPAddr])
	front.Store(net.TCPAddrFromAddrPort(netip.MustParseAddrPort(link.Addr())))
	listen := func(string, string) (net.Listener, error) { return advertising{listener, front}, nil }
	c := Fake(t, append(opts, kfake.NumBrokers(1), kfake.ListenFn(listen))...)
	c.Proxy, c.front = link, front
	c.Access(t, kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
	}))
	return c
}

// Advertise has a proxied broker give out the address of a further proxy in front of it.
func (c *Cluster) Advertise(addr string) {
	c.front.Store(net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr)))
}

// advertising is a listener that gives another address as its own.
type advertising struct {
	listener net.Listener
	addr     *atomic.Pointer[net.TCPAddr]
}

func (a advertising) Accept() (net.Conn, error) { return a.listener.Accept() }
func (a advertising) Close() error              { return a.listener.Close() }
func (a advertising) Addr() net.Addr            { return a.addr.Load() }

// URL is what a route or a source takes.
func (c *Cluster) URL() string { return "kafka://" + strings.Join(c.Brokers, ",") }

// Access adds what the test's own clients need to get in, such as a login.
func (c *Cluster) Access(t testing.TB, opts ...kgo.Opt) {
	t.Helper()
	c.access = append(c.access, opts...)
	c.own = c.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
}

// Client returns a new client, which is closed when the test ends.
func (c *Cluster) Client(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	all := append([]kgo.Opt{kgo.SeedBrokers(c.Brokers...), kgo.MetadataMinAge(pause), kgo.DisableClientMetrics()}, c.access...)
	client, err := kgo.NewClient(append(all, opts...)...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// Name returns a name for a topic, a group or a transactional ID that no other test has.
func Name() string { return "edgepost-test-" + strings.ToLower(rand.Text()[:12]) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
