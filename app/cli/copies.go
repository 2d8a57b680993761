package cli

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/outbox"
)

// sayCopies says where the copies of a message to a group stand, and names the first dead ones.
func sayCopies(c *call, m api.Standing) error {
	const most = 10
	name := m.ID
	if m.Subject != "" {
		name += " on " + m.Subject
	}
	err := c.say("Message %s has a copy for each member: %s.", name, copiesText(m.Copies))
	dead := slices.DeleteFunc(slices.Clone(m.Copies), func(one outbox.Copy) bool { return one.State != outbox.Dead })
	for _, one := range dead[:min(len(dead), most)] {
		err = errors.Join(err, c.say("The copy %s for %s is dead: %s", one.ID, cmp.Or(one.To, "a member"), one.Error))
	}
	return err
}

// copiesText counts copies by their states.
func copiesText(copies []outbox.Copy) string {
	counts := map[outbox.State]int{}
	for _, one := range copies {
		counts[one.State]++
	}
	var parts []string
	for _, state := range []outbox.State{outbox.Dead, outbox.Dropped, outbox.Pending, outbox.Sent, outbox.Confirmed} {
		if counts[state] > 0 {
			parts = append(parts, number(counts[state])+" "+string(state))
		}
	}
	return strings.Join(parts, ", ")
}

// splitUnanswered tells the nodes that may yet answer from those whose copy was dropped.
// A dropped copy has no name, so that can be told only while all the others have theirs.
func splitUnanswered(m api.Standing) (awaited, unsent []string) {
	nameless := func(one outbox.Copy) bool { return one.To == "" && one.State != outbox.Dropped }
	if len(m.Copies) == 0 || slices.ContainsFunc(m.Copies, nameless) {
		return m.Unanswered, nil
	}
	held := map[string]bool{}
	for _, one := range m.Copies {
		held[one.To] = true
	}
	for _, name := range m.Unanswered {
		if held[name] {
			awaited = append(awaited, name)
		} else {
			unsent = append(unsent, name)
		}
	}
	return awaited, unsent
}

// goneMembers names the members of a group that never answered, and that the hub has stopped
// waiting for. It counts them if their copies have left history, and is empty if there are none.
func goneMembers(m api.Standing) string {
	span, toGroup := ids.ParseSpan(m.ID)
	if !toGroup || m.Unanswered == nil {
		return ""
	}
	accounted := map[string]bool{}
	for _, name := range m.Unanswered {
		accounted[name] = true
	}
	for _, r := range m.Receipts {
		accounted[r.Node] = true
	}
	var gone []string
	for _, one := range m.Copies {
		if one.To != "" && !accounted[one.To] {
			gone = append(gone, one.To)
		}
	}
	switch missing := span.Count - len(accounted); {
	case missing > len(gone):
		return count(missing, "member")
	case len(gone) > 0:
		return firstNames(gone)
	}
	return ""
}
