package httpapi

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/store"
)

// An edit gathers a transaction's items for one target, or all of its reports, so
// that the store gets them in one call.
type edit struct {
	// part is "desire" or "report", and target is empty for a report.
	part, target string
	values       api.Values
	replace      bool
	// first is the index of the first of its items, and items is their number.
	first, items int
}

// planDesires returns an edit for each target, in the order of their first items.
func planDesires(ops []api.Desire) ([]*edit, error) {
	var edits []*edit
	byTarget := map[string]*edit{}
	for i, op := range ops {
		e := byTarget[op.Target]
		if e == nil {
			e = &edit{part: "desire", target: op.Target, values: api.Values{}, first: i}
			edits, byTarget[op.Target] = append(edits, e), e
		}
		var err error
		switch {
		case op.Target == "":
			err = fmt.Errorf("%w: the target is missing: give a node, a group or all", store.ErrInvalid)
		case len(edits) > api.MaxOperations:
			err = fmt.Errorf("request %w: it has more than %d targets; split it", store.ErrTooLarge, api.MaxOperations)
		case op.Replace && op.Values == nil:
			err = fmt.Errorf("%w: replace needs values, with all that the target is to have", store.ErrInvalid)
		default:
			err = e.add(op.Key, op.Value, op.Values)
		}
		if err != nil {
			return nil, api.Blame("desire", i, err)
		}
		e.replace = e.replace || op.Replace
	}
	return edits, nil
}

// planReports returns nil if there are none.
func planReports(ops []api.Report) (e *edit, err error) {
	if len(ops) > 0 {
		e = &edit{part: "report", values: api.Values{}}
	}
	for i, op := range ops {
		if err := e.add(op.Key, op.Value, op.Values); err != nil {
			return nil, api.Blame("report", i, err)
		}
	}
	return e, nil
}

// add takes in one item, which has a key with its value, or else values.
func (e *edit) add(key string, value json.RawMessage, values api.Values) error {
	e.items++
	switch {
	case values != nil && (key != "" || value != nil):
		return fmt.Errorf("%w: give either key and value, or values", store.ErrInvalid)
	case values == nil && value == nil:
		return fmt.Errorf("%w: the value is missing; null removes the key", store.ErrInvalid)
	case values == nil:
		return e.put(key, value)
	}
	for key, value := range values {
		if err := e.put(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (e *edit) put(key string, value json.RawMessage) error {
	if _, twice := e.values[key]; twice {
		return fmt.Errorf("%w: key %.80q is given twice", store.ErrInvalid, key)
	}
	e.values[key] = value
	return nil
}

// blame names an item only if no other can be at fault. The shadow's own error names the key.
func (e *edit) blame(err error) error {
	switch {
	case err == nil:
		return nil
	case e.items == 1:
		return api.Blame(e.part, e.first, err)
	case e.target != "":
		return fmt.Errorf("desire for %.80q: %w", e.target, err)
	}
	return fmt.Errorf("report: %w", err)
}

// checkWriter refuses the half of a shadow that the other side writes.
func (h *handler[Tx]) checkWriter(ops api.Tx) error {
	switch role := h.node.Role(); {
	case len(ops.Desire) > 0 && role != app.RoleHub:
		return api.Blame("desire", 0, fmt.Errorf(`%w: this is a node, and only a hub desires values: ask the one that "edgepost hub" runs`, store.ErrInvalid))
	case len(ops.Report) > 0 && role != app.RoleNode:
		return api.Blame("report", 0, fmt.Errorf(`%w: this is a hub, and only a node reports values: ask one that "edgepost run" runs`, store.ErrInvalid))
	}
	return nil
}

func (h *handler[Tx]) changeShadows(ctx context.Context, tx Tx, p plan) error {
	for _, e := range p.desires {
		write := h.shadows.DesireAll
		if e.replace {
			write = h.shadows.Replace
		}
		if err := write(ctx, tx, e.target, e.values); err != nil {
			return e.blame(err)
		}
	}
	if p.reports == nil {
		return nil
	}
	return p.reports.blame(h.shadows.ReportAll(ctx, tx, p.reports.values))
}

// targets returns those that the transaction desires values for.
func (p plan) targets() []string {
	names := make([]string, len(p.desires))
	for i, e := range p.desires {
		names[i] = e.target
	}
	return names
}
