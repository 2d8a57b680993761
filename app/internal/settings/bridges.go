package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

// RoutesInForce returns the routes of the file, with the setting to worked in. That
// goes to the route named default, which is added if the file has none.
func (s *Settings) RoutesInForce() []Route {
	routes := slices.Clone(s.Routes)
	if s.To == "" {
		return routes
	}
	i := slices.IndexFunc(routes, isDefault)
	if i < 0 {
		i, routes = len(routes), append(routes, Route{Name: DefaultRoute, Subject: ">", Origins: Origins{"": s.origins["to"]}})
	}
	r := &routes[i]
	r.To, r.Origins = s.To, maps.Clone(r.Origins)
	r.Origins["to"] = s.origins["to"]
	return routes
}

func isDefault(r Route) bool { return r.Name == DefaultRoute }

// SystemKeys returns the keys that were given, of those that only some systems take.
func (r Route) SystemKeys() []string { return r.Origins.given(systemKeys(fieldsOf(&r))) }

// SystemKeys is [Route.SystemKeys] for a source.
func (s Source) SystemKeys() []string { return s.Origins.given(systemKeys(fieldsOf(&s))) }

func systemKeys(fields []field) (keys []string) {
	for _, f := range fields {
		if f.tag.Get("for") == "system" {
			keys = append(keys, f.name)
		}
	}
	return keys
}

func (o Origins) given(keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return o[key] == "" })
}

// checkDestinations finds what is wrong whatever the system. It waits for the flags,
// since one of them may give the route default its destination.
func (s *Settings) checkDestinations() error {
	i := slices.IndexFunc(s.Routes, isDefault)
	inFile := s.To != "" && s.origins["to"] != "--to" && s.origins["to"] != variable("to")
	if inFile && i >= 0 && s.Routes[i].To != "" {
		return s.Blame("to", errors.New("the route default has a to of its own: leave one of the two out"))
	}
	routes := s.RoutesInForce()
	for _, r := range routes {
		if key, err := r.checkDestination(); err != nil {
			return r.Origins.Blame(key, err)
		}
	}
	if s.To != "" && s.Given("receive") && !slices.ContainsFunc(routes, func(r Route) bool { return r.To == "" }) {
		return s.Blame("receive", errors.New("with to, no route is left that it applies to: leave one of the two out"))
	}
	return nil
}

func (r Route) checkDestination() (key string, err error) {
	switch keys := r.SystemKeys(); {
	case r.To == "" && len(keys) > 0:
		return keys[0], errors.New("it needs to, which says where the route delivers")
	case r.To != "" && r.Receive != "":
		return "receive", fmt.Errorf("route %s delivers where to says: leave one of the two out", r.Name)
	case r.Cert != "" && r.Key == "":
		return "cert", errors.New("it needs key too")
	case r.Key != "" && r.Cert == "":
		return "key", errors.New("it needs cert too, since it names a certificate's private key; for a message's key, see key-field")
	}
	return "", nil
}

// checkSources waits for the whole file, since a lane may stand below its source.
func (s *Settings) checkSources(role string) error {
	lanes := []string{outbox.DefaultLane, outbox.UrgentLane}
	for _, l := range s.Lanes {
		if !slices.Contains(lanes, l.Name) {
			lanes = append(lanes, l.Name)
		}
	}
	for _, source := range s.Sources {
		if source.Lane != "" && !slices.Contains(lanes, source.Lane) {
			return source.Origins.Blame("lane", fmt.Errorf("there is no lane %q, only %s: add a [[lane]] table", source.Lane, strings.Join(lanes, ", ")))
		}
		if err := s.checkSourceSubject(source.Subject, role); err != nil {
			return source.Origins.Blame("subject", err)
		}
	}
	return nil
}

// filterOf returns a filter that takes all that a source's subject may stand for. A name
// in braces may stand for any number of parts.
func filterOf(text string) string {
	parts := strings.Split(text, ".")
	if i := slices.IndexFunc(parts, func(part string) bool { return strings.Contains(part, "{") }); i >= 0 {
		parts = append(parts[:i], ">")
	}
	return strings.Join(parts, ".")
}

// checkSourceSubject refuses a subject that would make a dead letter of every message.
func (s *Settings) checkSourceSubject(text, role string) error {
	if len(s.Allow) > 0 && !subject.Overlaps(s.Allow, filterOf(text)) {
		return fmt.Errorf("the setting allow does not admit %q", text)
	}
	parts := strings.Split(filterOf(text), ".")
	if role == "hub" && parts[0] != ">" {
		if parts = parts[1:]; len(parts) == 0 {
			return fmt.Errorf("on a hub it starts with a node's name or with all, as in %q", wire.Everyone+"."+text)
		}
	}
	return unless(parts[0] != wire.Own, "%q is reserved, since nodes keep %s for themselves", text, wire.Own)
}
