package main

import (
	"slices"
	"time"
)

// The rows in this file mostly wait, in real time, so they all run side by side.
func waiting(rows ...row) []row {
	for i := range rows {
		rows[i].once, rows[i].binary, rows[i].background = true, true, true
	}
	return rows
}

// tricklers are all that send one reading at a time.
func tricklers(measure func(open func(*trial, path) trickler) func(*trial)) []contender {
	enrolled := func(flags ...string) func(string) func(*trial) {
		return func(engine string) func(*trial) { return measure(trickleEnrolled(engine, flags...)) }
	}
	return slices.Concat(
		onEach(ours, enrolled()),
		onEach(packed, enrolled("--pack")),
		onEach(ordinary, func(engine string) func(*trial) { return measure(trickleOrdinary(engine)) }),
		onEach(released, enrolled()),
		[]contender{{bridge, measure(trickleMosquitto)}},
	)
}

var diskTarget = target{"bytes to disk against a node with no link", ratio(diskEach, ours, unlinked), atMost, 1.2}

func trickleRow(name, title string, p pace, targets ...target) row {
	measure := func(open func(*trial, path) trickler) func(*trial) { return measureTrickle(far, p, open) }
	return row{
		name: name, title: title, lasts: p.watch, targets: targets,
		columns: []figure{linkBytes, usualBytes, monthlyMB, medianMS, diskEach, messages},
		contenders: slices.Concat(
			tricklers(measure),
			onEach(unlinked, func(engine string) func(*trial) { return measure(trickleUnlinked(engine)) }),
		),
	}
}

// diskRow runs an hour of a trickle at twenty times its speed, on a node that
// already deletes history as it goes. By default that begins after a day.
func diskRow(name string, every time.Duration) row {
	const speed, syncWait, historyAge = 20, 3 * time.Minute, 10 * time.Minute
	over := path{roundTrip: far.roundTrip / speed}
	p := pace{every: every / speed, settle: 50 * time.Minute / speed, watch: time.Hour / speed}
	pruning := p
	pruning.prunes = true
	flags := []string{"--sync-wait", (syncWait / speed).String(), "--history-age", (historyAge / speed).String()}
	return row{
		name: "disk-" + name, title: "An hour of one reading every " + name + " and its clean-up, at twenty times the speed",
		columns: []figure{diskEach, messages}, targets: []target{diskTarget},
		contenders: slices.Concat(
			onEach(ours, func(engine string) func(*trial) {
				return measureTrickle(over, pruning, trickleEnrolled(engine, flags...))
			}),
			onEach(unlinked, func(engine string) func(*trial) { return measureTrickle(over, p, trickleUnlinked(engine)) }),
		),
	}
}

func trickleRows() []row {
	// The short watch holds one report, and more than its share of other upkeep.
	short := func(every time.Duration) pace { return pace{every: every, settle: 50 * time.Second, watch: idleWatch} }
	hour := func(every time.Duration) pace { return pace{every: every, settle: idleSettling, watch: time.Hour} }
	bytes := func(limit float64) target {
		return target{"link bytes against Mosquitto", ratio(linkBytes, ours, bridge), atMost, limit}
	}
	packing := target{"packed link bytes against plain, to two decimals", rounded(ratio(linkBytes, packed, ours)), atMost, 1}
	noHub := target{"link bytes to an ordinary NATS server against Mosquitto", ratio(linkBytes, ordinary, bridge), atMost, 2.2}
	soon := target{"time to the hub against the release, with 5% for noise", ratio(medianMS, ours, released), atMost, 1.05}
	frequent := []target{bytes(0.6), soon, packing, noHub, diskTarget}
	return waiting(
		trickleRow("trickle-3s", "One reading every 3 s", short(3*time.Second), frequent...),
		trickleRow("trickle-10s", "One reading every 10 s", short(10*time.Second), frequent...),
		trickleRow("hour-1s", "One reading a second, for an hour", hour(time.Second)),
		trickleRow("hour-3s", "One reading every 3 s, for an hour", hour(3*time.Second), frequent...),
		trickleRow("hour-10s", "One reading every 10 s, for an hour", hour(10*time.Second), frequent...),
		trickleRow("hour-60s", "One reading a minute, for an hour", hour(time.Minute), bytes(1), packing, noHub, diskTarget),
		trickleRow("hour-1h", "One reading in an hour", hour(time.Hour)),
		diskRow("3s", 3*time.Second), diskRow("10s", 10*time.Second), diskRow("60s", time.Minute),
		row{
			name: "reconnect", title: "A reconnect, until the link is quiet", columns: []figure{reconnectBytes, nextBytes},
			contenders: tricklers(func(open func(*trial, path) trickler) func(*trial) { return measureReconnect(far, open) }),
			targets:    []target{{"link bytes against Mosquitto", ratio(reconnectBytes, ours, bridge), atMost, 2.5}},
		},
	)
}

