package enrol

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// An enrolment passes over the commands that the node has not read. The node's
// reports say which it has read (unread.go finds the others), and the gate knows
// which it cannot have read (absence.go). The rest may have been run.

// The errors of the receipts for commands that are passed over.
const (
	notRun   = "passed over: the node was enrolled anew before it had read this command, so it has not run it"
	maybeRun = "passed over: the node was enrolled anew, and the hub cannot tell whether it had read this command, so it may have run it"
)

// lastWords is how long a revocation waits for the node to say how far it has read.
const lastWords = 250 * time.Millisecond

// revokedNode is what the next enrolment of a revoked name needs of the last one.
type revokedNode struct {
	Enrolment enrolment        `json:"enrolment"`
	Taken     []inbox.Position `json:"taken,omitempty"`
}

func revokedKey(name string) []byte { return append([]byte{layout.Fleet, 'x'}, name...) }

// Reports is what a hub needs of its nodes' reports and receipts. [app.Node] has it.
type Reports interface {
	Fleet() []app.Member
	Taken(ctx context.Context, name string) []inbox.Position
	PassOver(keys store.Keys, id, node, reason string) (bool, error)
}

// UseReports has a hub tell of the commands that an enrolment passes over. Their
// receipts go into the registry's store. The call comes before Serve and Enroll.
func (h *Hub) UseReports(reports Reports) { h.reports = reports }

// admit stores an enrolment in one commit with its groups and the receipts for what it
// passes over, and ends the connections of the one before.
func (h *Hub) admit(ctx context.Context, link transport.Link, name string, groups []string, next enrolment) (password string, passed api.PassedOver, err error) {
	commit := h.regroup.joining(name, groups)
	update := commit
	if h.reports != nil {
		unread, err := h.findUnread(ctx, link, name, next)
		if err != nil {
			return "", passed, err
		}
		update = func(ctx context.Context, enrol func(store.Keys) error) error {
			neverRead := h.proofOfAbsence(name, next.Floor.Created)
			return commit(ctx, func(keys store.Keys) (err error) {
				if passed, err = unread.giveReceipts(keys, name, neverRead); err != nil {
					return err
				}
				if err := keys.Delete(revokedKey(name)); err != nil {
					return err
				}
				return enrol(keys)
			})
		}
	}
	if h.gate != nil {
		// If the node came back now, it could run a command whose receipt says that it has not.
		defer h.gate.absences.bar(name)()
	}
	if password, err = h.registry.enroll(ctx, name, next, update); err != nil {
		return "", api.PassedOver{}, err
	}
	if h.gate != nil {
		h.gate.expel(name)
	}
	if passed != (api.PassedOver{}) {
		h.log.Warn("an enrolment passed over commands that the node is not known to have read", "node", name,
			"to_node", passed.ToNode, "to_all", passed.ToAll, "may_have_run", passed.MayHaveRun, "partial", passed.Partial)
	}
	return password, passed, nil
}

func (h *Hub) findUnread(ctx context.Context, link transport.Link, name string, next enrolment) (*search, error) {
	s := &search{hub: h, link: link, next: next, taken: h.reports.Taken(ctx, name)}
	var known bool
	s.old, known = h.registry.node(name)
	if !known {
		var last revokedNode
		err := h.registry.view(ctx, func(keys store.Keys) error {
			stored, err := intx.Optional(keys, revokedKey(name))
			known = json.Unmarshal(stored, &last) == nil
			return err
		})
		if err != nil {
			return nil, err
		}
		s.old = last.Enrolment
		if len(s.taken) == 0 {
			s.taken = last.Taken
		}
	}
	searching, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	s.add(searching, name)
	// A new node was never among all.
	if _, reported := h.member(name); known || reported {
		s.add(searching, wire.Everyone)
	}
	return s, ctx.Err()
}

func (h *Hub) member(name string) (app.Member, bool) {
	members := h.reports.Fleet()
	i := slices.IndexFunc(members, func(m app.Member) bool { return m.Name == name })
	if i < 0 {
		return app.Member{}, false
	}
	return members[i], true
}

// proofOfAbsence returns a test that holds only for commands which the node cannot have read.
func (h *Hub) proofOfAbsence(name string, stream time.Time) func(command) bool {
	// A report that was on its way when the node left is heard a little later.
	const delay = 5 * time.Second
	var named, unnamed absence
	if h.gate != nil {
		named, unnamed = h.gate.absences.of(name, stream), h.gate.absences.of(anonymous, stream)
	}
	// The node may have come in where this gate could not see it, as with the operator's login.
	m, _ := h.member(name)
	unseen := m.LastContact.After(named.since.Add(delay)) && m.LastContact.After(unnamed.since.Add(delay))
	return func(c command) bool { return !unseen && named.precedes(c) && unnamed.precedes(c) }
}

// giveReceipts gives each command that was found a receipt, and counts those that had none.
func (s *search) giveReceipts(keys store.Keys, name string, neverRead func(command) bool) (api.PassedOver, error) {
	// The stream may have a command more than once, and any copy may have been read.
	mayHaveRun := map[string]bool{}
	for _, c := range s.found {
		mayHaveRun[c.id] = mayHaveRun[c.id] || !neverRead(c)
	}
	passed := api.PassedOver{Partial: s.partial}
	for _, c := range s.found {
		doubtful := !neverRead(c)
		if c.id != "" {
			doubtful = mayHaveRun[c.id]
			reason := notRun
			if doubtful {
				reason = maybeRun
			}
			given, err := s.hub.reports.PassOver(keys, c.id, name, reason)
			if err != nil {
				return passed, err
			} else if !given {
				continue
			}
		}
		if c.toAll {
			passed.ToAll++
		} else {
			passed.ToNode++
		}
		if doubtful {
			passed.MayHaveRun++
		}
	}
	return passed, nil
}

// rememberRevoked keeps what the next enrolment of a name must know. Without it, that
// enrolment passes over the same commands, but tells only of those to the name.
func (h *Hub) rememberRevoked(ctx context.Context, name string) {
	node, enrolled := h.registry.node(name)
	if h.reports == nil || !enrolled {
		return
	}
	asking, cancel := context.WithTimeout(ctx, lastWords)
	defer cancel()
	node.Hash = nil
	if err := h.registry.put(ctx, revokedKey(name), revokedNode{node, h.reports.Taken(asking, name)}); err != nil {
		h.log.Warn("how far a revoked node had read was not stored", "node", name, "error", err)
	}
}
