package app

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/app/internal/groups"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// GroupChange is what one call did to a group. Joined and Left are sorted. Both are
// empty if a group with no members was made or removed.
type GroupChange struct {
	Group        string
	Joined, Left []string
	// Removed means that the whole group is gone. Left then has all its members.
	Removed bool
}

// AddToGroup puts nodes in a hub's group, and makes the group if need be, even with no
// nodes. They need not be enrolled yet. Groups share one name space with nodes and all:
// a clash is a [store.ErrConflict]. A hub has up to 1,000 groups, with up to 10,000
// members each and 100,000 together: more is a [store.ErrTooLarge].
//
// A refusal leaves no trace. After any other error, such as one from a function of
// [Node.OnGroupChange], roll tx back. That holds for the removals too.
func (n *Node[Tx]) AddToGroup(ctx context.Context, tx Tx, group string, nodes ...string) error {
	return n.changeGroup(ctx, tx, GroupChange{Group: group}, func(keys store.Keys) (groups.Change, error) {
		n.mayHaveGroups.Store(true)
		return groups.Add(keys, group, nodes, n.presence.Knows)
	})
}

// RemoveFromGroup takes those of nodes that are members out of a group, which stays
// even if it is empty then. It fails with [store.ErrNotFound] if there is no such group.
func (n *Node[Tx]) RemoveFromGroup(ctx context.Context, tx Tx, group string, nodes ...string) error {
	return n.changeGroup(ctx, tx, GroupChange{Group: group}, func(keys store.Keys) (groups.Change, error) {
		return groups.Remove(keys, group, nodes)
	})
}

// RemoveGroup removes a whole group, or fails with [store.ErrNotFound].
func (n *Node[Tx]) RemoveGroup(ctx context.Context, tx Tx, group string) error {
	return n.changeGroup(ctx, tx, GroupChange{Group: group, Removed: true}, func(keys store.Keys) (groups.Change, error) {
		return groups.Delete(keys, group)
	})
}

// Groups returns the members of each group, by name.
func (n *Node[Tx]) Groups(tx Tx) (all map[string][]string, err error) {
	err = intx.Keys(n.db, func(keys store.Keys) (err error) {
		all, err = groups.All(keys)
		return err
	})(tx)
	return all, err
}

// GroupMembers returns a group's members by name, or fails with [store.ErrNotFound].
func (n *Node[Tx]) GroupMembers(tx Tx, group string) (members []string, err error) {
	err = intx.Keys(n.db, func(keys store.Keys) (err error) {
		members, err = groups.Members(keys, group)
		return err
	})(tx)
	return members, err
}

// OnGroupChange has fn called in each transaction that changes a group, once the change is
// written. An error fails the call that made the change. Add fn before the node is used.
func (n *Node[Tx]) OnGroupChange(fn func(ctx context.Context, tx Tx, change GroupChange) error) {
	n.onGroupChange = append(n.onGroupChange, fn)
}

// warnIfGroup logs a node that has come in under a group's name, which only enrolment can prevent.
func (n *Node[Tx]) warnIfGroup(ctx context.Context, name string) {
	if !n.mayHaveGroups.Load() {
		return
	}
	err := n.db.View(ctx, func(tx Tx) error {
		_, err := n.GroupMembers(tx, name)
		return err
	})
	if err == nil {
		n.cfg.Logger.Warn("a node has the name of a group, so it gets the group's values and no commands of its own: give it another name", "node", name)
	}
}

// changeGroup runs write, and tells of it if it did anything.
func (n *Node[Tx]) changeGroup(ctx context.Context, tx Tx, change GroupChange, write func(store.Keys) (groups.Change, error)) error {
	if n.cfg.Role != RoleHub {
		return fmt.Errorf("%w call: only a hub has groups, and %s is not one", store.ErrInvalid, n.cfg.Name)
	}
	data, err := n.db.Data(tx)
	if err != nil {
		return err
	}
	done, err := write(data.Keys())
	if err != nil || !done.Made && !change.Removed && len(done.Joined)+len(done.Left) == 0 {
		return err
	}
	change.Joined, change.Left = done.Joined, done.Left
	for _, fn := range n.onGroupChange {
		if err := fn(ctx, tx, change); err != nil {
			return err
		}
	}
	return nil
}
