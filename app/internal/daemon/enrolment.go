package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/metric"
)

// maxNamed is how many names one warning gives.
const maxNamed = 5

// addEnrolment has a hub keep old commands from its nodes, and tell whom it refuses.
func (d *daemon[Tx]) addEnrolment(ctx context.Context) error {
	hub := d.uplink.hub
	if hub == nil {
		return nil
	}
	d.proc.warnFrom("enrolment", func(context.Context) []string {
		refused, _ := hub.Refused()
		return append(refusalWarnings(refused), withheldWarnings(hub.Withheld())...)
	})
	d.proc.collectors = append(d.proc.collectors, metric.Collector(func(m metric.Sink) {
		refused, total := hub.Refused()
		m.Gauge("fleet_refused_names", "Names whose logins the hub has refused within the last hour.", float64(len(refused)))
		for why, n := range total {
			m.Counter("fleet_refused_logins_total", "Logins that the hub has refused.", n, "reason", string(why))
		}
		m.Counter("fleet_withheld_commands_total", "Commands withheld because a node was enrolled after them.", hub.Withheld())
	}))
	hub.UseReports(d.node)
	enrol.UseGroups(hub, d.node)
	d.proc.warnFrom("groups", d.namesakeWarnings)
	if hub.OwnsServer() {
		d.proc.parts = append(d.proc.parts, func(ctx context.Context) error { hub.WatchAbsences(ctx, d.uplink.link); return nil })
	}
	return hub.UseOutbox(ctx, d.node.Outbox())
}

// namesakeWarnings names the first few nodes that are online under a group's name.
func (d *daemon[Tx]) namesakeWarnings(ctx context.Context) (warnings []string) {
	var groups map[string][]string
	err := d.node.DB().View(ctx, func(tx Tx) (err error) {
		groups, err = d.node.Groups(tx)
		return err
	})
	if err != nil {
		return []string{"The groups cannot be read: " + err.Error()}
	}
	for _, m := range d.node.Fleet() {
		if _, isGroup := groups[m.Name]; isGroup && m.Online && len(warnings) < maxNamed {
			warnings = append(warnings, fmt.Sprintf("Node %s has the name of a group, so it gets the group's values and no commands of its own. Give it another name.", m.Name))
		}
	}
	return warnings
}

// refusalWarnings has one line for each reason, with the names that try most.
func refusalWarnings(refused []api.Refusal) (warnings []string) {
	slices.SortStableFunc(refused, func(a, b api.Refusal) int { return int(b.Count) - int(a.Count) })
	for _, why := range []api.RefusalReason{api.NotEnrolled, api.OtherLogin} {
		var names []string
		for _, r := range refused {
			if r.Reason == why {
				names = append(names, r.Name)
			}
		}
		if len(names) > maxNamed {
			names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
		}
		if len(names) > 0 {
			warnings = append(warnings, fmt.Sprintf(`Logins are refused (%s): %s. "edgepost fleet ls" says how often and when.`, why.Explain(), strings.Join(names, ", ")))
		}
	}
	return warnings
}

func withheldWarnings(count uint64) []string {
	if count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Commands withheld since the start, because a node that they would reach was enrolled after them: %d. "+
		"Nodes that were off have missed those to all, so publish again what they still need.", count)}
}
