package daemon

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/systems"
)

// Role holds what differs between a node and a hub.
type Role struct {
	kind app.Role
	// HTTPAddr is where it listens by default.
	HTTPAddr string
	// data and name stand in for those settings, unless they are empty.
	data settings.Path
	name string
}

// Node is the role of "edgepost run".
func Node() Role { return Role{kind: app.RoleNode, HTTPAddr: api.DefaultAddr} }

// Hub is the role of "edgepost hub". It and a node start in one folder with no
// flags.
func Hub() Role {
	return Role{kind: app.RoleHub, HTTPAddr: "127.0.0.1:7421", data: "edgepost-hub", name: "hub"}
}

func (r Role) String() string { return string(r.kind) }

// SetDefaults gives s the defaults of the role.
func (r Role) SetDefaults(s *settings.Settings) {
	if !s.Given("data") {
		s.Data = cmp.Or(r.data, s.Data)
	}
}

// Check finds each fault that the settings alone can show. It opens and creates nothing.
func (r Role) Check(s *settings.Settings) error {
	if err := s.Check(r.String()); err != nil {
		return err
	}
	return systems.Check(r.host(s, cmp.Or(s.Node, "node"), slog.New(slog.DiscardHandler)))
}

func (r Role) host(s *settings.Settings, name string, log *slog.Logger) systems.Host {
	return systems.Host{Settings: s, Name: name, IsHub: r.kind == app.RoleHub, Logger: log}
}

// routes returns the routes to add, each with its destination or its way of
// receiving. A hub has none unless it is told where or how to deliver.
func (r Role) routes(s *settings.Settings) []settings.Route {
	routes := s.RoutesInForce()
	// To hear of desired values must not cost a node its commands.
	replacesDefault := func(route settings.Route) bool { return !route.Desired || route.Name == settings.DefaultRoute }
	if !slices.ContainsFunc(routes, replacesDefault) && (r.kind == app.RoleNode || s.Given("receive")) {
		routes = append(routes, settings.Route{Name: settings.DefaultRoute, Subject: ">"})
	}
	for i, route := range routes {
		if route.To == "" {
			routes[i].Receive = cmp.Or(route.Receive, s.Receive)
		}
	}
	return routes
}

func deliversToSQL(r settings.Route) bool { return r.Receive == settings.SQL }

// tailFilter takes a subject as it was published, or one in full that starts
// with the up or down prefix.
func (r Role) tailFilter(s *settings.Settings, subject string) string {
	if strings.HasPrefix(subject, s.UpPrefix+".") || strings.HasPrefix(subject, s.DownPrefix+".") {
		return subject
	}
	switch subject = cmp.Or(subject, ">"); {
	case r.kind == app.RoleHub: // what its routes would see
		return s.UpPrefix + "." + subject
	case s.Join != "": // it may read no other node's
		return Layout(s).Fleet().From(s.Node) + "." + subject
	}
	return Layout(s).Fleet().From("*") + "." + subject
}
