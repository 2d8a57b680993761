package mqtt

import (
	"context"
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
)

// subscriptions makes the session's filters those of the options. It subscribes
// even in a resumed session, to learn of retained messages that changed.
type subscriptions struct {
	filters []string
	// ids holds the subscription IDs of the filters that need one.
	ids    map[string]int
	sink   sink
	report *report

	// due says that apply has work to do. Grants holds the answers so far, in
	// the order of filters. A later connection asks only for the rest, or a
	// flood of retained messages could keep the last answers out for ever.
	due    bool
	grants []client.Grant
	// stale are the filters that the session may have, and should not.
	stale []string
}

func (s *subscriptions) renew() { s.due, s.grants = true, nil }

// prepare starts a connection, and reports whether its session lacks a filter.
func (s *subscriptions) prepare(ctx context.Context, session client.Session) (urgent bool, err error) {
	before, err := s.sink.filters(ctx)
	if err != nil {
		return false, err
	}
	s.report.connected(session.Version)
	if !session.Resumed {
		s.renew()
		if len(before) > 0 {
			s.report.sessionLost()
		}
	}
	s.stale = slices.DeleteFunc(slices.Clone(before), func(f string) bool { return slices.Contains(s.filters, f) })
	added := len(before)-len(s.stale) < len(s.filters)
	if !added && session.Resumed {
		return false, nil
	}
	// A full disk must not keep the broker from queueing. If this fails, the
	// first message to be committed records the doubt.
	_ = s.sink.doubt(ctx)
	if added {
		// A filter is on record for as long as the session may have it.
		err = s.sink.setFilters(ctx, slices.Concat(s.filters, s.stale))
	}
	if !session.Resumed {
		_ = s.sink.miss(ctx) // If this fails, a sweep does the work.
	}
	return true, err
}

func (s *subscriptions) apply(ctx context.Context, conn *client.Conn) error {
	var wanted []client.Subscription
	for _, f := range s.filters[len(s.grants):] {
		wanted = append(wanted, client.Subscription{Filter: f, ID: s.ids[f]})
	}
	grants, err := conn.Subscribe(ctx, wanted)
	s.grants = append(s.grants, grants...)
	if err != nil {
		return fmt.Errorf("subscribe: %w", err)
	}
	problems, refused := s.problems()
	if refused > 0 {
		if err := s.sink.doubt(ctx); err != nil {
			return fmt.Errorf("record the subscription: %w", err)
		}
	}
	kept, err := s.removeStale(ctx, conn)
	if err != nil {
		return fmt.Errorf("unsubscribe: %w", err)
	}
	if len(kept) > 0 {
		problems = append(problems, fmt.Sprintf("The MQTT broker would not unsubscribe from %q, so those topics still come in. Check its access rules", kept))
	}
	s.due = false
	s.report.subscribed(s.filters, problems, refused)
	return nil
}

// problems describes each grant that is below QoS 1, and counts the refusals.
func (s *subscriptions) problems() (problems []string, refused int) {
	for i, grant := range s.grants {
		switch {
		case grant.Refused():
			refused++
			problems = append(problems, fmt.Sprintf("The MQTT broker refused the filter %q with %s. Check its access rules", s.filters[i], grant))
		case grant == 0:
			problems = append(problems, fmt.Sprintf("The MQTT broker granted only QoS 0 for %q, so it holds nothing while the node is off or full. Allow QoS 1 (in Mosquitto, max_qos)", s.filters[i]))
		}
	}
	return problems, refused
}

// removeStale returns the filters that the broker kept in the session.
func (s *subscriptions) removeStale(ctx context.Context, conn *client.Conn) (kept []string, err error) {
	for _, f := range s.stale {
		removed, err := conn.Unsubscribe(ctx, f)
		if err != nil {
			return nil, err
		}
		if !removed {
			kept = append(kept, f)
		}
	}
	if len(kept) < len(s.stale) {
		s.stale = kept
		err = s.sink.setFilters(ctx, slices.Concat(s.filters, kept))
	}
	return kept, err
}
