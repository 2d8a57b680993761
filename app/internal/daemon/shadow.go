package daemon

import (
	"context"

	"github.com/edgepost/edgepost/app/shadow"
)

// addShadow gives the node its shadow, which runs with it.
func (d *daemon[Tx]) addShadow() (err error) {
	d.shadow, err = shadow.NewWith(d.node, shadow.Config{Quota: int64(d.settings.ShadowQuota), ReportQuota: int64(d.settings.ReportQuota)})
	if err != nil {
		return withRemedy(err, d.file)
	}
	d.proc.warnFrom("shadow", d.shadowWarnings)
	return nil
}

func (d *daemon[Tx]) shadowWarnings(ctx context.Context) (warnings []string) {
	s, _ := d.shadow.Status(ctx) // The status itself tells of a shadow that cannot be read.
	if s.Desired.Stalled != "" {
		warnings = append(warnings, "Desired values are stalled: "+s.Desired.Stalled)
	}
	if s.Reported.Stalled != "" {
		warnings = append(warnings, "Reported values are stalled: "+s.Reported.Stalled)
	}
	return warnings
}
