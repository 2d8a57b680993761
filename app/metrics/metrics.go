// Package metrics shows a node's status to Prometheus. It is the only package
// of the library that imports the Prometheus client.
//
// Labels hold the names of lanes, routes and streams, and fixed words. None holds a
// subject, a key or a sender, so traffic cannot add series. The metrics are
// listed in docs/reference/metrics.md.
package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/metric"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
)

// patience is shorter than Prometheus's timeout for a scrape, so that a store which
// hangs is reported as down.
const patience = 5 * time.Second

// NewCollector returns a collector that reads the node's status at each
// scrape, and costs nothing in between. To register two nodes, tell them apart
// with [prometheus.WrapRegistererWith].
func NewCollector[Tx any](node *app.Node[Tx]) prometheus.Collector {
	return &collector{status: node.Status, fleet: node.Fleet}
}

type collector struct {
	status func(context.Context) (app.Status, error)
	fleet  func() []app.Member

	mu   sync.Mutex
	sent map[string]uint64 // the highest count seen, by lane
}

// neverLess hides that a lane's count of sent messages steps back when some
// must be sent again. Prometheus would take that for a restart from zero, and
// show the whole count as a burst.
func (c *collector) neverLess(lane string, sent uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sent == nil {
		c.sent = map[string]uint64{}
	}
	c.sent[lane] = max(c.sent[lane], sent)
	return c.sent[lane]
}

// Describe collects from a status that has one of everything, so that each
// metric is declared in one place.
func (*collector) Describe(descs chan<- *prometheus.Desc) {
	describe := metric.Sink(func(m prometheus.Metric) { descs <- m.Desc() })
	addStore(describe, true)
	addNode(describe, app.Status{})
	addLane(describe, outbox.LaneStatus{})
	addRoute(describe, "", inbox.RouteStatus{})
	addStream(describe, app.Stream{})
	addFleet(describe, nil)
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	collect := metric.Sink(func(m prometheus.Metric) { metrics <- m })
	s, err := c.status(ctx)
	addStore(collect, err == nil)
	if err != nil {
		return
	}
	addNode(collect, s)
	for _, l := range s.Outbox.Lanes {
		l.Sent = c.neverLess(l.Name, l.Sent)
		addLane(collect, l)
	}
	for name, r := range s.Inbox {
		addRoute(collect, name, r)
	}
	for _, stream := range s.Streams {
		addStream(collect, stream)
	}
	if s.Role == app.RoleHub {
		addFleet(collect, c.fleet())
	}
}

func addStore(s metric.Sink, readable bool) {
	s.Flag("store_up", "Whether the store can be read. If not, the other metrics are absent.", readable)
}

func addNode(s metric.Sink, n app.Status) {
	s.Flag("store_stalled", "Whether commits wait or fail.", n.Store.Stalled != "")
	s.Gauge("store_retained_bytes", "Space that a long reader keeps from being reused.", float64(n.Store.RetainedBytes))
	s.Flag("link_up", "Whether the link is up.", n.Link.State == "up")
	s.Flag("link_disk_full", "Whether the link is down because the embedded server's disk is full.", n.Link.DiskFull)
	s.Counter("link_bytes_total", "The link's traffic in both directions.", n.Link.Bytes)
	s.Gauge("link_budget_bytes", "The link's budget for a period, or 0 with none.", float64(n.Outbox.Budget))
	s.Gauge("link_budget_used_bytes", "The part of the budget that is used.", float64(n.Outbox.BudgetUsed))
	s.Gauge("clock_ahead_seconds", "How far this machine's clock is ahead of the broker's, or 0 if they agree.", n.Outbox.ClockAheadSeconds)
	s.Flag("outbox_paused", "Whether sending is paused.", n.Outbox.Paused)
	s.Gauge("outbox_quota_bytes", "The outbox's quota.", float64(n.Outbox.Quota))
	s.Gauge("inbox_quota_bytes", "The inbox's quota.", float64(n.InboxQuota))
	var missing uint64
	for _, gap := range n.Outbox.Missing {
		missing += gap.Count
	}
	s.Gauge("outbox_missing", "Messages in the latest stretches that are lost for good.", float64(missing))
}

