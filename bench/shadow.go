package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"
)

// desire is an item of a [transaction] on a hub, and report one on a node.
type (
	desire struct {
		Target string `json:"target"`
		Values values `json:"values"`
	}
	report struct {
		Values values `json:"values"`
	}
)

// shadowPage is what the benchmarks read of GET /v1/shadow.
type shadowPage struct {
	Desired, Reported values
	Revision, Next    string
}

func (d *daemon) desireForAll(set values) {
	d.commit(transaction{Desire: []desire{{Target: "all", Values: set}}})
}

// awaitDesired returns once a node has the value. It waits by long polls.
func (d *daemon) awaitDesired(key string, value json.RawMessage) {
	for revision := ""; ; {
		var page shadowPage
		d.get("shadow?"+url.Values{"prefix": {key}, "after": {revision}, "wait": {"1m"}}.Encode(), &page)
		if bytes.Equal(page.Desired[key], value) {
			return
		}
		revision = page.Revision
	}
}

// awaitSet waits for one key, since a node takes all of a transaction at once.
// expectDesired shows whether it did.
func (d *daemon) awaitSet(set values) {
	for key, value := range set {
		d.awaitDesired(key, value)
		return
	}
}

func (d *daemon) expectDesired(want values) {
	got := values{}
	for next, more := "", true; more; more = next != "" {
		var page shadowPage
		d.get("shadow?limit=1000&after="+url.QueryEscape(next), &page)
		maps.Copy(got, page.Desired)
		next = page.Next
	}
	if !maps.EqualFunc(got, want, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
		d.t.Fatalf("the node's %d desired values are not the hub's %d", len(got), len(want))
	}
}

// stock gives the hub a set, and returns the node once that has it too.
func (f *fleet) stock(set values) *daemon {
	f.hub.desireForAll(set)
	node := f.startNode()
	node.awaitSet(set)
	return node
}

// reprice changes a key at the hub and in set, and returns when the node has the change.
func (f *fleet) reprice(node *daemon, set values, key string) {
	set[key] = bytes.Replace(set[key], []byte(`"cents":`), []byte(`"cents":1`), 1)
	f.hub.desireForAll(values{key: set[key]})
	node.awaitDesired(key, set[key])
}

// measureKeyTime changes keys all over the set, each once the one before has arrived.
func measureKeyTime(engine string, keys func(*trial) int) func(*trial) {
	return func(t *trial) {
		f, set := startFleet(t, engine, loopback), prices(keys(t))
		node, sorted := f.stock(set), slices.Sorted(maps.Keys(set))
		const stride = 7919 // a prime
		ms := make([]float64, t.count(100))
		for i := range ms {
			began := time.Now()
			f.reprice(node, set, sorted[i*stride%len(sorted)])
			ms[i] = time.Since(began).Seconds() * 1000
		}
		t.figures[medianMS], t.figures[slowestMS], t.figures[keysHeld] = quantile(ms, 0.5), slices.Max(ms), float64(len(set))
		node.expectDesired(set)
	}
}

// measureKeyBytes counts all that one change brings about on a quiet link.
func measureKeyBytes(engine string, keys func(*trial) int) func(*trial) {
	return func(t *trial) {
		f, set := startFleet(t, engine, far), prices(keys(t))
		node := f.stock(set)
		t.setUp()
		before := awaitQuiet(f.link)
		f.reprice(node, set, slices.Min(slices.Collect(maps.Keys(set))))
		t.figures[totalBytes], t.figures[keysHeld] = float64(awaitQuiet(f.link)-before), float64(len(set))
		t.expect("connections", f.link.Connections(), 1)
		node.expectDesired(set)
	}
}

// measureNewNode counts from a node's first start until it has the prices. A cut
// comes once half of their size under zstd has gone down the link.
func measureNewNode(engine string, cuts int) func(*trial) {
	return func(t *trial) {
		f, set := startFleet(t, engine, narrow), prices(t.count(priceList))
		f.hub.desireForAll(set)
		compressed := t.underZstd(set)
		if cuts > 0 {
			f.link.CutDownAfter(compressed / 2)
		}
		began, node := time.Now(), f.startNode()
		t.figures[peakMB] = node.peakMemory(func() { node.awaitSet(set) })
		t.figures[tookSeconds] = time.Since(began).Seconds()
		t.figures[totalBytes], t.figures[zstdBytes] = float64(awaitQuiet(f.link)), float64(compressed)
		t.expect("connections", f.link.Connections(), 1+cuts)
		node.expectDesired(set)
	}
}

