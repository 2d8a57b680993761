package daemon

import (
	"cmp"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/settings"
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

// routes returns the routes to add, each with its way of receiving. A hub has
// none unless it is told how to receive.
func (r Role) routes(s *settings.Settings) []settings.Route {
	routes := slices.Clone(s.Routes)
	if len(routes) == 0 && (r.kind == app.RoleNode || s.Given("receive")) {
		routes = []settings.Route{{Name: "default", Subject: ">"}}
	}
	for i := range routes {
		routes[i].Receive = cmp.Or(routes[i].Receive, s.Receive)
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
