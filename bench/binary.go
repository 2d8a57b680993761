package main

import (
	"time"

	"github.com/edgepost/edgepost/internal/testkit/proxy"
)

// measureBacklog fills a node that has no hub, stops it, and starts it with one.
func measureBacklog(engine string, backlog int) func(*trial) {
	return func(t *trial) {
		n := t.count(backlog)
		// With two minutes of IDs to hold, it is the hub that would slow down.
		hub := startHub(t, 2*time.Second)

		d := startDaemon(t, engine, "--quota", "4GB", "--hub", "none")
		began := time.Now()
		t.figures[fillingMB] = d.peakMemory(func() { d.publish(n) })
		t.figures[commitRate] = float64(n) / time.Since(began).Seconds()
		d.stop()

		began = time.Now()
		d = startDaemon(t, engine, "--quota", "4GB", "--hub", hub.server.URL())
		t.figures[readySeconds] = time.Since(began).Seconds()
		t.figures[drainingMB] = d.peakMemory(func() { d.command(nil, "flush") })
		t.figures[drainRate] = float64(n) / time.Since(began).Seconds()
		d.stop()
		hub.expectSample(n)
		t.figures[messages] = float64(n)
	}
}

const (
	// idleSettling lets a node's readers slow down: they renew their requests
	// after 45 and 135 seconds, and ever more seldom from then on.
	idleSettling = 140 * time.Second
	// idleWatch is the period of a node's reports. It also holds one renewal
	// by each reader, which is more than its share, so a day comes out high.
	idleWatch = 5 * time.Minute
)

// measureIdle watches a node that has sent a message and has no more.
func measureIdle(engine string) func(*trial) {
	return func(t *trial) {
		hub := startHub(t, 0)
		link := proxy.Start(t, hub.server.URL())
		// Or the write that confirms the message would fall into the watch.
		d := startDaemon(t, engine, "--hub", link.URL(), "--sync-wait", "1s")
		d.publish(1)
		d.command(nil, "flush")
		t.setUp()
		time.Sleep(max(t.lasting(idleSettling), 3*time.Second))

		pid, watch := d.cmd.Process.Pid, max(t.lasting(idleWatch), time.Second)
		written, cpu, traffic := t.diskWrites(pid), t.cpuTime(pid), link.Bytes()
		if written == 0 {
			t.Fatalf("writes to %s are not counted: give -dir a folder on a disk", t.order.Dir)
		}
		time.Sleep(watch)
		t.figures[watchedSeconds] = watch.Seconds()
		t.figures[diskBytes] = t.diskWrites(pid) - written
		t.figures[cpuPercent] = 100 * (t.cpuTime(pid) - cpu).Seconds() / watch.Seconds()
		t.figures[idleBytes] = float64(link.Bytes() - traffic)
		if watch >= idleWatch { // A shorter watch misses what comes every few minutes.
			t.figures[dailyMB] = t.figures[idleBytes] / 1e6 * (24 * time.Hour).Seconds() / watch.Seconds()
		}

		// A node that had lost its link would be quiet too.
		t.expect("connections", link.Connections(), 1)
		d.command(nil, "publish", subject, "--", string(t.payloads.at(1)))
		d.command(nil, "flush")
		d.stop()
		hub.expectInOrder(2)
	}
}
