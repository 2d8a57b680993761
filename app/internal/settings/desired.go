package settings

import "errors"

// checkDesired refuses the keys that have no meaning for a route of desired values.
func (r Route) checkDesired() (key string, err error) {
	guards := r.Origins.given([]string{"event-header", "event-field", "key-field", "version-field", "versions", "global", "retention", "key-retention"})
	switch {
	case r.Local:
		return "local", errors.New("with desired, the route takes desired values and nothing else: use a second route for the node's own messages")
	case r.Start == "new":
		return "start", errors.New("with desired, a new route gets all present values: leave one of the two out")
	case r.Ordered:
		return "ordered", errors.New("desired values keep their order for each key, and have none among keys: leave it out")
	case len(guards) > 0:
		return guards[0], errors.New("with desired, a message has its value's key, and the latest value wins: leave it out")
	}
	return "", nil
}

func (s *Settings) checkDesiredRole(role string) error {
	for _, r := range s.Routes {
		if r.Desired && role == "hub" {
			return r.Origins.Blame("desired", errors.New("only a node is sent desired values, and this is a hub: put the route into the nodes' file"))
		}
	}
	return nil
}
