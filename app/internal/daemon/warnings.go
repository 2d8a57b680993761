package daemon

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// scrapePatience is how long a part may take to tell a scrape of its warnings.
const scrapePatience = 2 * time.Second

// A warner says what needs attention in one part of the process.
type warner func(context.Context) []string

// warnFrom shows a part's warnings in the status, and their number in the
// metrics. The part logs them itself.
func (b *base) warnFrom(part string, w warner) {
	b.warners = append(b.warners, w)
	b.collectors = append(b.collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "edgepost_warnings", Help: "Warnings that the status has about a part.", ConstLabels: prometheus.Labels{"part": part},
	}, func() float64 {
		ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
		defer cancel()
		return float64(len(w(ctx)))
	}))
}

func (b *base) warnings(ctx context.Context) (all []string) {
	for _, warner := range b.warners {
		all = append(all, warner(ctx)...)
	}
	return all
}
