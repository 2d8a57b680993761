package mqtt

import "github.com/prometheus/client_golang/prometheus"

// Collector shows the bridge's status to Prometheus. Labels hold fixed words,
// so traffic cannot add series.
func (b *Bridge) Collector() prometheus.Collector { return prometheus.CollectorFunc(b.collect) }

func (b *Bridge) collect(metrics chan<- prometheus.Metric) {
	add := func(kind prometheus.ValueType, name, help string, value uint64, labels prometheus.Labels) {
		desc := prometheus.NewDesc("edgepost_mqtt_"+name, help, nil, labels)
		metrics <- prometheus.MustNewConstMetric(desc, kind, float64(value))
	}
	flag := func(name, help string, set bool) {
		var value uint64
		if set {
			value = 1
		}
		add(prometheus.GaugeValue, name, help, value, nil)
	}
	counter := func(name, help string, value uint64) { add(prometheus.CounterValue, name, help, value, nil) }
	byCause := func(name, help string, values map[string]uint64) {
		for cause, value := range values {
			add(prometheus.CounterValue, name, help, value, prometheus.Labels{"cause": cause})
		}
	}

	s := b.Status()
	flag("up", "1 if the node is connected to the MQTT broker and has subscribed.", s.State == "up")
	flag("stalled", "1 while MQTT messages wait because they cannot be committed.", s.Stalled)
	add(prometheus.GaugeValue, "refused_filters", "Topic filters that the broker refused.", uint64(s.RefusedFilters), nil)
	counter("taken_total", "MQTT messages put in the outbox.", s.Enqueued)
	byCause("refused_total", "MQTT messages that became dead letters.", map[string]uint64{"too_large": s.Oversized, "invalid": s.Dead - s.Oversized})
	byCause("skipped_total", "Copies of MQTT messages that had been taken before.", map[string]uint64{"retained": s.Skipped, "overlap": s.Twins})
	counter("properties_omitted_total", "MQTT messages taken without some of their properties.", s.Trimmed)
	counter("broker_dropped_total", "Messages that the broker is known to have dropped.", s.Dropped)
	counter("connections_total", "Connections that the broker accepted.", s.Connections)
	counter("sessions_lost_total", "Connections at which the broker had not kept the session.", s.SessionsLost)
}
