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

// passOverFunc gives a command a receipt in the node's name, unless it has one.
type passOverFunc func(id, node, reason string) (given bool, err error)

// commander is the node that sends a hub's commands, less its type of transaction.
type commander struct {
	fleet  func() []app.Member
	taken  func(ctx context.Context, name string) []inbox.Position
	view   func(context.Context, func(store.Keys) error) error
	update func(context.Context, func(store.Keys, passOverFunc) error) error
}

// UseNode has a hub tell of the commands that an enrolment passes over. The node
// must live in db, as the registry does. The call comes before Serve and Enroll.
func UseNode[Tx any](ctx context.Context, h *Hub, db store.DB[Tx], node *app.Node[Tx]) {
	h.commander = &commander{
		fleet: node.Fleet, taken: node.Taken,
		view: func(ctx context.Context, fn func(store.Keys) error) error { return db.View(ctx, intx.Keys(db, fn)) },
		update: func(ctx context.Context, fn func(store.Keys, passOverFunc) error) error {
			return db.Update(ctx, func(tx Tx) error {
				passOver := func(id, name, reason string) (bool, error) { return node.PassOver(tx, id, name, reason) }
				return intx.Keys(db, func(keys store.Keys) error { return fn(keys, passOver) })(tx)
			})
		},
	}
	if h.gate == nil {
		return
	}
	stored, err := h.takeAbsences(ctx)
	h.staleAbsences = err != nil
	// Since a backup was made, any node may have been back.
	if status, err := node.Status(ctx); err == nil && status.Restored == "" {
		h.gate.absences.restore(stored)
	}
}

// admit stores an enrolment in one commit with the receipts for what it passes
// over, and ends the connections of the one before.
func (h *Hub) admit(ctx context.Context, link transport.Link, name string, next enrolment) (password string, passed api.PassedOver, err error) {
	update := h.registry.update
	if h.commander != nil {
		unread, err := h.findUnread(ctx, link, name, next)
		if err != nil {
			return "", passed, err
		}
		update = func(ctx context.Context, enrol func(store.Keys) error) error {
			neverRead := h.proofOfAbsence(name, next.Floor.Created)
			return h.commander.update(ctx, func(keys store.Keys, passOver passOverFunc) (err error) {
				if passed, err = unread.settle(name, neverRead, passOver); err != nil {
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
	s := &search{hub: h, link: link, next: next, taken: h.commander.taken(ctx, name)}
	var known bool
	s.old, known = h.registry.node(name)
	if !known {
		var last revokedNode
		err := h.commander.view(ctx, func(keys store.Keys) error {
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
	members := h.commander.fleet()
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
	// The node may have come in where this gate could not see it, as under an earlier release.
	m, _ := h.member(name)
	unseen := m.LastContact.After(named.Since.Add(delay)) && m.LastContact.After(unnamed.Since.Add(delay))
	return func(c command) bool { return !unseen && named.precedes(c) && unnamed.precedes(c) }
}

// settle gives each command that was found a receipt, and counts those that had none.
func (s *search) settle(name string, neverRead func(command) bool, passOver passOverFunc) (api.PassedOver, error) {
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
			given, err := passOver(c.id, name, reason)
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
	if h.commander == nil || !enrolled {
		return
	}
	asking, cancel := context.WithTimeout(ctx, lastWords)
	defer cancel()
	node.Hash = nil
	if err := h.registry.put(ctx, revokedKey(name), revokedNode{node, h.commander.taken(asking, name)}); err != nil {
		h.log.Warn("how far a revoked node had read was not stored", "node", name, "error", err)
	}
}
