package daemon

import (
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/settings"
)

// readJoin takes the node's name and layout from its join file, if it has one.
func (u *uplink) readJoin() error {
	s := u.settings
	if s.Join == "" {
		return nil
	}
	j, err := joinfile.Read(string(s.Join))
	readsNoStream := func(r settings.Route) bool { return r.Local || r.Desired }
	switch routes := len(slices.DeleteFunc(u.role.routes(s), readsNoStream)); {
	case err != nil:
		return s.Blame("join", fmt.Errorf("%s: %w", s.Join, err))
	case s.Node != "" && s.Node != j.Node:
		return s.Blame("node", fmt.Errorf("%s is for node %s: leave the name out", s.Join, j.Node))
	case routes > j.Routes:
		return s.Blame("join", fmt.Errorf("node %s may have %d routes that read from the hub, and has %d: enrol it again with --routes %[3]d", j.Node, j.Routes, routes))
	}
	s.Node, s.UpPrefix, s.DownPrefix, s.UpStream, s.DownStream = j.Node, j.Up, j.Down, j.UpStream, j.DownStream
	u.join = &j
	return nil
}

// rereadJoin takes the join file as it is now, unless it changes what the
// running node was built on.
func (u *uplink) rereadJoin() error {
	path := u.settings.Join
	if path == "" {
		return nil
	}
	j, err := joinfile.Read(string(path))
	switch {
	case err != nil:
		return fmt.Errorf("join file %s: %w", path, err)
	case j.Node != u.join.Node:
		return fmt.Errorf("join file %s is for node %s, and this is %s", path, j.Node, u.join.Node)
	case j.Layout != u.join.Layout || j.Routes != u.join.Routes:
		return fmt.Errorf("join file %s has other streams, prefixes or another number of routes, which take a restart", path)
	}
	// This comes before the link has the new login, so no older command slips in.
	if err := u.setFloor(j.Position()); err != nil {
		return fmt.Errorf("join file %s: %w", path, err)
	}
	u.join = &j
	return nil
}
