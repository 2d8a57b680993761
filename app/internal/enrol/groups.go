package enrol

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// regrouping gives the transactions in which a node is enrolled and revoked, so that
// its groups change in the same commit.
type regrouping struct {
	joining func(name string, groups []string) updateFunc
	leaving func(name string) updateFunc
}

// withoutGroups is the regrouping of a hub for which [UseGroups] was not called.
func withoutGroups(r *Registry) regrouping {
	return regrouping{
		joining: func(string, []string) updateFunc { return r.update },
		leaving: func(string) updateFunc { return r.update },
	}
}

// UseGroups has h keep the groups of node, which is the hub on the registry's store, in
// step with its enrolments. The call comes before Enroll and Revoke.
func UseGroups[Tx any](h *Hub, node *app.Node[Tx]) {
	with := func(regroup func(context.Context, Tx) error) updateFunc {
		return func(ctx context.Context, fn func(store.Keys) error) error {
			return node.DB().Update(ctx, func(tx Tx) error {
				if err := regroup(ctx, tx); err != nil {
					return err
				}
				return intx.Keys(node.DB(), fn)(tx)
			})
		}
	}
	h.regroup.joining = func(name string, groups []string) updateFunc {
		return with(func(ctx context.Context, tx Tx) error { return join(ctx, tx, node, name, groups) })
	}
	h.regroup.leaving = func(name string) updateFunc {
		return with(func(ctx context.Context, tx Tx) error { return leave(ctx, tx, node, name) })
	}
}

func join[Tx any](ctx context.Context, tx Tx, hub *app.Node[Tx], name string, groups []string) error {
	switch _, err := hub.GroupMembers(tx, name); {
	case err == nil:
		return fmt.Errorf("%w: %s is the name of a group, so give the node another", store.ErrConflict, name)
	case !errors.Is(err, store.ErrNotFound):
		return err
	case slices.Contains(groups, name):
		return fmt.Errorf("%w: %s is the name of the node, so give the group another", store.ErrConflict, name)
	}
	for _, group := range groups {
		if err := hub.AddToGroup(ctx, tx, group, name); err != nil {
			return err
		}
	}
	return nil
}

func leave[Tx any](ctx context.Context, tx Tx, hub *app.Node[Tx], name string) error {
	all, err := hub.Groups(tx)
	if err != nil {
		return err
	}
	for _, group := range slices.Sorted(maps.Keys(all)) {
		if !slices.Contains(all[group], name) {
			continue
		}
		if err := hub.RemoveFromGroup(ctx, tx, group, name); err != nil {
			return err
		}
	}
	return nil
}
