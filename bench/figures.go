package main

import (
	"math"
	"slices"
	"strings"
)

// figure names something that is measured, and heads its column.
type figure string

const (
	rate         figure = "per s"
	messages     figure = "messages"
	bytesWritten figure = "bytes written each"
	syncsEach    figure = "syncs each"
	endToEnd     figure = "per s, end to end"
	linkBytes    figure = "link bytes each"
	cpuEach      figure = "µs of the sender's processor time each"

	rateWhenNew figure = "per s when new"
	dedupBytes  figure = "bytes of dedup state"
	idsSeen     figure = "IDs seen"
	p99MS       figure = "ms, 99th percentile"
	medianMS    figure = "ms, median"

	commitRate   figure = "committed per s"
	drainRate    figure = "drained per s"
	fillingMB    figure = "MB filling"
	drainingMB   figure = "MB draining"
	readySeconds figure = "s until ready"
	peakMB       figure = "MB at most"
	restingMB    figure = "MB at the end"
	emptyMB      figure = "MB with no node"
	linkedNodes  figure = "nodes"

	neverCame figure = "urgent messages that never came"
	floodRate figure = "of the flood handled per s"
	unhandled figure = "of the flood not yet handled"
	slowestMS figure = "ms, slowest"
	followers figure = "followers"

	cpuPercent     figure = "% of a core"
	diskBytes      figure = "bytes to disk"
	idleBytes      figure = "link bytes"
	dailyMB        figure = "link MB a day"
	watchedSeconds figure = "s watched"

	diskEach       figure = "bytes to disk each"
	usualBytes     figure = "link bytes of the median reading"
	monthlyMB      figure = "link MB a month"
	reconnectBytes figure = "link bytes a reconnect"
	nextBytes      figure = "link bytes of the next reading"
	connections    figure = "connections"
	barren         figure = "connections that moved nothing"
	worstSeconds   figure = "s at worst, less the round trip"
	medianSeconds  figure = "s, median, less the round trip"

	totalBytes     figure = "link bytes in all"
	zstdBytes      figure = "bytes under zstd"
	keysHeld       figure = "keys"
	changesMade    figure = "changes"
	tookSeconds    figure = "s until the node has the set"
	slowestSeconds figure = "s, slowest"
	usualSeconds   figure = "s, median"
	changeSeconds  figure = "s for a change"
	commandSeconds figure = "s for a command"
	copiesStored   figure = "copies on the hub"
	quotaBytes     figure = "bytes of the hub's quota"
	hubDiskBytes   figure = "bytes to the hub's disk"
)

// figures are what one trial found.
type figures map[figure]float64

func (all figures) has(f figure) bool {
	_, ok := all[f]
	return ok
}

// results holds the trials of each case.
type results map[string][]figures

func (r results) samples(name string, f figure) (samples []float64) {
	for _, trial := range r[name] {
		if v, ok := trial[f]; ok {
			samples = append(samples, v)
		}
	}
	return samples
}

func (r results) median(name string, f figure) float64 { return quantile(r.samples(name, f), 0.5) }

// quantile is NaN if there are no samples, and so is all that is made from it.
func quantile(samples []float64, q float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(samples))
	whole, part := math.Modf(q * float64(len(sorted)-1))
	i := int(whole)
	return sorted[i] + part*(sorted[min(i+1, len(sorted)-1)]-sorted[i])
}

// target is a bound that edgepost must keep on each engine.
type target struct {
	what    string
	formula formula
	bound   bound
	limit   float64
}

// A bound is the side of its limit on which a figure must lie.
type bound struct {
	words string
	holds func(v, limit float64) bool
}

var (
	atLeast = bound{"at least", func(v, limit float64) bool { return v >= limit }}
	above   = bound{"over", func(v, limit float64) bool { return v > limit }}
	atMost  = bound{"at most", func(v, limit float64) bool { return v <= limit }}
	under   = bound{"under", func(v, limit float64) bool { return v < limit }}
)

// lookup gives a contender's median in one row.
type lookup func(contender string, f figure) float64

func (r results) lookup(row, engine string) lookup {
	return func(contender string, f figure) float64 {
		return r.median(caseName(row, strings.ReplaceAll(contender, "E", engine)), f)
	}
}

type formula func(lookup) float64

func value(contender string, f figure) formula {
	return func(get lookup) float64 { return get(contender, f) }
}

// ratio compares with the highest of others, all of which must have run.
func ratio(f figure, contender string, others ...string) formula {
	return quotient(value(contender, f), func(get lookup) (highest float64) {
		for _, other := range others {
			highest = max(highest, get(other, f))
		}
		return highest
	})
}

// lowest is the lower of two contenders' figures.
func lowest(f figure, a, b string) formula {
	return func(get lookup) float64 { return min(get(a, f), get(b, f)) }
}

func quotient(a, b formula) formula { return func(get lookup) float64 { return a(get) / b(get) } }

func rounded(f formula) formula {
	return func(get lookup) float64 { return math.Round(100*f(get)) / 100 }
}
