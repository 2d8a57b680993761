package shadow

import (
	"context"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow/internal/original"
	"github.com/edgepost/edgepost/store"
)

// groupChanged has nodes gain and lose a group's values, in the transaction that changes it.
func (s *Shadow[Tx]) groupChanged(ctx context.Context, tx Tx, c app.GroupChange) error {
	if err := s.damage.refusal(); err != nil {
		return err
	}
	changes := map[original.Membership]bool{}
	for _, node := range c.Joined {
		changes[original.Membership{Node: node, Group: c.Group}] = true
	}
	for _, node := range c.Left {
		changes[original.Membership{Node: node, Group: c.Group}] = false
	}
	if err := s.setMembers(tx, changes); err != nil || !c.Removed {
		return err
	}
	return s.Replace(ctx, tx, c.Group, nil)
}

func (s *Shadow[Tx]) setMembers(tx Tx, changes map[original.Membership]bool) error {
	for m, is := range changes {
		err := s.change(tx, m.Node, func(keys store.Keys) (uint64, error) { return s.writer().SetMember(keys, m.Node, m.Group, is) })
		if err != nil {
			return err
		}
	}
	return nil
}

// missedMembers returns the changes to groups that were made while the hub had no shadow.
func (s *Shadow[Tx]) missedMembers(tx Tx) (map[original.Membership]bool, error) {
	if !s.isHub {
		return nil, nil
	}
	groups, err := s.node.Groups(tx)
	if err != nil {
		return nil, err
	}
	data, err := s.db.Data(tx)
	if err != nil {
		return nil, err
	}
	known, err := original.Memberships(data.Keys())
	if err != nil {
		return nil, err
	}
	changes := map[original.Membership]bool{}
	for m := range known {
		changes[m] = false
	}
	for group, nodes := range groups {
		for _, node := range nodes {
			m := original.Membership{Node: node, Group: group}
			if known[m] {
				delete(changes, m)
			} else {
				changes[m] = true
			}
		}
	}
	return changes, nil
}
