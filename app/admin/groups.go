package admin

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/store"
)

// membersBody holds the names of the largest group.
const membersBody = 1 << 20

// onHub guards a route that only a hub has.
func (h handler[Tx]) onHub(handle func(*web.Request) (any, error)) func(*web.Request) (any, error) {
	return func(r *web.Request) (any, error) {
		if h.node.Role() != app.RoleHub {
			return nil, api.NewProblem(http.StatusNotFound, api.NotAHub)
		}
		return handle(r)
	}
}

// groups returns the members of each group.
func (h handler[Tx]) groups(ctx context.Context) (all map[string][]string, err error) {
	err = h.node.DB().View(ctx, func(tx Tx) (err error) {
		all, err = h.node.Groups(tx)
		return err
	})
	return all, err
}

func (h handler[Tx]) listGroups(r *web.Request) (any, error) {
	all, err := h.groups(r.Context())
	list := []api.Group{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, api.Group{Name: name, Members: all[name]})
	}
	return api.Groups{Groups: list}, err
}

func (h handler[Tx]) addToGroup(r *web.Request, body api.Members) (any, error) {
	group := api.Group{Name: r.PathValue("group")}
	err := h.node.DB().Update(r.Context(), func(tx Tx) (err error) {
		if err := h.node.AddToGroup(r.Context(), tx, group.Name, body.Nodes...); err != nil {
			return err
		}
		group.Members, err = h.node.GroupMembers(tx, group.Name)
		return err
	})
	fleet := h.fleetByName()
	strangers := slices.DeleteFunc(body.Nodes, func(name string) bool { return fleet[name].Name != "" })
	const warning = "not enrolled, and so gets no command to the group until it is"
	return api.Regrouped{Group: group, Warnings: warnOf(strangers, warning)}, err
}

func (h handler[Tx]) removeFromGroup(r *web.Request, body api.Members) (any, error) {
	if len(body.Nodes) == 0 {
		return nil, fmt.Errorf("%w request: name the nodes to remove, or delete the whole group", store.ErrInvalid)
	}
	group := api.Group{Name: r.PathValue("group")}
	var before []string
	err := h.node.DB().Update(r.Context(), func(tx Tx) (err error) {
		if before, err = h.node.GroupMembers(tx, group.Name); err != nil {
			return err
		}
		if err := h.node.RemoveFromGroup(r.Context(), tx, group.Name, body.Nodes...); err != nil {
			return err
		}
		group.Members, err = h.node.GroupMembers(tx, group.Name)
		return err
	})
	outsiders := slices.DeleteFunc(body.Nodes, func(name string) bool {
		_, was := slices.BinarySearch(before, name)
		return was
	})
	return api.Regrouped{Group: group, Warnings: warnOf(outsiders, "not in the group")}, err
}

func (h handler[Tx]) deleteGroup(r *web.Request) (any, error) {
	return web.OK(h.node.DB().Update(r.Context(), func(tx Tx) error { return h.node.RemoveGroup(r.Context(), tx, r.PathValue("group")) }))
}

// warnOf says in one line what each of some nodes is, and names the first few.
func warnOf(nodes []string, what string) []string {
	const most = 10
	switch nodes = slices.Compact(slices.Sorted(slices.Values(nodes))); {
	case len(nodes) == 0:
		return nil
	case len(nodes) == 1:
		return []string{fmt.Sprintf("node %s is %s", nodes[0], what)}
	case len(nodes) > most:
		nodes = append(nodes[:most], fmt.Sprintf("and %d more", len(nodes)-most))
	}
	return []string{fmt.Sprintf("each of these nodes is %s: %s", what, strings.Join(nodes, ", "))}
}