// measureMissedChanges counts the link's bytes for the return of a node. Each
// value is random and larger than the handshake, so that a second one would show.
func measureMissedChanges(engine string, changes int) func(*trial) {
	return func(t *trial) {
		const key, words = "setting", 400
		f, set, n := startFleet(t, engine, far), prices(50), t.count(changes)
		f.stock(set).stop()
		for range n {
			text := make([]byte, 0, words*len(rand.Text()))
			for range words {
				text = append(text, rand.Text()...)
			}
			set[key] = fmt.Appendf(nil, "%q", text)
			f.hub.desireForAll(values{key: set[key]})
		}
		t.setUp()
		before, node := awaitQuiet(f.link), f.startNode()
		node.awaitDesired(key, set[key])
		t.figures[totalBytes], t.figures[changesMade] = float64(awaitQuiet(f.link)-before), float64(n)
		t.figures[zstdBytes] = float64(t.underZstd(values{key: set[key]}))
		node.expectDesired(set)
	}
}

// measureAlarmsBehindSet sends urgent commands for as long as the prices are on their way.
func measureAlarmsBehindSet(engine string, over path) func(*trial) {
	return func(t *trial) {
		f, set := startFleet(t, engine, over), prices(max(t.count(priceList), 5000))
		node := f.startNode()
		go f.arrived.claim(node, "default")
		l := thinLink{fleet: f, alarm: func() { f.hub.post("publish/"+nodeName+"."+alarmSubject+"?lane=urgent", []byte("hall")) }}
		l.timeAlarm(over) // The route has started.
		f.hub.desireForAll(set)
		t.setUp()
		began, arrived := time.Now(), make(chan time.Time, 1)
		go func() {
			node.awaitSet(set)
			arrived <- time.Now()
		}()
		// The pause is no multiple of a batch's time, so the commands meet it at any point.
		const pause = 1300 * time.Millisecond
		var waits []float64
		for time.Sleep(pause); len(arrived) == 0; time.Sleep(pause) {
			waits = append(waits, l.timeAlarm(over)+over.roundTrip.Seconds())
		}
		if len(waits) == 0 {
			t.Fatalf("the set arrived before the first command was sent")
		}
		t.figures[slowestSeconds], t.figures[usualSeconds] = slices.Max(waits), quantile(waits, 0.5)
		t.figures[messages], t.figures[tookSeconds] = float64(len(waits)), (<-arrived).Sub(began).Seconds()
		t.expect("connections", f.link.Connections(), 1)
		node.expectDesired(set)
	}
}

// measureIdleFleet watches an enrolled node and its hub, with or without values in both halves.
func measureIdleFleet(engine string, withValues bool) func(*trial) {
	return func(t *trial) {
		f, set := startFleet(t, engine, far), prices(t.count(priceList))
		node := f.startNode()
		if withValues {
			f.hub.desireForAll(set)
			node.commit(transaction{Report: []report{{Values: values{"firmware": json.RawMessage(`"2.1.0"`)}}}})
			node.awaitSet(set)
			until(func() bool {
				var page shadowPage
				f.hub.get("shadow/"+nodeName+"?prefix=firmware", &page)
				return len(page.Reported) > 0
			})
		}
		t.setUp()
		time.Sleep(max(t.lasting(idleSettling), 10*time.Second))
		nodeID, hubID, watch := node.cmd.Process.Pid, f.hub.cmd.Process.Pid, max(t.lasting(idleWatch), time.Second)
		byNode, byHub, traffic := t.diskWrites(nodeID), t.diskWrites(hubID), f.link.Bytes()
		if byNode == 0 {
			t.Fatalf("writes to %s are not counted: give -dir a folder on a disk", t.order.Dir)
		}
		time.Sleep(watch)
		t.figures[diskBytes], t.figures[hubDiskBytes] = t.diskWrites(nodeID)-byNode, t.diskWrites(hubID)-byHub
		t.figures[totalBytes], t.figures[watchedSeconds] = float64(f.link.Bytes()-traffic), watch.Seconds()
		// A node that had lost its link would be quiet too.
		t.expect("connections", f.link.Connections(), 1)
		if withValues {
			f.reprice(node, set, slices.Min(slices.Collect(maps.Keys(set))))
			node.expectDesired(set)
		}
	}
}
