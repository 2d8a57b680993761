// Package proxy puts a bad link between a test's client and its server: one
// that is cut, refused, silent, late or slow. It listens on loopback only.
package proxy

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

// Proxy forwards TCP connections. Its settings apply at once, also to the
// connections that are open, and its methods are safe for concurrent use.
type Proxy struct {
	listener       net.Listener
	scheme, target string
	running        sync.WaitGroup

	mu       sync.Mutex
	open     map[*pair]struct{}
	refuse   bool
	silent   bool
	tcpLegs  bool // a connection waits for the three legs of TCP's handshake
	delay    time.Duration
	rate     int
	cutAfter int64 // bytes that may still pass, or negative for no limit
	cutUp    bool  // cutAfter counts what goes up, and not what comes down
	ration   int   // bytes that each connection may carry up, or zero for no limit
	cutIf    func() bool
	accepted int
	bytes    int64
}

// Start forwards to target, a URL or host:port, until the test ends.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("start proxy: %v", err)
	}
	p := &Proxy{listener: listener, scheme: "nats", target: target, open: map[*pair]struct{}{}, cutAfter: -1}
	if scheme, addr, ok := strings.Cut(target, "://"); ok {
		p.scheme, p.target = scheme, addr
	}
	p.running.Go(p.serve)
	t.Cleanup(func() {
		listener.Close()
		p.Refuse()
		p.running.Wait()
	})
	return p
}

// URL is where clients connect. It has the target's scheme.
func (p *Proxy) URL() string { return p.scheme + "://" + p.Addr() }

// Addr is the host and port of URL.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes the open connections, and loses what was on its way.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.open {
		c.close()
	}
}

// CutAfter closes the connection that carries the nth further byte from a
// client to the server, right after that byte. It does so once.
func (p *Proxy) CutAfter(n int) { p.locked(func() { p.cutAfter, p.cutUp = int64(n), true }) }

// CutDownAfter is CutAfter for bytes from the server to a client. Each call of
// either replaces the last.
func (p *Proxy) CutDownAfter(n int) { p.locked(func() { p.cutAfter, p.cutUp = int64(n), false }) }

// CutReplyIf calls cut before each piece that a server has sent is passed on. If it
// returns true, the piece is lost and its connection is closed. Nil ends the calls.
func (p *Proxy) CutReplyIf(cut func() bool) { p.locked(func() { p.cutIf = cut }) }

// Ration closes each connection once it has carried n bytes from its client to
// the server. Zero lifts the limit.
func (p *Proxy) Ration(n int) { p.locked(func() { p.ration = n }) }

// Refuse cuts the open connections, and closes new ones until Accept.
func (p *Proxy) Refuse() {
	p.locked(func() { p.refuse = true })
	p.Cut()
}

// Blackhole makes all connections fall silent until Accept: they stay open,
// and nothing is read from them or passed on.
func (p *Proxy) Blackhole() { p.locked(func() { p.silent = true }) }

// Accept ends Refuse and Blackhole for new connections. Those that fell
// silent stay so, as behind a router that forgot them.
func (p *Proxy) Accept() {
	p.locked(func() {
		for c := range p.open {
			c.lost = c.lost || p.silent
		}
		p.refuse, p.silent = false, false
	})
}

// Delay holds bytes back for d in each direction, so a round trip takes 2d.
func (p *Proxy) Delay(d time.Duration) { p.locked(func() { p.delay = d }) }

// DelayConnects makes each new connection wait for TCP's own handshake, as on a
// real link: the client's first byte leaves after a round trip, and the server
// learns of the connection after one and a half.
func (p *Proxy) DelayConnects() { p.locked(func() { p.tcpLegs = true }) }

// Rate limits each direction of each connection. Zero lifts the limit.
func (p *Proxy) Rate(bytesPerSecond int) { p.locked(func() { p.rate = bytesPerSecond }) }

// Connections counts those that clients have made, refused ones too.
func (p *Proxy) Connections() (n int) {
	p.locked(func() { n = p.accepted })
	return n
}

// Bytes counts what was passed on, in both directions.
func (p *Proxy) Bytes() (n int64) {
	p.locked(func() { n = p.bytes })
	return n
}

func (p *Proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *Proxy) serve() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.running.Go(func() { p.forward(client) })
	}
}

func (p *Proxy) forward(client net.Conn) {
	defer client.Close()
	c := &pair{proxy: p}
	c.open, c.close = context.WithCancel(context.Background())
	var refuse bool
	var leg time.Duration
	p.locked(func() {
		p.accepted++
		refuse = p.refuse
		if p.tcpLegs {
			leg = p.delay
		}
		p.open[c] = struct{}{}
	})
	defer p.locked(func() { delete(p.open, c) })
	defer c.close()
	began := time.Now()
	if refuse || !c.wait(began.Add(2*leg)) {
		return
	}
	up := c.from(client)
	if !c.wait(began.Add(3 * leg)) {
		return
	}
	server, err := net.DialTimeout("tcp", p.target, 10*time.Second)
	if err != nil {
		return
	}
	defer server.Close()
	down := c.from(server)
	p.running.Go(func() { c.deliver(server, up, true) })
	p.running.Go(func() { c.deliver(client, down, false) })
	<-c.open.Done()
}
