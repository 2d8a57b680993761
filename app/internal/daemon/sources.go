package daemon

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/metric"
	"github.com/edgepost/edgepost/app/internal/systems"
)

// sources are those that run, by name.
type sources map[string]source

type source struct {
	from   string
	status func(context.Context) (bridge.SourceStatus, error)
}

func (d *daemon[Tx]) addSources() error {
	host := d.role.host(d.settings, d.uplink.name, d.log)
	for _, s := range d.settings.Sources {
		from, err := host.Source(s)
		if !systems.Linked || err != nil {
			return err
		}
		intake := bridge.NewIntake(d.db, d.node, from, bridge.IntakeOptions{Name: s.Name, Lane: s.Lane, Logger: d.log})
		d.proc.parts = append(d.proc.parts, intake.Run)
		d.sources[s.Name] = source{from: s.From.Where(), status: intake.Status}
	}
	d.proc.collectors = append(d.proc.collectors, metric.Collector(d.sources.collect))
	return nil
}

func (all sources) status(ctx context.Context) (map[string]api.Source, error) {
	statuses := map[string]api.Source{}
	for name, source := range all {
		s, err := source.status(ctx)
		if err != nil {
			return nil, fmt.Errorf("source %s: %w", name, err)
		}
		statuses[name] = api.Source{From: source.from, Taken: s.Taken, Dead: s.Dead, Repeats: s.Repeats, LastDead: s.LastDead, Stalled: s.Stalled}
	}
	return statuses, nil
}

func (all sources) collect(m metric.Sink) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	statuses, _ := all.status(ctx) // The node's own metrics tell of a failing store.
	for name, s := range statuses {
		m.Counter("source_taken_total", "Messages that the source has put into the outbox.", s.Taken, "source", name)
		m.Counter("source_dead_total", "Rows or records that the source has made dead letters of.", s.Dead, "source", name)
		m.Counter("source_repeats_total", "Records that the source has dropped as repeats.", s.Repeats, "source", name)
		m.Flag("source_stalled", "Whether the source does not move, as a whole or in part.", s.Stalled != "", "source", name)
	}
}
