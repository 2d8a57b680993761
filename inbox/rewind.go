package inbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/store"
)

// RewindOptions say where a route reads from again: Seq, Since, or by default
// the start of the stream.
type RewindOptions struct {
	// Seq is a sequence of the stream, and Since is on the broker's clock.
	Seq   uint64    `json:"seq,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Force allows a point that the route no longer remembers. Messages from
	// there are applied a second time.
	Force bool `json:"force,omitempty"`
	// Forget wipes the route's IDs, versions and business keys, so that all
	// that it reads is applied again. The route must hold no messages.
	Forget bool `json:"forget,omitempty"`
}

// Rewound says what comes of a rewind.
type Rewound struct {
	// FloorSeq is not zero if the point lies at or before [Config.Floor]. The
	// route then reads only what follows this sequence, whose message was stored
	// at FloorTime if that is known.
	FloorSeq  uint64    `json:"floor_seq,omitempty"`
	FloorTime time.Time `json:"floor_time,omitzero"`
	// Reapplies is false if the route remembers all that it has read from that
	// point on, and so will skip it.
	Reapplies bool `json:"reapplies,omitempty"`
	// Waits says why the route cannot start reading yet.
	Waits string `json:"waits,omitempty"`
}

// Rewind is [Inbox.Reread] for a caller who need not know what comes of it.
func (in *Inbox[Tx]) Rewind(ctx context.Context, route string, opts RewindOptions) error {
	_, err := in.Reread(ctx, route, opts)
	return err
}

// Reread makes a route read its stream again, as far as the stream still holds
// it and [Config.Floor] allows. What it remembers is skipped as a duplicate. It
// never moves a route forward, and needs no link.
func (in *Inbox[Tx]) Reread(ctx context.Context, route string, opts RewindOptions) (Rewound, error) {
	r, err := in.routes.named(route)
	if err != nil {
		return Rewound{}, err
	}
	var result Rewound
	var written bool
	err = in.db.update(ctx, r, func(t *txn) error {
		err := rewind(t, opts, &result)
		written = err == nil
		return err
	})
	// A commit that failed may have happened, and must not take effect at some
	// reconnect weeks from now.
	for _, sub := range r.subscriptions {
		if interrupt := sub.interrupt.Load(); written && interrupt != nil {
			(*interrupt)(errRewound)
		}
	}
	if err != nil {
		return Rewound{}, fmt.Errorf("rewind route %s: %w", route, err)
	}
	for forgetting := opts.Forget; forgetting && err == nil; {
		err = in.db.change(ctx, r, func(t *txn) {
			t.memory.wipeSome()
			forgetting = t.counts.memory.forgetting
		})
	}
	if err != nil {
		return result, fmt.Errorf("route %s is rewound, and will finish forgetting before it reads: %w", route, err)
	}
	result.Waits = cmp.Or(in.notWorking(r), absentLink(r, in.link))
	return result, nil
}

// rewind moves the route's checkpoints back and says in result what will come of
// that, or it refuses.
func rewind(t *txn, opts RewindOptions, result *Rewound) error {
	stored, horizon := t.counts.log.stored(), t.counts.memory.horizon
	switch {
	case opts.Seq > 0 && !opts.Since.IsZero():
		return fmt.Errorf("%w: give a sequence or a time, and not both", store.ErrInvalid)
	case t.route.cfg.Local:
		return fmt.Errorf("%w: it is local, and has no stream", store.ErrInvalid)
	case opts.Forget && stored > 0:
		return fmt.Errorf("%w: it holds %d messages, which would be applied twice; let them finish and drop its dead letters first", store.ErrConflict, stored)
	case opts.Forget && t.counts.holds > 0:
		return fmt.Errorf("%w: it has yet to fetch the messages of senders that it held back; let them finish first", store.ErrConflict)
	case !opts.Forget && !opts.Force && !opts.after(horizon):
		return fmt.Errorf("%w: it remembers only what came after sequence %d, stored at %s, and would apply earlier messages again; choose a later point, or force it",
			store.ErrConflict, horizon.seq, instant(horizon.time).Format(time.RFC3339Nano))
	}
	result.Reapplies = opts.Forget || !opts.after(horizon)
	floor := *t.route.env.floor.Load()
	reachesFloor := floor.Seq > 0 && opts.reaches(floor.Seq, cmp.Or(floor.Time, floor.Created))
	if !opts.Since.After(time.Unix(0, 0)) {
		opts.Since = time.Time{}
	}
	var moved bool
	for _, prefix := range t.route.env.cfg.Prefixes {
		c, found := loadCheckpoint(&t.keys, prefix)
		// The floor does not hold in a stream that was re-created.
		if reachesFloor && (c.pos.Stream == "" || inFloorsStream(floor, c.pos)) {
			result.FloorSeq, result.FloorTime = floor.Seq, floor.Time
		}
		// To start beyond what was read would skip the messages in between.
		ahead := opts.Seq > c.pos.Seq+1 || opts.Since.After(c.latest)
		if ahead && (found || !t.route.cfg.StartNew) {
			continue
		}
		moved = true
		if c.rewound && !opts.reaches(c.fromSeq, c.fromTime) {
			if pending := (RewindOptions{Seq: c.fromSeq, Since: c.fromTime}); pending.reaches(opts.Seq, opts.Since) {
				continue
			}
			return fmt.Errorf("%w: an earlier rewind is still to be read, and a time cannot be compared with a sequence", store.ErrConflict)
		}
		c.rewound, c.fromSeq, c.fromTime = true, opts.Seq, opts.Since
		c.save(&t.keys, prefix)
	}
	if !moved {
		return fmt.Errorf("%w: it has read nothing from that point on", store.ErrInvalid)
	}
	t.counts.rewinds++
	t.counts.memory.forgetting = t.counts.memory.forgetting || opts.Forget
	return nil
}

// reaches reports whether o is known to start no later than at seq or at.
func (o RewindOptions) reaches(seq uint64, at time.Time) bool {
	if o.Since.IsZero() {
		return o.Seq <= max(seq, 1)
	}
	return !o.Since.After(at)
}

// after reports whether o is known to start after all that a route has forgotten.
func (o RewindOptions) after(horizon streamPos) bool {
	return horizon == streamPos{} || o.Seq > horizon.seq || o.Since.After(instant(horizon.time))
}
