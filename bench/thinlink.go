package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

// thinLink is a fleet whose link is too slow to drain the backlog during a watch.
type thinLink struct {
	fleet   *fleet
	backlog int
	alarm   func()
}

func openThinLink(t *trial, engine string, over path, way direction, watch time.Duration, flags []string) thinLink {
	const leastBytesEach = 14 // under what a packed reading needs
	l := thinLink{fleet: startFleet(t, engine, over), backlog: int(watch.Seconds()) * over.bitsPerSecond / 8 / leastBytesEach}
	l.alarm = way(l.fleet, l.backlog, flags...)
	t.setUp()
	return l
}

// goOn lifts the link's limits and takes some more of the backlog, so that a
// message which was lost or doubled at the end of the watch shows too.
func (l thinLink) goOn() {
	const more = 1000
	arrived := l.fleet.arrived
	n := arrived.count()
	if n >= l.backlog {
		l.fleet.t.Fatalf("the backlog of %d ran out during the watch: these payloads are too small for this row", l.backlog)
	}
	loopback.shape(l.fleet.link)
	until(func() bool { return arrived.count() >= min(n+more, l.backlog) })
}

// cuts is the shortest and the longest time from one cut to the next. The zero
// value is a link that holds.
type cuts struct{ least, most time.Duration }

// schedule returns when each span between cuts ends, the same for every
// contender. The last ends the watch, or is the first to pass it.
func (c cuts) schedule(watch time.Duration) (ends []time.Duration) {
	if c == (cuts{}) {
		return []time.Duration{watch}
	}
	random := rand.New(rand.NewPCG(4, 4))
	for at := time.Duration(0); at < watch; {
		at += c.least + time.Duration(random.Int64N(int64(c.most-c.least)+1))
		ends = append(ends, at)
	}
	return ends
}

// measureCuts counts what arrives from the node's first connect on. The link
// breaks on its own schedule, however long the node takes to come back.
func measureCuts(engine string, over path, way direction, breaks cuts, span time.Duration, flags ...string) func(*trial) {
	return func(t *trial) {
		ends := breaks.schedule(max(t.lasting(span), 10*time.Second))
		watch := ends[len(ends)-1]
		l := openThinLink(t, engine, over, way, watch, flags)
		link, arrived := l.fleet.link, l.fleet.arrived
		until(func() bool { return link.Connections() > 0 })
		began := time.Now()
		var opened, moved, fruitful int
		for _, end := range ends {
			time.Sleep(time.Until(began.Add(end)))
			opened = link.Connections()
			link.Cut()
			// What had crossed is still being stored, and no new connection is this quick.
			time.Sleep(2 * over.roundTrip)
			if n := arrived.count(); n > moved {
				moved = n
				fruitful++
			}
		}
		t.figures[messages], t.figures[watchedSeconds] = float64(moved), watch.Seconds()
		// A span in which the node did not even connect counts as a connection too.
		t.figures[connections], t.figures[barren] = float64(opened), float64(max(opened, len(ends))-fruitful)
		l.goOn()
	}
}

// measureUrgent sends urgent messages at odd moments while a backlog drains,
// each once the one before has arrived.
func measureUrgent(engine string, over path, way direction, span time.Duration, flags ...string) func(*trial) {
	return func(t *trial) {
		watch := max(t.lasting(span), 10*time.Second)
		l := openThinLink(t, engine, over, way, watch+time.Minute, flags)
		until(func() bool { return l.fleet.arrived.count() > 0 })
		random := rand.New(rand.NewPCG(5, 5))
		var waits []float64
		for began := time.Now(); time.Since(began) < watch; {
			time.Sleep(time.Duration(random.Int64N(int64(5 * time.Second))))
			waits = append(waits, l.timeAlarm(over))
		}
		t.figures[worstSeconds], t.figures[medianSeconds], t.figures[messages] = slices.Max(waits), quantile(waits, 0.5), float64(len(waits))
		t.expect("connections", l.fleet.link.Connections(), 1)
		l.goOn()
	}
}

// measureSharedRoute sends one urgent command down the route that has a backlog.
func measureSharedRoute(engine string, over path, backlog int) func(*trial) {
	return func(t *trial) {
		l := thinLink{fleet: startFleet(t, engine, over), backlog: t.count(backlog)}
		l.alarm = downward()(l.fleet, l.backlog)
		t.setUp()
		until(func() bool { return l.fleet.arrived.count() > 0 })
		t.figures[worstSeconds], t.figures[messages] = l.timeAlarm(over), 1
		l.fleet.arrived.await(l.backlog)
	}
}

// timeAlarm returns the seconds that an urgent message takes, less the round trip.
func (l thinLink) timeAlarm(over path) float64 {
	began := time.Now()
	l.alarm()
	came := <-l.fleet.arrived.alarms
	return (came.Sub(began) - over.roundTrip).Seconds()
}

// measureCommands counts the link's bytes for commands to a node that is
// linked and quiet, until it is quiet again.
func measureCommands(engine string, over path, commands int) func(*trial) {
	return func(t *trial) {
		f, n := startFleet(t, engine, over), t.count(commands)
		downward()(f, 0)
		t.setUp()
		until(func() bool { return f.link.Bytes() > 0 })
		before := awaitQuiet(f.link)
		f.fill(f.hub, nodeName+"."+subject, n)
		f.arrived.await(n)
		t.figures[linkBytes], t.figures[messages] = float64(awaitQuiet(f.link)-before)/float64(n), float64(n)
	}
}
