package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/store"
)

// fleetEntry is a line of "fleet ls": a node, a name that is refused, or both.
type fleetEntry struct {
	api.FleetNode
	Refused *api.Refusal `json:"refused,omitempty"`
}

// fleetEntries lists the hub's nodes, and then the other names that it refuses.
func fleetEntries(ctx context.Context, hub *client.Client) ([]fleetEntry, error) {
	fleet, err := hub.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	// An earlier release has no such list, and neither has a Go program's page.
	refused, err := hub.Refused(ctx)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	var entries []fleetEntry
	for _, n := range fleet.Nodes {
		entries = append(entries, fleetEntry{FleetNode: n})
	}
	for _, r := range refused.Names {
		i := slices.IndexFunc(fleet.Nodes, func(n api.FleetNode) bool { return n.Name == r.Name })
		if i < 0 {
			i, entries = len(entries), append(entries, fleetEntry{})
		}
		entries[i].Name, entries[i].Refused = r.Name, &r
	}
	return entries, nil
}

// onlyRefused reports whether the hub knows the name from nothing else.
func (e fleetEntry) onlyRefused() bool {
	return e.Refused != nil && e.Enrolled.IsZero() && e.LastContact.IsZero()
}

// sayRefused prints a table of the refused names, if there are any.
func (c *call) sayRefused(entries []fleetEntry) error {
	t, headed := newTable(c.stdout), false
	for _, e := range entries {
		if e.Refused == nil {
			continue
		}
		if !headed {
			t.row()
			t.row("REFUSED", "TRIES", "LAST TRY", "WHY")
			headed = true
		}
		t.row(e.Name, number(e.Refused.Count), age(max(0, time.Since(e.Refused.Last).Seconds()))+" ago", e.Refused.Reason.Explain())
	}
	return t.Flush()
}
