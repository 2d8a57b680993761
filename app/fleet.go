package app

import (
	"context"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

const (
	// rollCallWait is how long a roll call waits for nodes that seemed online.
	rollCallWait = 3 * time.Second
	// rosterSaveInterval is how often a hub stores the reports that have come.
	rosterSaveInterval = time.Minute
)

// Member is a node as its hub knows it.
type Member struct {
	Name string `json:"name"`
	// Online means that its reports are not overdue, and that it answered the
	// last roll call.
	Online bool `json:"online"`
	// LastContact is by the hub's clock.
	LastContact time.Time `json:"last_contact,omitzero"`
	// Twins means that two live nodes use this name.
	Twins bool `json:"twins,omitempty"`
	Report
}

// Fleet lists, by name, the nodes that have ever reported to this hub. It
// causes no traffic, so a node that lost power seems online for up to twelve
// minutes unless there is a [Node.RollCall].
func (n *Node[Tx]) Fleet() []Member { return n.roster.members() }

// Forget takes a node off the list of [Node.Fleet], until it reports again.
func (n *Node[Tx]) Forget(ctx context.Context, name string) error {
	return n.db.Update(ctx, intx.Keys(n.db, func(keys store.Keys) error { return n.roster.forget(keys, name) }))
}

// RollCall asks every node to report, and waits up to three seconds for those
// that seemed online. One that is silent counts as offline until it reports.
func (n *Node[Tx]) RollCall(ctx context.Context) error {
	if n.cfg.Role != RoleHub {
		return fmt.Errorf("%w call: %s is not a hub", store.ErrInvalid, n.cfg.Name)
	}
	waiting, cancel := context.WithTimeout(ctx, rollCallWait)
	defer cancel()
	began := time.Now()
	if s := n.signaler.Load(); s == nil || n.call(waiting, *s, wire.Everyone) != nil {
		cancel() // with no link, nobody is within reach
	}
	for n.roster.awaited(began) && backoff.Sleep(waiting, 10*time.Millisecond) {
		continue
	}
	if ctx.Err() == nil {
		n.roster.giveUp(began)
	}
	return ctx.Err()
}

func (n *Node[Tx]) call(ctx context.Context, s transport.Signaler, node string) error {
	return s.Signal(ctx, transport.Message{Subject: wire.RollCallSubject(n.cfg.DownPrefix, node)})
}

// gatherReports keeps the roster until ctx ends.
func (n *Node[Tx]) gatherReports(ctx context.Context) {
	n.eachSession(ctx, func(during context.Context, s transport.Signaler) error {
		doubted := make(chan string, 64)
		prefix := wire.ReportSubject(n.cfg.UpPrefix, "")
		err := s.Listen(during, []string{prefix + "*"}, func(m transport.Message) {
			if name := m.Subject[len(prefix):]; n.roster.hear(name, m.Data) {
				select {
				case doubted <- name:
				default:
				}
			}
		})
		if err != nil {
			return err
		}
		n.signaler.Store(&s)
		defer n.signaler.Store(nil)

		saves := time.NewTicker(rosterSaveInterval)
		defer saves.Stop()
		// Nodes may have been linked for longer than this hub has.
		for err = n.call(during, s, wire.Everyone); err == nil; {
			select {
			case name := <-doubted:
				err = n.call(during, s, name)
			case <-saves.C:
				n.saveRoster(during)
			case <-during.Done():
				return nil
			}
		}
		return err
	})
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	n.saveRoster(parting)
}

// saveRoster need not succeed: each node reports again.
func (n *Node[Tx]) saveRoster(ctx context.Context) {
	if !n.roster.hasUnsaved() {
		return
	}
	err := n.db.Update(ctx, intx.Keys(n.db, n.roster.save))
	if err != nil {
		n.cfg.Logger.Debug("the fleet's reports were not stored", "error", err)
	}
}

func (n *Node[Tx]) loadRoster() error {
	return n.db.View(context.Background(), intx.Keys(n.db, n.roster.load))
}
