// Package groups is the part that keeps a hub's groups: named sets of nodes, in
// one name space with the nodes and with all. It knows no other part.
//
// Each change checks everything before it writes, so a refusal leaves no trace.
package groups

import (
	"fmt"
	"slices"

	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// The limits on a hub's groups, on the members of one, and on those of all together.
const (
	MaxGroups      = 1000
	MaxMembers     = 10_000
	MaxMemberships = 100_000
)

// Change is what one call did to a group.
type Change struct {
	Made         bool
	Joined, Left []string
}

// Add puts nodes in a group, and makes the group if need be. reported says whether
// a node of some name has reported to the hub.
func Add(keys store.Keys, group string, nodes []string, reported func(name string) bool) (Change, error) {
	sizes, err := sizes(keys)
	if err != nil {
		return Change{}, err
	}
	_, exists := sizes[group]
	if !exists {
		if err := checkNewName(keys, group, reported); err != nil {
			return Change{}, err
		}
	}
	for _, node := range nodes {
		if err := checkMember(node, group, sizes); err != nil {
			return Change{}, err
		}
	}
	joined, err := those(keys, group, nodes, false)
	if err != nil || exists && len(joined) == 0 {
		return Change{}, err
	}
	sizes[group] += len(joined)
	if err := checkLimits(group, sizes); err != nil {
		return Change{}, err
	}
	for _, node := range joined {
		if err := keys.Put(memberKey(group, node), nil); err != nil {
			return Change{}, err
		}
	}
	return Change{Made: !exists, Joined: joined}, putSize(keys, group, sizes[group])
}

// Remove takes nodes out of a group, which stays even if it is empty then.
func Remove(keys store.Keys, group string, nodes []string) (Change, error) {
	if err := mustExist(keys, group); err != nil {
		return Change{}, err
	}
	left, err := those(keys, group, nodes, true)
	if err != nil || len(left) == 0 {
		return Change{}, err
	}
	sizes, err := sizes(keys)
	if err != nil {
		return Change{}, err
	}
	if err := deleteMembers(keys, group, left); err != nil {
		return Change{}, err
	}
	return Change{Left: left}, putSize(keys, group, sizes[group]-len(left))
}

// Delete removes a whole group.
func Delete(keys store.Keys, group string) (Change, error) {
	members, err := Members(keys, group)
	if err == nil {
		err = deleteMembers(keys, group, members)
	}
	if err != nil {
		return Change{}, err
	}
	return Change{Left: members}, keys.Delete(groupKey(group))
}

func deleteMembers(keys store.Keys, group string, nodes []string) error {
	for _, node := range nodes {
		if err := keys.Delete(memberKey(group, node)); err != nil {
			return err
		}
	}
	return nil
}

// those returns, by name and once each, the nodes that are in a group, or that are not.
func those(keys store.Keys, group string, nodes []string, in bool) (chosen []string, err error) {
	for _, node := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		if err := subject.CheckName(node); err != nil {
			return nil, fmt.Errorf("%w node name: %w", store.ErrInvalid, err)
		}
		member, err := intx.Has(keys, memberKey(group, node))
		if err != nil {
			return nil, err
		}
		if member == in {
			chosen = append(chosen, node)
		}
	}
	return chosen, nil
}

// checkNewName refuses a name that stands for a node already, or for all of them.
func checkNewName(keys store.Keys, name string, reported func(string) bool) error {
	if err := subject.CheckName(name); err != nil {
		return fmt.Errorf("%w group name: %w", store.ErrInvalid, err)
	}
	if name == wire.Everyone {
		return fmt.Errorf("%w group name %q: it stands for every node", store.ErrInvalid, name)
	}
	enrolled, err := intx.Has(keys, layout.EnrolmentKey(name))
	if err != nil {
		return err
	}
	if enrolled || reported(name) {
		return fmt.Errorf("%w: %s is the name of a node, so give the group another", store.ErrConflict, name)
	}
	groups, err := Of(keys, name)
	if len(groups) > 0 {
		return fmt.Errorf("%w: %s is the name of a node in group %s, so give the new group another", store.ErrConflict, name, groups[0])
	}
	return err
}

func checkMember(node, group string, groups map[string]int) error {
	_, isGroup := groups[node]
	switch {
	case node == wire.Everyone:
		return fmt.Errorf("%w member %q: it stands for every node, and a group holds single nodes", store.ErrInvalid, node)
	case isGroup || node == group:
		return fmt.Errorf("%w: %s is the name of a group, and a group holds only nodes", store.ErrConflict, node)
	}
	return nil
}

// checkLimits takes the sizes as they would be after a change to group. No room comes by
// waiting, so the error is not [store.ErrFull].
func checkLimits(group string, sizes map[string]int) error {
	total := 0
	for _, size := range sizes {
		total += size
	}
	switch {
	case len(sizes) > MaxGroups:
		return fmt.Errorf("the list of groups would be %w: a hub has up to %d, so remove one before you make %s", store.ErrTooLarge, MaxGroups, group)
	case sizes[group] > MaxMembers:
		return fmt.Errorf("group %s would be %w: it would have %d members, and the limit is %d", group, store.ErrTooLarge, sizes[group], MaxMembers)
	case total > MaxMemberships:
		return fmt.Errorf("the groups would be %w: together they would have %d members, and the limit is %d", store.ErrTooLarge, total, MaxMemberships)
	}
	return nil
}
