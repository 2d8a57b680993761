package main

import (
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/internal/testkit/proxy"
)

const month = 30 * 24 * time.Hour

// trickler is a contender that sends one reading at a time.
type trickler struct {
	// send returns when the reading is committed.
	send func(data []byte)
	pid  int
	// node is nil for a peer.
	node    *daemon
	link    *proxy.Proxy
	arrived *arrivals
	// connect is set for a node with no link, and gives it one at the end.
	connect func()
}

// deliver sends reading i, and returns how long it took to reach the hub.
func (s trickler) deliver(t *trial, i int) time.Duration {
	began := time.Now()
	s.send(t.payloads.at(i))
	if s.connect != nil {
		return 0
	}
	return s.arrived.await(i + 1).Sub(began)
}

func (d *daemon) trickler(link *proxy.Proxy, arrived *arrivals) trickler {
	return trickler{node: d, link: link, arrived: arrived, pid: d.cmd.Process.Pid, send: func(data []byte) { d.post("publish/"+subject, data) }}
}

func trickleEnrolled(engine string, flags ...string) func(*trial, path) trickler {
	return func(t *trial, over path) trickler {
		f := startFleet(t, engine, over)
		f.arrived.follow(f.streams.up)
		return f.startNode(flags...).trickler(f.link, f.arrived)
	}
}

func trickleUnlinked(engine string) func(*trial, path) trickler {
	return func(t *trial, over path) trickler {
		f := startFleet(t, engine, over)
		f.arrived.follow(f.streams.up)
		node := f.startNodeOffline()
		s := node.trickler(f.link, f.arrived)
		s.connect = func() {
			node.stop()
			f.startNode()
		}
		return s
	}
}

// trickleOrdinary sends to a NATS server with TLS and no hub in front.
func trickleOrdinary(engine string) func(*trial, path) trickler {
	return func(t *trial, over path) trickler {
		cert := newCertificate(t)
		hub := startBroker(t, func(o *server.Options) { o.TLSConfig, o.TLSTimeout = cert.serving(t), 30 }).withStreams(0)
		link, arrived := over.proxy(t, strings.Replace(hub.server.URL(), "nats:", "tls:", 1)), watchEdgepost(t)
		arrived.follow(hub.up)
		return startDaemon(t, engine, "--hub", link.URL(), "--hub-ca", cert.authority).trickler(link, arrived)
	}
}

// pace is the timetable of a trickle.
type pace struct {
	// A reading is sent at each interval. The first span lets the link settle,
	// and the second is watched.
	every, settle, watch time.Duration
	// prunes is whether the node must have deleted history before the watch.
	prunes bool
}

// measureTrickle counts all that crosses the link, and all that the sender
// writes to disk, while it is watched.
func measureTrickle(over path, p pace, open func(*trial, path) trickler) func(*trial) {
	return func(t *trial) {
		s := open(t, over)
		s.deliver(t, 0)
		t.setUp()
		// Contenders that run side by side must not all sync at the same moment.
		time.Sleep(rand.N(time.Second))
		sent := 1
		trickle := func(span time.Duration) (ms, sizes []float64) {
			began := time.Now()
			for due := time.Duration(0); due < span; due += p.every {
				before := s.link.Bytes()
				ms = append(ms, s.deliver(t, sent).Seconds()*1000)
				sent++
				time.Sleep(time.Until(began.Add(min(due+p.every, span))))
				sizes = append(sizes, float64(s.link.Bytes()-before))
			}
			return ms, sizes
		}
		trickle(max(t.lasting(p.settle), 5*time.Second))
		if p.prunes && t.order.Settings.Scale >= 1 && s.node.kept() >= sent {
			t.Fatalf("the node has deleted none of its %d messages yet", sent)
		}

		watch := max(t.lasting(p.watch), time.Second)
		traffic, written := s.link.Bytes(), t.diskWrites(s.pid)
		ms, sizes := trickle(watch)
		if s.node != nil && s.connect == nil {
			s.node.flush() // Or a checkpoint that was put off past the watch would be free.
		}
		n := float64(len(ms))
		t.figures[messages], t.figures[diskEach] = n, (t.diskWrites(s.pid)-written)/n
		if s.connect != nil {
			s.connect()
			s.arrived.await(sent)
			return
		}
		t.expect("connections", s.link.Connections(), 1)
		used := float64(s.link.Bytes() - traffic)
		t.figures[linkBytes], t.figures[usualBytes], t.figures[medianMS] = used/n, quantile(sizes, 0.5), quantile(ms, 0.5)
		t.figures[monthlyMB] = used / 1e6 * month.Seconds() / watch.Seconds()
	}
}

// measureReconnect cuts a quiet link that has just carried a reading. The next
// reading is counted too, to show any cost that was only put off.
func measureReconnect(over path, open func(*trial, path) trickler) func(*trial) {
	return func(t *trial) {
		s, cuts := open(t, over), t.count(5)
		s.deliver(t, 0)
		t.setUp()
		before := awaitQuiet(s.link)
		for i := 1; i <= cuts; i++ {
			s.link.Cut()
			until(func() bool { return s.link.Connections() > i })
			back := awaitQuiet(s.link)
			s.deliver(t, i)
			after := awaitQuiet(s.link)
			t.expect("connections", s.link.Connections(), i+1)
			t.figures[reconnectBytes] += float64(back-before) / float64(cuts)
			t.figures[nextBytes] += float64(after-back) / float64(cuts)
			before = after
		}
	}
}
