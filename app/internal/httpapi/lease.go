package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
)

func (h *handler[Tx]) claim(r *web.Request) (any, error) {
	p := &r.Params
	opts := inbox.ClaimOptions{Max: p.Count("max", 1), Wait: p.Duration("wait"), Lease: p.Duration("lease")}
	if err := p.Err(); err != nil {
		return nil, err
	}
	route := r.PathValue("route")
	if d, ok := h.opts.Destinations[route]; ok {
		return nil, fmt.Errorf("%w: route %s delivers to %s, so its messages cannot be claimed: add a route without to", store.ErrConflict, route, d.To)
	}
	messages, err := h.claimAsWaiter(r.Context(), route, opts)
	// When the server stops, a claim that was waiting gets an empty answer and no error.
	if err != nil && !errors.Is(err, context.Canceled) {
		return nil, err
	}
	answer := api.Claimed{Messages: make([]api.Leased, len(messages))}
	for i, m := range messages {
		answer.Messages[i] = api.Leased{Lease: m.Lease, Inbound: api.InboundOf(m), Attempt: m.Attempt, IdempotencyKey: m.IdempotencyKey}
	}
	return answer, nil
}

// claimAsWaiter counts a claim that waits among the waiters. Past their limit it still
// gets the messages that are ready, so that waiters on one route cannot starve another.
func (h *handler[Tx]) claimAsWaiter(ctx context.Context, route string, opts inbox.ClaimOptions) ([]inbox.Message, error) {
	if opts.Wait == 0 {
		return h.node.Inbox().Claim(ctx, route, opts)
	}
	if done, ok := h.admission.wait(); ok {
		defer done()
		return h.node.Inbox().Claim(ctx, route, opts)
	}
	opts.Wait = 0
	messages, err := h.node.Inbox().Claim(ctx, route, opts)
	if err == nil && len(messages) == 0 {
		err = h.admission.refuseWaiter()
	}
	return messages, err
}

// checkLease refuses a lease of another route than the path names. A lease
// starts with its route's name.
func checkLease(r *web.Request, lease string) error {
	if route := r.PathValue("route"); !strings.HasPrefix(lease, route+".") {
		return fmt.Errorf("%w lease %.100q: give one that a claim on route %.100q returned", store.ErrInvalid, lease, route)
	}
	return nil
}

func (h *handler[Tx]) done(r *web.Request, body api.Done) (any, error) {
	if err := checkLease(r, body.Lease); err != nil {
		return nil, err
	}
	err := h.db.Batch(r.Context(), func(tx Tx) error { return h.node.Inbox().Done(r.Context(), tx, body.Lease) })
	return web.OK(h.excuse(err, body.Lease))
}

// excuse keeps a full outbox or disk from using up attempts, and returns err.
func (h *handler[Tx]) excuse(err error, leases ...string) error {
	if errors.Is(err, store.ErrFull) {
		for _, lease := range leases {
			h.node.Inbox().Excuse(lease, err)
		}
	}
	return err
}

func (h *handler[Tx]) fail(r *web.Request, body api.Fail) (any, error) {
	if err := checkLease(r, body.Lease); err != nil {
		return nil, err
	}
	cause := errors.New(cmp.Or(body.Error, "the handler gave no reason"))
	switch {
	case body.Permanent && body.RetryAfter > 0:
		return nil, fmt.Errorf("%w request: a permanent failure has no retry_after", store.ErrInvalid)
	case body.Permanent:
		cause = inbox.Permanent(cause)
	case body.RetryAfter > 0:
		cause = inbox.RetryAfter(time.Duration(body.RetryAfter), cause)
	}
	return web.OK(h.node.Inbox().Fail(r.Context(), body.Lease, cause))
}
