package main

import (
	"encoding/json"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// fleet is the binary as a hub, with one enrolled node behind a proxy.
type fleet struct {
	t      *trial
	engine string
	hub    *daemon
	// streams is the hub's server as its operator sees it, past the proxy.
	streams *broker
	link    *proxy.Proxy
	join    string
	arrived *arrivals
}

// startFleet enrols the node, and does not start it.
func startFleet(t *trial, engine string, over path, hubFlags ...string) *fleet {
	address := testprog.Address(t)
	f := &fleet{t: t, engine: engine, link: over.proxy(t, "tls://"+address), arrived: watchEdgepost(t)}
	f.hub = launch(t, "hub", engine, append([]string{"--nats-listen", address}, hubFlags...)...)
	f.join = f.enrol(nodeName)

	var login struct{ User, Password, CA string }
	t.check(json.Unmarshal(f.hub.post("fleet/credential", nil), &login))
	js := connect(t, "tls://"+address, nats.UserInfo(login.User, login.Password), nats.RootCAs(t.file([]byte(login.CA))))
	up, err := js.Stream(t.ctx, "UP")
	t.check(err)
	f.streams = &broker{t: t, js: js, up: up, timed: f.arrived.timed}
	return f
}

// enrol returns the path of a new join file.
func (f *fleet) enrol(name string) string {
	return f.t.file(f.hub.post("fleet/"+name+"/enroll", nil))
}

func (f *fleet) startNode(flags ...string) *daemon {
	return startDaemon(f.t, f.engine, append([]string{"--join", f.join, "--hub", f.link.URL()}, flags...)...)
}

func (f *fleet) startNodeOffline() *daemon { return startDaemon(f.t, f.engine, "--hub", "none") }

// fill commits the first n payloads. Their times are those of readings taken
// about every three seconds, since equal times would flatter a compressor.
func (f *fleet) fill(sender *daemon, subject string, n int) {
	const every, jitter, batch = 3 * time.Second, 20 * time.Millisecond, 2000
	random, first := rand.New(rand.NewPCG(3, 3)), time.Now().Add(-time.Duration(n)*every)
	for from := 0; from < n; from += batch {
		var tx transaction
		for i := from; i < min(from+batch, n); i++ {
			m := outgoing{Subject: subject, Data: string(f.t.payloads.at(i))}
			if f.arrived.timed {
				m.Time = first.Add(time.Duration(i)*every + time.Duration(random.Int64N(int64(jitter)))).Truncate(time.Millisecond)
			}
			tx.Publish = append(tx.Publish, m)
		}
		sender.commit(tx)
	}
}

// A direction leaves n messages waiting at one end of a fleet, and starts the
// node. It returns how to send an urgent message the same way.
type direction func(f *fleet, n int, flags ...string) (alarm func())

func upward(f *fleet, n int, flags ...string) func() {
	node := f.startNodeOffline()
	f.fill(node, subject, n)
	node.stop()
	f.arrived.follow(f.streams.up)
	node = f.startNode(flags...)
	return func() { node.post("publish/"+alarmSubject+"?lane=urgent", []byte("hall")) }
}

// downward gives the node these routes, each named as the first word of the
// subjects that it takes. With none, it has the one route that takes all.
func downward(routes ...string) direction {
	return func(f *fleet, n int, flags ...string) func() {
		f.fill(f.hub, nodeName+"."+subject, n)
		f.hub.flush()
		var config string
		for _, name := range routes {
			config += "[[route]]\nname = '" + name + "'\nsubject = '" + name + ".>'\n"
		}
		node := f.startNode(append([]string{"--config", f.t.file([]byte(config))}, flags...)...)
		for _, name := range routes {
			go f.arrived.claim(node, name)
		}
		if len(routes) == 0 {
			go f.arrived.claim(node, "default")
		}
		return func() { f.hub.post("publish/"+nodeName+"."+alarmSubject+"?lane=urgent", []byte("hall")) }
	}
}

// awaitQuiet returns the link's count of bytes, once that has stood still for
// longer than a NATS server waits with its first ping.
func awaitQuiet(link *proxy.Proxy) int64 {
	for {
		before := link.Bytes()
		time.Sleep(5 * time.Second)
		if link.Bytes() == before {
			return before
		}
	}
}
