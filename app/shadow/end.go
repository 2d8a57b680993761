package shadow

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/edgepost/edgepost/app/shadow/internal/delta"
	"github.com/edgepost/edgepost/app/shadow/internal/exchange"
	"github.com/edgepost/edgepost/app/shadow/internal/replica"
	"github.com/edgepost/edgepost/internal/intx"
	"github.com/edgepost/edgepost/store"
)

// end gives a peer its transactions. It implements [exchange.End].
type end[Tx any] struct {
	shadow  *Shadow[Tx]
	node    string // empty on a node
	checked bool   // the replica was found intact, or was reset
}

// check comes before the replica's first use. That may be a batch, from a node that kept its
// session while the hub was salvaged.
func (e *end[Tx]) check(ctx context.Context) error {
	if e.checked {
		return nil
	}
	if err := e.shadow.awaitForget(ctx); err != nil {
		return err
	}
	_, err := e.shadow.mendReplica(ctx, e.node)
	e.checked = err == nil
	return err
}

func (e *end[Tx]) Position(ctx context.Context) (position delta.Position, err error) {
	s := e.shadow
	if err := e.check(ctx); err != nil {
		return position, err
	}
	err = s.view(ctx, func(keys store.Keys) error {
		state, err := replica.Of(keys, e.node).State()
		position = state.Position
		return err
	})
	return position, s.damage.note(e.node, err)
}

func (e *end[Tx]) Apply(ctx context.Context, b delta.Batch) (position delta.Position, err error) {
	s := e.shadow
	if err := e.check(ctx); err != nil {
		return position, err
	}
	var changed bool
	err = s.db.Batch(ctx, func(tx Tx) error {
		var entries []delta.Entry
		err := s.within(tx, e.node, func(keys store.Keys) (err error) {
			r := replica.Of(keys, e.node)
			if entries, err = r.Apply(b, s.replicaQuota()); err != nil {
				return err
			}
			state, err := r.State()
			position = state.Position
			return err
		})
		if err != nil || len(entries) == 0 {
			return err
		}
		changed = true
		return s.handlers.call(intx.Mark(ctx), tx, e.node, entries)
	})
	if changed { // A commit that failed may yet have happened.
		s.progress.touch(e.node)
		s.commits.announce()
	}
	if err != nil { // Both ends show this cause, so it says whose store or handler is meant.
		err = fmt.Errorf("the %s cannot store them: %w", s.node.Role(), err)
	}
	return position, err
}

func (e *end[Tx]) Next(ctx context.Context, from delta.Position, quota int64, size *exchange.Sizer) (b *delta.Batch, err error) {
	s := e.shadow
	select {
	case s.packing <- struct{}{}:
		defer func() { <-s.packing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	err = s.view(ctx, func(keys store.Keys) error {
		h, err := halvesOf(keys, e.node)
		if err != nil {
			return err
		}
		b, err = size.Fill(func(room int) (*delta.Batch, []delta.Entry, error) { return h.original.Next(from, room) })
		if b == nil {
			return err
		}
		need, err := h.original.Exceeds(quota)
		if need > 0 {
			return e.tooLarge(need, quota)
		}
		return err
	})
	if err != nil {
		return nil, s.damage.note(e.node, err)
	}
	return b, nil
}

func (e *end[Tx]) tooLarge(need, quota int64) exchange.TooLarge {
	half, receiver, setting := "reported", "hub", reportQuotaSetting
	if e.shadow.isHub {
		half, receiver, setting = "desired", "node", quotaSetting
	}
	return exchange.TooLarge(fmt.Sprintf("the %s values take %d bytes, and the %s has room for %d: remove some, or raise the %[3]s's %[5]s",
		half, need, receiver, quota, setting))
}

// handlers are the functions of [Shadow.OnChange].
type handlers[Tx any] struct {
	mu  sync.Mutex
	all []func(context.Context, Tx, []Change) error
}

func (h *handlers[Tx]) add(fn func(context.Context, Tx, []Change) error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.all = append(h.all, fn)
}

func (h *handlers[Tx]) call(ctx context.Context, tx Tx, node string, entries []delta.Entry) (err error) {
	h.mu.Lock()
	all := slices.Clip(h.all)
	h.mu.Unlock()
	if len(all) == 0 {
		return nil
	}
	// A value that makes a handler panic would otherwise stop the node after each start.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a handler of changes panicked: %v", cause)
		}
	}()
	changes := make([]Change, len(entries))
	for i, e := range entries {
		changes[i] = Change{node, e.Key, e.Value}
	}
	for _, fn := range all {
		if err := fn(ctx, tx, changes); err != nil {
			return fmt.Errorf("a handler of changes failed: %w", err)
		}
	}
	return nil
}
