package httpapi

import (
	"slices"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
)

// status takes the place of package admin's, to add what only the binary has.
func (h *handler[Tx]) status(r *web.Request) (any, error) {
	node, err := h.node.Status(r.Context())
	if err != nil {
		return nil, err
	}
	var warnings []string
	if h.opts.Warnings != nil {
		warnings = h.opts.Warnings(r.Context())
	}
	s := api.NewStatus(node, h.opts.Note, slices.Concat(warnings, h.crowding.warnings()))
	s.Destinations = h.opts.Destinations
	s.State, err = h.stateUse(r.Context())
	if err != nil {
		return nil, err
	}
	// A shadow that cannot be read must not hide the rest of the status.
	s.Shadow, _, err = h.shadowStatus(r.Context())
	if err != nil {
		s.Warnings, err = append(s.Warnings, "The shadow's status is not complete: "+err.Error()), nil
	}
	if h.opts.Sources != nil {
		s.Sources, err = h.opts.Sources(r.Context())
	}
	return s, err
}
