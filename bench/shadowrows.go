package main

import "slices"

// shadowRows are those of desired and reported values.
func shadowRows() []row {
	const few, cut = "few-E", "cut-E"
	bySize := func(measure func(string, func(*trial) int) func(*trial)) []contender {
		return slices.Concat(
			onEach(ours, func(engine string) func(*trial) {
				return measure(engine, func(t *trial) int { return t.count(priceList) })
			}),
			onEach(few, func(engine string) func(*trial) { return measure(engine, func(*trial) int { return 50 }) }),
		)
	}
	return append([]row{{
		name: "shadow-key-time", title: "One key changes among 50,000 and among 50, until the node has it", binary: true,
		columns: []figure{medianMS, slowestMS, keysHeld}, contenders: bySize(measureKeyTime),
		targets: []target{{"time against that among 50, with 10% for noise", ratio(medianMS, ours, few), atMost, 1.1}},
	}, {
		name: "shadow-new", title: "A new node gets 50,000 prices at 1 Mbit/s and 100 ms", binary: true, once: true,
		columns: []figure{totalBytes, zstdBytes, peakMB, tookSeconds},
		contenders: slices.Concat(
			onEach(ours, func(engine string) func(*trial) { return measureNewNode(engine, 0) }),
			onEach(cut, func(engine string) func(*trial) { return measureNewNode(engine, 1) }),
		),
		targets: []target{
			{"link bytes against the set under zstd", quotient(value(ours, totalBytes), value(ours, zstdBytes)), atMost, 1.5},
			{"MB of the node's anonymous memory", value(ours, peakMB), under, 64},
			{"link bytes with a cut half-way against none", ratio(totalBytes, cut, ours), atMost, 1.2},
		},
	}, {
		name: "shadow-all", title: "One change for all, with 2,000 linked nodes", binary: true, once: true,
		columns:    []figure{changeSeconds, commandSeconds, copiesStored, quotaBytes, linkedNodes},
		contenders: onEach(ours, func(engine string) func(*trial) { return measureChangeForAll(engine, 2000) }),
		targets: []target{
			{"time against a command to all", quotient(value(ours, changeSeconds), value(ours, commandSeconds)), atMost, 2},
			{"copies of the value in the hub's files", value(ours, copiesStored), atMost, 1},
		},
	}}, waitingShadowRows(bySize(measureKeyBytes))...)
}

func waitingShadowRows(oneKey []contender) []row {
	const once = "once-E"
	hubWrites := func(get lookup) float64 { return get(ours, hubDiskBytes) - get(released, hubDiskBytes) }
	return waiting(row{
		name: "shadow-key-bytes", title: "One key changes among 50,000 and among 50, until the link is quiet",
		columns: []figure{totalBytes, keysHeld}, contenders: oneKey,
		targets: []target{{"link bytes", value(ours, totalBytes), under, 1000}},
	}, row{
		name: "shadow-missed", title: "A node returns after 1,000 changes of one key, and after one",
		columns: []figure{totalBytes, zstdBytes, changesMade},
		contenders: slices.Concat(
			onEach(ours, func(engine string) func(*trial) { return measureMissedChanges(engine, 1000) }),
			onEach(once, func(engine string) func(*trial) { return measureMissedChanges(engine, 1) }),
		),
		targets: []target{{"link bytes against one change, with 10% for noise", ratio(totalBytes, ours, once), atMost, 1.1}},
	}, row{
		name: "shadow-alarm", title: "Urgent commands while 50,000 prices are on their way, at 10 kB/s and 100 ms each way",
		columns:    []figure{slowestSeconds, usualSeconds, messages, tookSeconds},
		contenders: onEach(ours, func(engine string) func(*trial) { return measureAlarmsBehindSet(engine, slow) }),
		targets:    []target{{"seconds at worst", value(ours, slowestSeconds), under, 4}},
	}, row{
		name: "shadow-idle", title: "Nothing changes, on an enrolled node with 50,000 prices and on its hub",
		columns: []figure{totalBytes, diskBytes, hubDiskBytes, watchedSeconds},
		contenders: slices.Concat(
			onEach(ours, func(engine string) func(*trial) { return measureIdleFleet(engine, true) }),
			onEach(released, func(engine string) func(*trial) { return measureIdleFleet(engine, false) }),
		),
		targets: []target{
			{"bytes that the node writes to disk", value(ours, diskBytes), atMost, 0},
			{"bytes that the hub writes, beyond the release's", hubWrites, atMost, 0},
			{"link bytes against the release, which has no values", ratio(totalBytes, ours, released), atMost, 1.1},
		},
	})
}
