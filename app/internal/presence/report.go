// Package presence is the part by which a hub knows its nodes. A [Reporter]
// signals a node's figures now and then, and a [Hub] keeps the latest of each
// node. Signals are neither stored nor queued, so a node that is offline says
// nothing. It knows no other part.
package presence

import (
	"math/bits"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/version"
	"github.com/edgepost/edgepost/outbox"
)

// Report is the stored and sent form of app.Report.
type Report struct {
	Version       string  `json:"version"`
	Pending       uint64  `json:"pending"`
	OldestSeconds float64 `json:"oldest_seconds"`
	Bytes         int64   `json:"bytes"`
	Quota         int64   `json:"quota"`
	Dead          uint64  `json:"dead"`
	Dropped       uint64  `json:"dropped"`
	Missing       uint64  `json:"missing"`
}

// reportSignal is a report on its way.
type reportSignal struct {
	Report
	// Run tells apart two processes that use one name.
	Run string `json:"run"`
	// Next is the most seconds until the next report, or 0 if the node stops.
	Next int64 `json:"next"`
	// Taken is left out while the hub should have it already.
	Taken taken `json:"taken,omitempty"`
}

// Status is what a report is made from.
type Status struct {
	Outbox outbox.Status
	Routes map[string]inbox.RouteStatus
}

func reportOf(s Status) Report {
	out := s.Outbox
	r := Report{
		Version: version.String(),
		Pending: out.Pending, OldestSeconds: float64(int64(out.OldestSeconds)),
		Bytes: out.Bytes - out.HistoryBytes, Quota: out.Quota,
		Dead:    out.Dead,
		Dropped: out.Dropped.Expired + out.Dropped.Replaced + out.Dropped.Overflow + out.Dropped.Dead,
	}
	for _, route := range s.Routes {
		r.Dead += route.Dead
	}
	for _, gap := range out.Missing {
		r.Missing += gap.Count
	}
	return r
}

// differs reports whether an operator would want to hear of the change now.
func (r Report) differs(from Report) bool {
	// A few messages are always on their way, so only the order of magnitude counts.
	backlog := func(r Report) int { return bits.Len64(r.Pending / 100) }
	stuck := func(r Report) bool { return r.OldestSeconds > checkInterval.Seconds() }
	return r.Dead != from.Dead || r.Missing != from.Missing || backlog(r) != backlog(from) || stuck(r) != stuck(from)
}
