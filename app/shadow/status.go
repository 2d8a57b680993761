package shadow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/edgepost/edgepost/app/shadow/internal/exchange"
	"github.com/edgepost/edgepost/app/shadow/internal/original"
	"github.com/edgepost/edgepost/app/shadow/internal/replica"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/store"
)

const hubIsSilent = "the hub does not answer: it is off, or has no shadows"

// Status is that of a node's shadow, or of all that a hub holds.
type Status struct {
	Desired  Half `json:"desired"`
	Reported Half `json:"reported"`
}

// Half is the status of the desired or of the reported values.
type Half struct {
	Keys  int   `json:"keys"`
	Bytes int64 `json:"bytes"`
	// Quota bounds Bytes. For the reported values on a hub, it bounds each node's part.
	Quota int64 `json:"quota"`
	// Waiting is true on a node while a set of desired values has come in part, or while the
	// hub is not known to have the latest reported ones. For a hub, see [Shadow.Drift].
	Waiting bool `json:"waiting,omitempty"`
	// Stalled says why values do not get to the other end, unless that is an outage.
	Stalled string `json:"stalled,omitempty"`
}

// Status reads no values, and causes no traffic.
func (s *Shadow[Tx]) Status(ctx context.Context) (Status, error) {
	own, theirs := Half{Quota: s.writer().Quota}, Half{Quota: s.replicaQuota()}
	peers := s.progress.all()
	hub := peers[""].state
	err := s.view(ctx, func(keys store.Keys) error {
		head, totals, err := original.Head(keys)
		if err != nil {
			return err
		}
		own.Keys, own.Bytes = totals.Keys, totals.Bytes
		var state replica.State
		if s.isHub {
			state, err = replica.Totals(keys)
		} else {
			state, err = replica.Of(keys, "").State()
			own.Waiting, theirs.Waiting = hub.Position.Revision != head || hub.Position.Cursor != "", state.Position.Cursor != ""
		}
		theirs.Keys, theirs.Bytes = state.Keys, state.Bytes
		return err
	})
	if err != nil {
		return Status{}, s.damage.note("", fmt.Errorf("read the shadow's status: %w", err))
	}
	sending, receiving := map[string]string{}, map[string]string{}
	for node, p := range peers {
		sending[node], receiving[node] = p.state.Sending, p.state.Receiving
	}
	if own.Keys > 0 { // A hub that desires nothing needs no permission.
		maps.Copy(sending, s.peers.denials())
	}
	own.Stalled = cmp.Or(s.damage.stalledBy(), firstCause(sending))
	theirs.Stalled = cmp.Or(s.damage.stalledBy(), firstCause(receiving))
	if s.isHub {
		return Status{Desired: own, Reported: theirs}, nil
	}
	if own.Waiting && hub.Silent && s.node.Link().State().Up {
		own.Stalled = cmp.Or(own.Stalled, hubIsSilent)
	}
	return Status{Desired: theirs, Reported: own}, nil
}

// firstCause gives the cause of the first node by name that has one, and counts the others.
func firstCause(causes map[string]string) string {
	stalled := slices.DeleteFunc(slices.Collect(maps.Keys(causes)), func(node string) bool { return causes[node] == "" })
	if len(stalled) == 0 {
		return ""
	}
	node := slices.Min(stalled)
	switch text := causes[node]; {
	case node == "":
		return text
	case len(stalled) == 1:
		return fmt.Sprintf("node %s: %s", node, text)
	default:
		return fmt.Sprintf("node %s and %d more: %s", node, len(stalled)-1, text)
	}
}

// observe keeps a peer's new state, and logs the start and the end of a stall.
func (s *Shadow[Tx]) observe(node string, now exchange.State) {
	before := s.progress.set(node, now)
	if !s.isHub && now.Silent != before.Silent {
		wake.Up(s.commits.done)
	}
	sent, received := "reported", "desired"
	if s.isHub {
		sent, received = received, sent
	}
	tell := func(half, before, now string) {
		switch name := cmp.Or(node, s.node.Name()); {
		case before == "" && now != "":
			s.log.Warn(half+" values are stalled", "node", name, "cause", now)
		case before != "" && now == "":
			s.log.Info(half+" values go on", "node", name)
		}
	}
	tell(sent, before.Sending, now.Sending)
	tell(received, before.Receiving, now.Receiving)
}

// tellSilence logs once that a node's reports wait for a hub that does not answer. It takes and
// returns whether that was told. A node with no reports has nothing to tell.
func (s *Shadow[Tx]) tellSilence(ctx context.Context, told bool) bool {
	if s.isHub || !s.progress.all()[""].state.Silent {
		if told {
			s.log.Info("reported values go on", "node", s.node.Name())
		}
		return false
	}
	if told {
		return true
	}
	status, _ := s.Status(ctx) // A store that cannot be read is logged elsewhere.
	if status.Reported.Stalled != hubIsSilent {
		return false
	}
	s.log.Warn("reported values are stalled", "node", s.node.Name(), "cause", hubIsSilent)
	return true
}
