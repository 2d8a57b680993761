package metrics

import (
	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
)

func (s sink) store(readable bool) {
	s.flag("store_up", "Whether the store can be read. If not, the other metrics are absent.", readable)
}

func (s sink) node(n app.Status) {
	s.flag("store_stalled", "Whether commits wait or fail.", n.Store.Stalled != "")
	s.gauge("store_retained_bytes", "Space that a long reader keeps from being reused.", float64(n.Store.RetainedBytes))
	s.flag("link_up", "Whether the link is up.", n.Link.State == "up")
	s.counter("link_bytes_total", "The link's traffic in both directions.", n.Link.Bytes)
	s.gauge("link_budget_bytes", "The link's budget for a period, or 0 with none.", float64(n.Outbox.Budget))
	s.gauge("link_budget_used_bytes", "The part of the budget that is used.", float64(n.Outbox.BudgetUsed))
	s.flag("outbox_paused", "Whether sending is paused.", n.Outbox.Paused)
	s.gauge("outbox_quota_bytes", "The outbox's quota.", float64(n.Outbox.Quota))
	s.gauge("inbox_quota_bytes", "The inbox's quota.", float64(n.InboxQuota))
	var missing uint64
	for _, gap := range n.Outbox.Missing {
		missing += gap.Count
	}
	s.gauge("outbox_missing", "Messages in the latest stretches that are lost for good.", float64(missing))
}

func (s sink) lane(l outbox.LaneStatus) {
	lane := []string{"lane", l.Name}
	s.gauge("outbox_pending", "Messages that are yet to be sent.", float64(l.Pending), lane...)
	s.gauge("outbox_oldest_seconds", "The running time for which the oldest has been pending.", l.OldestSeconds, lane...)
	s.gauge("outbox_unconfirmed", "Sent messages that are not yet known to be on the broker's disk.", float64(l.Unconfirmed), lane...)
	s.gauge("outbox_dead", "Outbound dead letters.", float64(l.Dead), lane...)
	s.flag("outbox_stalled", "Whether the lane is stuck at a message.", l.Stalled != "", lane...)
	s.gauge("outbox_bytes", "The lane's part of the quota.", float64(l.Bytes), lane...)
	s.gauge("outbox_history_bytes", "The part of that which gives way to new messages.", float64(l.HistoryBytes), lane...)
	s.counter("outbox_sent_total", "Messages that the broker took.", l.Sent, lane...)
	d := l.Dropped
	for cause, n := range map[string]uint64{"expired": d.Expired, "replaced": d.Replaced, "overflow": d.Overflow, "dead": d.Dead} {
		s.counter("outbox_dropped_total", "Messages that were removed on purpose.", n, "lane", l.Name, "cause", cause)
	}
}

func (s sink) route(name string, r inbox.RouteStatus) {
	route := []string{"route", name}
	s.gauge("inbox_pending", "Messages that are yet to be handled.", float64(r.Pending), route...)
	s.gauge("inbox_waiting", "Pending messages that are behind another, or a missing version.", float64(r.Waiting), route...)
	s.gauge("inbox_processing", "Messages that a handler has now.", float64(r.Processing), route...)
	s.gauge("inbox_dead", "Inbound dead letters, with those that expired.", float64(r.Dead), route...)
	s.flag("inbox_stalled", "Whether something stops the route from fetching or handling.", r.Stalled != "", route...)
	s.gauge("inbox_bytes", "The route's part of the quota.", float64(r.Bytes), route...)
	s.counter("inbox_done_total", "Messages that were applied.", r.Done, route...)
	s.counter("inbox_duplicates_total", "Messages that a guard skipped.", r.Duplicates, route...)
	s.counter("inbox_expired_total", "Messages that came too late to be run.", r.Expired, route...)
	s.counter("inbox_evicted_total", "Expired dead letters that were deleted to make room.", r.Evicted, route...)
	s.counter("inbox_without_field_total", "Messages that lacked the ID, key or version that the route looks for.", r.WithoutField, route...)
	s.counter("inbox_damaged_total", "Records that failed their checksum.", r.Damaged, route...)
	s.counter("inbox_removed_total", "Sequences that the stream removed before they were read.", r.Removed, route...)
}

// fleet adds the nodes up, because there is no limit to their number.
func (s sink) fleet(members []app.Member) {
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
	s.gauge("fleet_nodes", help, online, "state", "online")
	s.gauge("fleet_nodes", help, float64(len(members))-online, "state", "offline")
	s.gauge("fleet_twins", "Names that two live nodes use.", twins)
	s.gauge("fleet_pending", "Pending messages, by the nodes' last reports.", float64(all.Pending))
	s.gauge("fleet_oldest_seconds", "The age of the oldest of those, when it was reported.", all.OldestSeconds)
	s.gauge("fleet_dead", "Dead letters, by the nodes' last reports.", float64(all.Dead))
	s.gauge("fleet_dropped", "Messages dropped on purpose, by the nodes' last reports.", float64(all.Dropped))
	s.gauge("fleet_missing", "Messages lost for good, by the nodes' last reports.", float64(all.Missing))
}
