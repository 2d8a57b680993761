// Package systems turns the settings of a route or a source into the destination or
// source of the system that they name. It is the only package that imports the systems
// below package bridge, and it opens no file and no connection.
//
// Each system is a row in table.go, which the build tag nobridges leaves out.
package systems

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/mqtt/echo"
	"github.com/edgepost/edgepost/app/internal/settings"
)

// Host is the node or hub that destinations and sources are made for.
type Host struct {
	Settings *settings.Settings
	Name     string
	IsHub    bool
	Logger   *slog.Logger
	// AnnounceMQTT is nil if the host takes in no MQTT topics.
	AnnounceMQTT echo.Announce
}

// A system makes a Product, which is a destination or a source, from a Table of the settings.
type system[Table, Product any] struct {
	// name stands in the middle of a sentence.
	name string
	// schemes start its URLs.
	schemes []string
	// keys are those that it takes, of the ones that not all systems do.
	keys []string
	make func(Host, Table) (Product, error)
}

type (
	destination = system[*settings.Route, bridge.Destination]
	source      = system[settings.Source, bridge.Source]
)

// pathScheme stands for the scheme of a path, which has none. No URL can start with it.
const pathScheme = "a path"

// Check makes each destination and source once, for the faults that this shows.
func Check(h Host) error {
	var errs []error
	for _, r := range h.Settings.RoutesInForce() {
		if r.To != "" {
			_, err := h.Destination(&r)
			errs = append(errs, err)
		}
	}
	for _, s := range h.Settings.Sources {
		_, err := h.Source(s)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Destination makes that of a route with a to, and fits the route's timeout to it. An
// error starts with the origin of the key at fault.
func (h Host) Destination(r *settings.Route) (bridge.Destination, error) {
	found, err := choose(destinations, "to", r.To.Scheme(), r.SystemKeys())
	if err != nil {
		return nil, blame(r.Origins, "to", err)
	}
	h.Logger = h.Logger.With("route", r.Name)
	to, err := found.make(h, r)
	return to, blame(r.Origins, "to", err)
}

// Source is [Host.Destination] for a source.
func (h Host) Source(s settings.Source) (bridge.Source, error) {
	scheme := settings.URL(s.From).Scheme()
	if s.From.IsPath() {
		scheme = pathScheme
	}
	found, err := choose(sources, "from", scheme, s.SystemKeys())
	if err != nil {
		return nil, blame(s.Origins, "from", err)
	}
	h.Logger = h.Logger.With("source", s.Name)
	from, err := found.make(h, s)
	return from, blame(s.Origins, "from", err)
}

// choose returns the system that has the scheme, if it takes all the keys that were
// given. urlKey names the setting that the scheme is from.
func choose[Table, Product any](all []system[Table, Product], urlKey, scheme string, given []string) (*system[Table, Product], error) {
	if len(all) == 0 {
		return nil, bridge.Malformed(urlKey, "this edgepost was built with the tag nobridges, which leaves out destinations and sources: use a full build")
	}
	i := slices.IndexFunc(all, func(s system[Table, Product]) bool { return slices.Contains(s.schemes, scheme) })
	if i < 0 {
		var known []string
		for _, s := range all {
			known = append(known, s.schemes...)
		}
		return nil, unknownScheme(urlKey, scheme, known)
	}
	for _, key := range given {
		if !slices.Contains(all[i].keys, key) {
			return nil, bridge.Malformed(key, "%s names %s, which has no such key: it takes %s", urlKey, all[i].name, strings.Join(all[i].keys, ", "))
		}
	}
	return &all[i], nil
}

// unknownScheme quotes no more than the scheme, since the rest may hold a secret.
func unknownScheme(key, scheme string, known []string) error {
	for i := range known {
		if known[i] != pathScheme {
			known[i] += "://"
		}
	}
	what := "it does not start with a scheme"
	if scheme != "" {
		what = fmt.Sprintf("the scheme %s:// is unknown", scheme)
	}
	return bridge.Malformed(key, "%s: use %s", what, strings.Join(known, ", "))
}

// blame names the key of a [bridge.SettingError], and otherwise the usual one.
func blame(origins settings.Origins, usual string, err error) error {
	if malformed, ok := errors.AsType[*bridge.SettingError](err); ok {
		return origins.Blame(malformed.Key, malformed.Err)
	}
	if err != nil {
		return origins.Blame(usual, err)
	}
	return nil
}
