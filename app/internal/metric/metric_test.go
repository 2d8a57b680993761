package metric

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
)

func TestEachScrapeReadsTheFiguresAnew(t *testing.T) {
	var sent uint64
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(Collector(func(s Sink) {
		s.Flag("up", "Help.", sent > 0)
		s.Counter("sent_total", "Help.", sent, "lane", "a")
		s.Counter("sent_total", "Help.", 2*sent, "lane", "b")
	}))
	sent = 3
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, f := range families {
		if _, err := expfmt.MetricFamilyToText(&text, f); err != nil {
			t.Fatal(err)
		}
	}
	for _, want := range []string{"edgepost_up 1", "edgepost_sent_total counter", `edgepost_sent_total{lane="b"} 6`} {
		if !strings.Contains(text.String(), want+"\n") {
			t.Errorf("%q is not in:\n%s", want, &text)
		}
	}
}
