package httpapi

import (
	"context"
	"slices"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/metric"
	"github.com/edgepost/edgepost/app/shadow"
)

// driftReasons are the ways in which a node can drift: each with its label in the
// metrics, its test, and its total in the status.
var driftReasons = []struct {
	label string
	holds func(shadow.Drift) bool
	total func(*api.DriftTotals) *int
}{
	{"lagging", func(d shadow.Drift) bool { return d.Lags }, func(t *api.DriftTotals) *int { return &t.Lagging }},
	{"disagreeing", func(d shadow.Drift) bool { return d.Differing > 0 }, func(t *api.DriftTotals) *int { return &t.Disagreeing }},
	{"stalled", func(d shadow.Drift) bool { return d.Stalled != "" }, func(t *api.DriftTotals) *int { return &t.Stalled }},
	{"unsupported", func(d shadow.Drift) bool { return d.Unsupported }, func(t *api.DriftTotals) *int { return &t.Unsupported }},
}

// shadowStatus returns nil while shadows are not in use. On a hub it also returns the nodes
// that drift. If only those cannot be worked out, s comes with the error.
func (h *handler[Tx]) shadowStatus(ctx context.Context) (s *api.ShadowStatus, drift []shadow.Drift, err error) {
	if h.shadows == nil {
		return nil, nil, nil
	}
	own, err := h.shadows.Status(ctx)
	used := inUse(own.Desired) || inUse(own.Reported)
	// A hub that has had values, or has groups, keeps some bytes. A node may yet lack a removal.
	if err != nil || !used && (h.opts.Hub == nil || own.Desired.Bytes == 0) {
		return nil, nil, err
	}
	s = &api.ShadowStatus{Desired: api.ShadowHalf(own.Desired), Reported: api.ShadowHalf(own.Reported)}
	if h.opts.Hub == nil {
		return s, nil, nil
	}
	drift, err = h.drift(ctx)
	if err != nil {
		return s, nil, err
	}
	if !used && !slices.ContainsFunc(drift, func(d shadow.Drift) bool { return d.Lags }) {
		return nil, nil, nil
	}
	s.Drift = new(api.DriftTotals)
	for _, d := range drift {
		for _, reason := range driftReasons {
			if reason.holds(d) {
				*reason.total(s.Drift)++
			}
		}
	}
	return s, drift, nil
}

func inUse(half shadow.Half) bool { return half.Keys > 0 || half.Waiting || half.Stalled != "" }

// collectShadows leaves it to the node's own metrics to tell of a store that cannot be read.
func (h *handler[Tx]) collectShadows(m metric.Sink) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	s, drift, _ := h.shadowStatus(ctx)
	if s == nil {
		return
	}
	for name, half := range map[string]api.ShadowHalf{"desired": s.Desired, "reported": s.Reported} {
		m.Gauge("shadow_keys", "Keys that have a value.", float64(half.Keys), "half", name)
		m.Gauge("shadow_bytes", "What the values use of their quota.", float64(half.Bytes), "half", name)
		m.Gauge("shadow_quota_bytes", "The values' quota. That of reported values is for each node.", float64(half.Quota), "half", name)
		m.Flag("shadow_waiting", "Whether values are on their way, or not confirmed.", half.Waiting, "half", name)
		m.Flag("shadow_stalled", "Whether values cannot move.", half.Stalled != "", "half", name)
	}
	if s.Drift == nil {
		return
	}
	for _, reason := range driftReasons {
		m.Gauge("shadow_drift_nodes", "Nodes that are not as the hub desires.", float64(*reason.total(s.Drift)), "reason", reason.label)
		for _, d := range drift {
			if reason.holds(d) {
				m.Flag("shadow_node_drift", "Names a node that is not as the hub desires.", true, "node", d.Node, "reason", reason.label)
			}
		}
	}
}
