// Package metric makes Prometheus metrics of figures that are read at each scrape.
// It owns the prefix of their names, and knows nothing of what they measure.
package metric

import "github.com/prometheus/client_golang/prometheus"

// A Sink takes metrics. Labels come as pairs of a name and a value.
type Sink func(prometheus.Metric)

// Collector returns a collector that calls collect at each scrape.
func Collector(collect func(Sink)) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collect(func(m prometheus.Metric) { out <- m }) })
}

// Gauge adds a value that can rise and fall.
func (s Sink) Gauge(name, help string, value float64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

// Counter adds a value that only rises.
func (s Sink) Counter(name, help string, value uint64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, float64(value), labels)
}

// Flag adds a gauge of 1 or 0.
func (s Sink) Flag(name, help string, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.Gauge(name, help, value, labels...)
}

func (s Sink) add(kind prometheus.ValueType, name, help string, value float64, labels []string) {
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
