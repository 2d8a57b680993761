package inbox

import (
	"context"

	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
)

// Position says how far a route has taken the messages on a filter into the store.
type Position struct {
	Route, Filter string
	// Sender is set if the route holds that sender back. Filter then selects only
	// its messages, and for those this position counts in place of the route's own.
	Sender string
	// Stored is on disk. Its Stream is empty if the route has yet to find its
	// start, as after a rewind, and so may need all that the stream has.
	Stored transport.Position
	// Absent is true if only the store knows the route: it was removed, or is yet
	// to be added. Its filter is not stored, so Filter is the widest it can have.
	Absent bool
}

// Positions lists where the routes that read the link are. A stream need not
// keep for them what lies before that.
func (in *Inbox[Tx]) Positions(ctx context.Context) (all []Position, err error) {
	for _, r := range in.routes.all() {
		err := in.db.view(ctx, r, func(t *txn) error {
			all = append(all, positions(t)...)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func positions(t *txn) (all []Position) {
	cfg, subscriptions, absent := t.route.cfg, t.route.subscriptions, t.route.mode == unregistered
	if absent {
		cfg.Subject = ">"
		for i, prefix := range t.route.env.cfg.Prefixes {
			subscriptions = append(subscriptions, newSubscription(i, prefix))
		}
	}
	for _, sub := range subscriptions {
		c, found := loadCheckpoint(&t.keys, sub.prefix)
		if absent && !found {
			continue
		}
		p := Position{Route: cfg.Name, Filter: subject.Join(sub.prefix, cfg.Subject), Absent: absent}
		if !c.rewound {
			p.Stored = c.pos
		}
		all = append(all, p)
		for _, h := range openHolds(t, sub).list("", -1) {
			p.Sender, p.Filter, p.Stored = h.sender, subject.Join(sub.prefix, senderFilter(cfg.Subject, h.sender)), h.pos
			all = append(all, p)
		}
	}
	return all
}
