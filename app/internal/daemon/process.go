package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/oklog/run"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/edgepost/edgepost/app/internal/metric"
)

// scrapePatience is how long a part may take to tell a scrape of its warnings.
const scrapePatience = 2 * time.Second

// A warner says what needs attention in one part of the process.
type warner func(context.Context) []string

// process holds what the daemon's parts leave behind as they are set up: what to
// run, to close, to reload and to show. It is filled before anything runs.
type process struct {
	log *slog.Logger
	// parts run side by side, and closers afterwards, the last one first.
	parts   []func(context.Context) error
	closers []func() error
	warners []warner
	// collectors add to the node's own metrics.
	collectors []prometheus.Collector
	reloader   reloader
}

// run ends all parts when one does.
func (p *process) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var g run.Group
	for _, part := range p.parts {
		g.Add(func() error { return part(ctx) }, func(error) { cancel() })
	}
	return g.Run()
}

func (p *process) close() (err error) {
	for _, closer := range slices.Backward(p.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (p *process) addReloader() error {
	p.parts = append(p.parts, p.reloader.run)
	p.warnFrom("reload", p.reloader.failureWarnings)
	p.warnFrom("certificates", p.reloader.expiryWarnings)
	p.collectors = append(p.collectors, metric.Collector(p.reloader.collect))
	return nil
}

// warnFrom shows a part's warnings in the status, and their number in the
// metrics. The part logs them itself.
func (p *process) warnFrom(part string, w warner) {
	p.warners = append(p.warners, w)
	p.collectors = append(p.collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "edgepost_warnings", Help: "Warnings that the status has about a part.", ConstLabels: prometheus.Labels{"part": part},
	}, func() float64 {
		ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
		defer cancel()
		return float64(len(w(ctx)))
	}))
}

func (p *process) warnings(ctx context.Context) (all []string) {
	for _, warner := range p.warners {
		all = append(all, warner(ctx)...)
	}
	return all
}

// orFreePort returns a default address, or port 0 on its host if it is taken.
func (p *process) orFreePort(addr, what string) string {
	listener, err := net.Listen("tcp", addr)
	if err == nil && listener.Close() == nil {
		return addr
	}
	p.log.Warn("the default "+what+" address is taken, so a free port is used", "taken", addr)
	host, _, _ := net.SplitHostPort(addr)
	return net.JoinHostPort(host, "0")
}
