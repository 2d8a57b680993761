package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
)

// selection is the dead letters that a request for many of them is about.
type selection struct {
	outbound bool
	routes   []string
	opts     inbox.DeadOptions
}

// selectDead reads the parameters. Only inbound letters can have expired, since
// the outbox drops a message that does.
func (h handler[Tx]) selectDead(r *web.Request) (selection, error) {
	s := selection{opts: inbox.DeadOptions{Expired: r.Params.Bool("expired")}}
	direction, route, err := deadFilter(&r.Params)
	if err != nil {
		return s, err
	}
	if route == "" && r.Params.Has("route") { // as from an unset variable
		return s, fmt.Errorf("%w parameter route: it is empty; name one, or leave it out for all", store.ErrInvalid)
	}
	s.outbound = direction != api.In && route == "" && !s.opts.Expired
	if direction != api.Out {
		s.routes, err = h.routesWithDead(r.Context(), route)
	}
	return s, err
}

// routesWithDead returns the route that is named, or else by name all that have
// dead letters.
func (h handler[Tx]) routesWithDead(ctx context.Context, named string) ([]string, error) {
	if named != "" {
		return []string{named}, nil
	}
	s, err := h.node.Inbox().Status(ctx)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.Routes)), func(name string) bool { return s.Routes[name].Dead == 0 }), err
}

func (h handler[Tx]) retryAllDead(r *web.Request) (any, error) {
	return h.onAllDead(r, h.node.Outbox().RetryAllDead, h.node.Inbox().RetryAllDead)
}

func (h handler[Tx]) dropAllDead(r *web.Request) (any, error) {
	out := func(ctx context.Context) (int, int, error) {
		dropped, err := h.node.Outbox().DropAllDead(ctx)
		return dropped, 0, err
	}
	in := func(ctx context.Context, route string, opts inbox.DeadOptions) (int, int, error) {
		dropped, err := h.node.Inbox().DropAllDead(ctx, route, opts)
		return dropped, 0, err
	}
	return h.onAllDead(r, out, in)
}

func (h handler[Tx]) onAllDead(
	r *web.Request,
	out func(context.Context) (count, refused int, err error),
	in func(context.Context, string, inbox.DeadOptions) (count, refused int, err error),
) (total api.Bulk, err error) {
	s, err := h.selectDead(r)
	if err == nil && s.outbound {
		total.Count, total.Refused, err = out(r.Context())
	}
	if err != nil {
		return total, err
	}
	for _, route := range s.routes {
		count, refused, err := in(r.Context(), route, s.opts)
		if err != nil {
			return total, err
		}
		total.Count, total.Refused = total.Count+count, total.Refused+refused
	}
	return total, nil
}