func addLane(s metric.Sink, l outbox.LaneStatus) {
	lane := []string{"lane", l.Name}
	s.Gauge("outbox_pending", "Messages that are yet to be sent.", float64(l.Pending), lane...)
	s.Gauge("outbox_oldest_seconds", "The running time for which the oldest has been pending.", l.OldestSeconds, lane...)
	s.Gauge("outbox_unconfirmed", "Sent messages that are not yet known to be on the broker's disk.", float64(l.Unconfirmed), lane...)
	s.Gauge("outbox_dead", "Outbound dead letters.", float64(l.Dead), lane...)
	s.Flag("outbox_stalled", "Whether the lane is stuck at a message.", l.Stalled != "", lane...)
	s.Gauge("outbox_bytes", "The lane's part of the quota.", float64(l.Bytes), lane...)
	s.Gauge("outbox_history_bytes", "The part of that which gives way to new messages.", float64(l.HistoryBytes), lane...)
	s.Counter("outbox_sent_total", "Messages that the broker took.", l.Sent, lane...)
	d := l.Dropped
	for cause, n := range map[string]uint64{"expired": d.Expired, "replaced": d.Replaced, "overflow": d.Overflow, "dead": d.Dead} {
		s.Counter("outbox_dropped_total", "Messages that were removed on purpose.", n, "lane", l.Name, "cause", cause)
	}
}

func addRoute(s metric.Sink, name string, r inbox.RouteStatus) {
	route := []string{"route", name}
	s.Gauge("inbox_pending", "Messages that are yet to be handled.", float64(r.Pending), route...)
	s.Gauge("inbox_waiting", "Pending messages that are behind another, or a missing version.", float64(r.Waiting), route...)
	s.Gauge("inbox_processing", "Messages that a handler has now.", float64(r.Processing), route...)
	s.Gauge("inbox_dead", "Inbound dead letters, with those that expired.", float64(r.Dead), route...)
	s.Flag("inbox_stalled", "Whether something stops the route from fetching or handling.", r.Stalled != "", route...)
	s.Gauge("inbox_held_senders", "Senders whose messages wait in the stream while the others go on, up to 100.", float64(len(r.Held)), route...)
	s.Gauge("inbox_bytes", "The route's part of the quota.", float64(r.Bytes), route...)
	s.Counter("inbox_done_total", "Messages that were applied.", r.Done, route...)
	s.Counter("inbox_duplicates_total", "Messages that a guard skipped.", r.Duplicates, route...)
	s.Counter("inbox_expired_total", "Messages that came too late to be run.", r.Expired, route...)
	s.Counter("inbox_evicted_total", "Expired dead letters that were deleted to make room.", r.Evicted, route...)
	s.Counter("inbox_without_field_total", "Messages that lacked the ID, key or version that the route looks for.", r.WithoutField, route...)
	s.Counter("inbox_damaged_total", "Records that failed their checksum.", r.Damaged, route...)
	s.Counter("inbox_removed_total", "Sequences that the stream removed before they were read.", r.Removed, route...)
}

func addStream(s metric.Sink, stream app.Stream) {
	name := []string{"stream", stream.Name}
	s.Gauge("stream_bytes", "What the stream holds.", float64(stream.Bytes), name...)
	s.Gauge("stream_limit_bytes", "The stream's limit, or 0 with none.", float64(stream.Limit), name...)
	s.Flag("stream_stalled", "Whether the stream stays nearly full, or lacks the size that is set.", stream.Stalled != "", name...)
}

// addFleet sums the nodes up, because there is no limit to their number.
func addFleet(s metric.Sink, members []app.Member) {
	var online, twins float64
	var all app.Report
	for _, m := range members {
		if m.Online {
			online++
		}
		if m.Twins {
			twins++
		}
		all.Pending += m.Pending
		all.Dead += m.Dead
		all.Dropped += m.Dropped
		all.Missing += m.Missing
		all.OldestSeconds = max(all.OldestSeconds, m.OldestSeconds)
	}
	const help = "Nodes that have reported to the hub."
	s.Gauge("fleet_nodes", help, online, "state", "online")
	s.Gauge("fleet_nodes", help, float64(len(members))-online, "state", "offline")
	s.Gauge("fleet_twins", "Names that two live nodes use.", twins)
	s.Gauge("fleet_pending", "Pending messages, by the nodes' last reports.", float64(all.Pending))
	s.Gauge("fleet_oldest_seconds", "The age of the oldest of those, when it was reported.", all.OldestSeconds)
	s.Gauge("fleet_dead", "Dead letters, by the nodes' last reports.", float64(all.Dead))
	s.Gauge("fleet_dropped", "Messages dropped on purpose, by the nodes' last reports.", float64(all.Dropped))
	s.Gauge("fleet_missing", "Messages lost for good, by the nodes' last reports.", float64(all.Missing))
}