// breakingRows are those of a link that is cut, in one direction.
func breakingRows(word string, way direction) []row {
	const uncut = "-uncut"
	with := func(suffix string, over path, breaks cuts, span time.Duration) []contender {
		return plainAndPacked(suffix, func(engine string, flags ...string) func(*trial) {
			return measureCuts(engine, over, way, breaks, span, flags...)
		})
	}
	return []row{{
		name: "cut-5s-" + word, title: "A backlog " + word + " at 10 kB/s and 100 ms each way, cut every 5 s",
		columns:    []figure{messages, connections, barren, watchedSeconds},
		contenders: slices.Concat(with("", slow, cuts{5 * time.Second, 5 * time.Second}, time.Minute), with(uncut, slow, cuts{}, time.Minute)),
		targets: []target{
			{"messages against the same link uncut", ratio(messages, ours, ours+uncut), atLeast, 0.5},
			{"the same, packed", ratio(messages, packed, packed+uncut), atLeast, 0.5},
		},
	}, {
		name: "cut-30s-" + word, title: "A backlog " + word + " at 2 kB/s and 1 s each way, cut every 20 to 40 s",
		columns: []figure{barren, connections, messages, watchedSeconds}, lasts: 4 * time.Minute,
		contenders: with("", slowest, cuts{20 * time.Second, 40 * time.Second}, 4*time.Minute),
		targets: []target{
			{"connections that moved nothing", value(ours, barren), atMost, 0},
			{"the same, packed", value(packed, barren), atMost, 0},
		},
	}}
}

func urgentRow(word string, way direction, over path) row {
	trip := over.roundTrip.String()
	return row{
		name: "urgent-" + word + "-" + trip, title: "Urgent messages " + word + ", behind a backlog at 2 kB/s and a round trip of " + trip,
		columns: []figure{worstSeconds, medianSeconds, messages},
		contenders: plainAndPacked("", func(engine string, flags ...string) func(*trial) {
			return measureUrgent(engine, over, way, 2*time.Minute, flags...)
		}),
		targets: []target{
			{"seconds at worst, less the round trip", value(ours, worstSeconds), under, 4},
			{"the same, packed", value(packed, worstSeconds), under, 4},
		},
	}
}

func thinLinkRows() []row {
	commands := func(engine string) func(*trial) { return measureCommands(engine, far, 2000) }
	ownRoute := downward("sensors", "alarms")
	return waiting(slices.Concat(breakingRows("up", upward), breakingRows("down", downward()), []row{
		urgentRow("up", upward, slowestNear), urgentRow("up", upward, slowest),
		urgentRow("down", ownRoute, slowestNear), urgentRow("down", ownRoute, slowest),
		{
			name: "urgent-shared", title: "An urgent command behind 500 others on the same route, at 2 kB/s", columns: []figure{worstSeconds},
			contenders: onEach(ours, func(engine string) func(*trial) { return measureSharedRoute(engine, slowestNear, 500) }),
		}, {
			name: "commands", title: "Send 2,000 JSON commands down", columns: []figure{linkBytes, messages},
			contenders: slices.Concat(onEach(ours, commands), onEach(released, commands)),
			targets:    []target{{"link bytes against the release", ratio(linkBytes, ours, released), atMost, 0.3}},
		},
	})...)
}
