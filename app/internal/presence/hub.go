package presence

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/internal/signals"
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

// Hub gathers the reports of a fleet.
type Hub[Tx any] struct {
	// OnNewcomer, if it is set before Run, is called when a node has reported for the first time.
	OnNewcomer func(ctx context.Context, name string)

	db       store.DB[Tx]
	link     transport.Link
	fleet    wire.Fleet
	log      *slog.Logger
	roster   roster
	signaler atomic.Pointer[transport.Signaler] // the session, while the hub listens on it
}

// NewHub returns a hub that knows no node yet. The link may be nil.
func NewHub[Tx any](db store.DB[Tx], link transport.Link, fleet wire.Fleet, log *slog.Logger) *Hub[Tx] {
	return &Hub[Tx]{db: db, link: link, fleet: fleet, log: log, roster: roster{log: log}}
}

// Load reads the reports that were stored. It comes before Run.
func (h *Hub[Tx]) Load() error {
	if err := h.db.View(context.Background(), intx.Keys(h.db, h.roster.load)); err != nil {
		return fmt.Errorf("read the fleet: %w", err)
	}
	return nil
}

// Members lists the nodes that have reported, by name.
func (h *Hub[Tx]) Members() []Member { return h.roster.members() }

// Knows reports whether a node is among the members.
func (h *Hub[Tx]) Knows(name string) bool { return h.roster.has(name) }

// Forget takes a node off the list, until it reports again.
func (h *Hub[Tx]) Forget(ctx context.Context, name string) error {
	return h.db.Update(ctx, intx.Keys(h.db, func(keys store.Keys) error { return h.roster.forget(keys, name) }))
}

// RollCall asks every node to report, and counts as offline those that do not.
func (h *Hub[Tx]) RollCall(ctx context.Context) error {
	waiting, cancel := context.WithTimeout(ctx, rollCallWait)
	defer cancel()
	began := time.Now()
	if s := h.signaler.Load(); s == nil || h.call(waiting, *s, wire.Everyone) != nil {
		cancel() // With no link, no node can answer.
	}
	for h.roster.awaited(began) && backoff.Sleep(waiting, 10*time.Millisecond) {
		continue
	}
	if ctx.Err() == nil {
		h.roster.giveUp(began)
	}
	return ctx.Err()
}

func (h *Hub[Tx]) call(ctx context.Context, s transport.Signaler, node string) error {
	return s.Signal(ctx, transport.Message{Subject: h.fleet.RollCall(node)})
}

// Run gathers reports until ctx or the link ends, and returns nil.
func (h *Hub[Tx]) Run(ctx context.Context) error {
	if h.link == nil {
		return nil
	}
	signals.EachSession(ctx, h.link, func(during context.Context, s transport.Signaler) error {
		suspectedTwins := make(chan string, 64)
		prefix := h.fleet.Report("")
		err := s.Listen(during, []string{prefix + "*"}, func(m transport.Message) {
			name := m.Subject[len(prefix):]
			known := h.roster.has(name)
			suspected := h.roster.hear(name, m.Data)
			if !known && h.roster.has(name) && h.OnNewcomer != nil {
				h.OnNewcomer(during, name)
			}
			if suspected {
				select {
				case suspectedTwins <- name:
				default:
				}
			}
		})
		if err != nil {
			return err
		}
		h.signaler.Store(&s)
		defer h.signaler.Store(nil)

		saves := time.NewTicker(rosterSaveInterval)
		defer saves.Stop()
		// Nodes that connected before this hub did have reported already, so call them.
		for err = h.call(during, s, wire.Everyone); err == nil; {
			select {
			case name := <-suspectedTwins:
				err = h.call(during, s, name)
			case <-saves.C:
				h.save(during)
			case <-during.Done():
				return nil
			}
		}
		return err
	})
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	h.save(stopping)
	return nil
}

// save may fail without harm, since each node reports again.
func (h *Hub[Tx]) save(ctx context.Context) {
	if !h.roster.hasUnsaved() {
		return
	}
	err := h.db.Update(ctx, intx.Keys(h.db, h.roster.save))
	if err != nil {
		h.log.Debug("the fleet's reports were not stored", "error", err)
	}
}
