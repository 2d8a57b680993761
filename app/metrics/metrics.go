// Package metrics shows a node's status to Prometheus. It is the only package
// of the library that imports the Prometheus client.
//
// Labels hold the names of lanes and routes, and fixed words. None holds a
// subject, a key or a sender, so traffic cannot add series. The metrics are
// listed in docs/reference/metrics.md.
package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
)

// patience is less than Prometheus's own for a scrape, so that a store which
// hangs is reported as such.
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
	describe := sink(func(m prometheus.Metric) { descs <- m.Desc() })
	describe.store(true)
	describe.node(app.Status{})
	describe.lane(outbox.LaneStatus{})
	describe.route("", inbox.RouteStatus{})
	describe.fleet(nil)
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	collect := sink(func(m prometheus.Metric) { metrics <- m })
	s, err := c.status(ctx)
	if collect.store(err == nil); err != nil {
		return
	}
	collect.node(s)
	for _, l := range s.Outbox.Lanes {
		l.Sent = c.neverLess(l.Name, l.Sent)
		collect.lane(l)
	}
	for name, r := range s.Inbox {
		collect.route(name, r)
	}
	if s.Role == app.RoleHub {
		collect.fleet(c.fleet())
	}
}

// A sink takes metrics. Labels come as pairs of a name and a value.
type sink func(prometheus.Metric)

func (s sink) gauge(name, help string, value float64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

func (s sink) counter(name, help string, value uint64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, float64(value), labels)
}

func (s sink) flag(name, help string, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.gauge(name, help, value, labels...)
}

func (s sink) add(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	var names, values []string
	for i := 0; i+1 < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, labels[i+1])
	}
	desc := prometheus.NewDesc("edgepost_"+name, help, names, nil)
	m, err := prometheus.NewConstMetric(desc, kind, value, values...)
	if err != nil {
		m = prometheus.NewInvalidMetric(desc, err)
	}
	s(m)
}
