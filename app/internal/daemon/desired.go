package daemon

import (
	"fmt"

	"github.com/edgepost/edgepost/app/internal/desired"
)

// addDesired feeds the routes that take desired values. It comes after addRoutes.
func (d *daemon[Tx]) addDesired() error {
	var routes []desired.Route
	for _, r := range d.role.routes(d.settings) {
		if r.Desired {
			// A new password is no new destination.
			to := fmt.Sprintf("%q %t", []string{r.Receive, r.To.Where(), r.SQL, r.Topic, r.Exchange, r.RoutingKey}, r.Retain)
			routes = append(routes, desired.Route{Name: r.Name, Filter: r.Subject, Destination: to})
		}
	}
	feeds := desired.New(d.node, d.shadow, routes)
	d.proc.parts = append(d.proc.parts, feeds.Run)
	d.resend = feeds.Resenders()
	if len(routes) > 0 {
		d.proc.warnFrom("desired", feeds.Warnings)
	}
	return nil
}
