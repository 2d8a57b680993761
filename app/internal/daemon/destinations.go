package daemon

import (
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/systems"
)

// addDestination adds a route that has a to. It connects to nothing and needs no file,
// so a destination that is out of order stops no start.
func (d *daemon[Tx]) addDestination(r settings.Route) error {
	host := d.role.host(d.settings, d.uplink.name, d.log)
	host.AnnounceMQTT = d.announceMQTT
	to, err := host.Destination(&r)
	if !systems.Linked || err != nil {
		return err
	}
	route := bridge.NewRoute(r.Name, to, d.log)
	if err := d.node.HandleBatch(r.Inbox(), route.Deliver); err != nil {
		return err
	}
	d.proc.parts = append(d.proc.parts, route.Run)
	d.proc.warnFrom("destination "+r.Name, route.Warnings)
	d.destinations[r.Name] = api.Destination{To: r.To.Where()}

	// A destination reads its files for each connection, so there is nothing to reload.
	d.proc.reloader.add(reloadable{func() error { return nil }, func() []validity {
		table := "route." + r.Name
		return append(chainValidity(table+".cert", r.Cert), authorityValidity(table+".ca", readOrNothing(r.CA))...)
	}})
	return nil
}
