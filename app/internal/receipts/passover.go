package receipts

import (
	"slices"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

// passedOverRoute stands for the route in a receipt that a hub gave in a node's name.
const passedOverRoute = "_enrolment"

// PassOver gives a message a dead receipt in a node's name. It reports false,
// and gives none, if the message has a receipt from that node already.
func PassOver(keys store.Keys, id, node, reason string) (given bool, err error) {
	parsed, err := parseID(id)
	if err != nil {
		return false, err
	}
	_, answered, err := intx.First(intx.Under(keys, nodePrefix(parsed, node)))
	if answered || err != nil {
		return false, err
	}
	return true, put(keys, parsed, Receipt{Node: node, Route: passedOverRoute, State: inbox.Dead, Error: wire.OneLine(reason)})
}

// nodePrefix starts the keys of one node's receipts for a message.
func nodePrefix(id ids.ID, node string) []byte {
	return append(messagePrefix(id), node+"\x00"...)
}

// withoutOverruled leaves out what a hub said in the name of a node that has
// since answered for itself.
func withoutOverruled(receipts []Receipt) []Receipt {
	answered := map[string]bool{}
	for _, r := range receipts {
		answered[r.Node] = answered[r.Node] || r.Route != passedOverRoute
	}
	return slices.DeleteFunc(receipts, func(r Receipt) bool { return r.Route == passedOverRoute && answered[r.Node] })
}
