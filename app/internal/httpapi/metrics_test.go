package httpapi

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func TestTheMetricsIncludeTheCollectorsThatWereGiven(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt")
	r.opts.Collectors = append(r.opts.Collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "valves_open"}, func() float64 { return 3 }))
	r.start().run(
		step{call: "GET /metrics", status: 200, has: "\nvalves_open 3\n"},
		step{call: "GET /metrics", status: 200, has: "\nedgepost_outbox_"},
	)
}
