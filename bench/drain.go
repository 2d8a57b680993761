package main

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// drainer is a contender with a backlog and a link that is up.
type drainer struct {
	hub *broker
	// link is nil on loopback.
	link *proxy.Proxy
	// pid is the sender's process, if it has one of its own.
	pid int
	// drain returns when the sender has nothing left to do. Where the hub
	// fetches instead, begin starts that.
	drain, begin func()
	// expect checks what arrived. By default that is n messages in order.
	expect func(n int)
}

// onePass stands for as many messages as the payload file has.
const onePass = 0

func measureDrain(over path, backlog int, open func(t *trial, over path, n int) drainer) func(*trial) {
	return func(t *trial) {
		n := t.count(backlog)
		if backlog == onePass {
			n = min(t.count(len(t.payloads.lines)), len(t.payloads.lines))
		}
		d := open(t, over, n)
		var before int64
		if d.link != nil {
			before = d.link.Bytes()
		}
		var sent, arrived, used time.Duration
		if d.pid != 0 {
			used = t.cpuTime(d.pid)
		}
		t.timed(func() {
			began := time.Now()
			if d.begin != nil {
				d.begin()
			}
			var hub sync.WaitGroup
			hub.Go(func() {
				until(func() bool { return d.hub.stored() >= n })
				arrived = time.Since(began)
			})
			if d.drain == nil {
				hub.Wait()
			} else {
				d.drain()
			}
			sent = time.Since(began)
			hub.Wait()
		})
		ended := time.Now()
		if d.pid != 0 {
			t.figures[cpuEach] = float64((t.cpuTime(d.pid) - used).Microseconds()) / float64(n)
		}
		if d.expect == nil {
			d.expect = d.hub.expectInOrder
		}
		d.expect(n)
		t.figures[messages], t.figures[rate], t.figures[endToEnd] = float64(n), float64(n)/sent.Seconds(), float64(n)/arrived.Seconds()
		if d.link != nil {
			// The last acknowledgements and checks count too.
			time.Sleep(time.Until(ended.Add(4 * over.roundTrip)))
			t.figures[linkBytes] = float64(d.link.Bytes()-before) / float64(n)
		}
	}
}

func (e engine[Tx]) drainPlain(t *trial, over path, n int) drainer {
	return e.drainer(startHub(t, 0), over, n, jetstream.Options{})
}

// drainPacked has the hub unpack meanwhile, on the same cores.
func (e engine[Tx]) drainPacked(t *trial, over path, n int) drainer {
	hub := startHub(t, 0)
	unpacker, err := jetstream.Wrap(connect(t, "", nats.InProcessServer(hub.server.NATS())).Conn(), jetstream.Options{Logger: t.log})
	t.check(err)
	go func() { t.check(unpacker.Unpack(t.ctx, jetstream.UnpackOptions{})) }()
	until(func() bool {
		_, err := hub.js.Stream(t.ctx, "PACKS")
		return err == nil
	})
	d := e.drainer(hub, over, n, jetstream.Options{Pack: jetstream.PackOptions{Prefix: "up." + nodeName}})
	d.expect = func(n int) {
		hub.expectInOrder(n)
		if s := unpacker.UnpackStatus(); s.Packs == 0 || s.SetAside > 0 {
			t.Fatalf("the messages did not come in sound packs: %+v", s)
		}
	}
	return d
}

func (e engine[Tx]) drainer(hub *broker, over path, n int, opts jetstream.Options) drainer {
	t := hub.t
	hub.timed = true
	url, link := over.open(t, hub.server.URL())
	node := e.node(t, dial(t, url, opts), app.RoleNode)
	for i := 0; i < n; {
		t.check(node.db.Update(t.ctx, func(tx Tx) (err error) {
			for end := min(i+2000, n); i < end && err == nil; i++ {
				err = node.enqueue(tx, i)
			}
			return err
		}))
	}
	return drainer{hub: hub, link: link, drain: func() {
		node.start()
		t.check(node.app.Flush(t.ctx))
	}}
}

// drainEnrolled drains the binary into its hub, each in a process of its own.
func drainEnrolled(engine string, flags ...string) func(*trial, path, int) drainer {
	return func(t *trial, over path, n int) drainer {
		f := startFleet(t, engine, over)
		node := f.startNode(flags...)
		node.post("outbox/pause", nil)
		f.fill(node, subject, n)
		awaitQuiet(f.link)
		return drainer{hub: f.streams, link: f.link, pid: node.cmd.Process.Pid, drain: func() {
			node.post("outbox/resume", nil)
			node.flush()
		}}
	}
}

// drainAsync sends from memory, with 8,192 messages in flight.
func drainAsync(t *trial, over path, n int) drainer {
	hub := startHub(t, 0)
	url, link := over.open(t, hub.server.URL())
	js := connect(t, url)
	return drainer{hub: hub, link: link, drain: func() { publishAll(t, js, n) }}
}
