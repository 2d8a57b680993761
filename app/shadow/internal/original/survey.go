package original

import (
	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// Head returns the latest revision of all targets, and their totals.
func Head(keys store.Keys) (delta.Revision, Totals, error) {
	h, err := loadHead(keys)
	return h.revision, h.totals, err
}

// Targets returns the totals of each target that ever had a value or a group.
func Targets(keys store.Keys) (map[string]Totals, error) {
	targets := map[string]Totals{}
	for e, err := range intx.Under(keys, []byte(summaries)) {
		var s summary
		if err == nil {
			err = decode(e, s.read)
		}
		if err != nil {
			return nil, err
		}
		targets[string(e.Key[len(summaries):])] = s.totals
	}
	return targets, nil
}

// Membership says that a node is in a group.
type Membership struct{ Node, Group string }

// Memberships returns those that [Writer.SetMember] has stored.
func Memberships(keys store.Keys) (map[Membership]bool, error) {
	targets, err := Targets(keys)
	if err != nil {
		return nil, err
	}
	all := map[Membership]bool{}
	for node := range targets {
		err := eachItem(keys, node, memberOf, "", func(key string, it item) bool {
			if it.value != nil {
				all[Membership{node, key[len(memberOf):]}] = true
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
