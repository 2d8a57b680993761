package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// A ref names a dead letter. An inbound one is ROUTE:SEQ. Any other text is left for
// the outbox to read: a message's ID, or the cursor of a page.
type ref struct {
	route string
	seq   uint64
	text  string
}

func parseRef(text string) (ref, error) {
	route, number, in := strings.Cut(text, ":")
	if !in {
		return ref{text: text}, nil
	}
	seq, err := strconv.ParseUint(number, 10, 48)
	if err != nil || route == "" {
		return ref{}, fmt.Errorf("%w dead letter %.100q: give an outbound message's ID, or ROUTE:SEQ", store.ErrInvalid, text)
	}
	return ref{route: route, seq: seq}, nil
}

func inboundRef(route string, seq uint64) string { return route + ":" + strconv.FormatUint(seq, 10) }

func deadOutbound(rec outbox.Record) api.DeadLetter {
	return api.DeadLetter{Ref: rec.ID, Direction: api.Out, Subject: rec.Subject, Error: rec.Error, Outbound: new(outbound(rec))}
}

func deadInbound(e inbox.Record) api.DeadLetter {
	d := api.DeadLetter{Ref: inboundRef(e.Route, e.Seq), Direction: api.In, Subject: e.Subject, Error: string(e.State), Inbound: new(inbound(e))}
	if n := len(e.Errors); n > 0 {
		d.Error = e.Errors[n-1]
	}
	return d
}

// deadFilter reads the parameters that choose among dead letters. Its error also
// covers the parameters that were read before it.
func deadFilter(p *web.Params) (direction api.Direction, route string, err error) {
	direction, route = api.Direction(p.Text("direction")), p.Text("route")
	switch {
	case p.Err() != nil:
		err = p.Err()
	case direction != "" && direction != api.In && direction != api.Out:
		err = fmt.Errorf("%w parameter direction: %.40q is not in or out", store.ErrInvalid, direction)
	case direction == api.Out && route != "":
		err = fmt.Errorf("%w parameter route: outbound dead letters have none", store.ErrInvalid)
	}
	return direction, route, err
}

// routesWithDead returns the route that is named, or else the names of all routes
// that have dead letters, in order.
func (h handler[Tx]) routesWithDead(ctx context.Context, named string) ([]string, error) {
	if named != "" {
		return []string{named}, nil
	}
	s, err := h.node.Inbox().Status(ctx)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.Routes)), func(name string) bool { return s.Routes[name].Dead == 0 }), err
}

// listDead gives the outbox's dead letters, and then each route's by name.
func (h handler[Tx]) listDead(r *web.Request) (any, error) {
	ctx, limit, cursor := r.Context(), r.Params.Limit(), r.Params.Text("after")
	direction, route, err := deadFilter(&r.Params)
	if err != nil {
		return nil, err
	}
	after, err := parseRef(cursor)
	if err != nil {
		return nil, err
	}

	page := api.Page[api.DeadLetter]{Messages: []api.DeadLetter{}}
	if direction != api.In && route == "" && after.route == "" {
		found, err := h.node.Outbox().List(ctx, outbox.Query{State: outbox.Dead, Limit: limit, After: after.text})
		if err != nil {
			return nil, err
		}
		for _, rec := range found.Records {
			page.Messages = append(page.Messages, deadOutbound(rec))
		}
		page.Next = found.Next
	}
	if direction != api.Out && page.Next == "" {
		err = h.addInbound(ctx, &page, route, after, limit)
	}
	return page, err
}

// addInbound fills a page up with the dead letters of one route, or of all.
func (h handler[Tx]) addInbound(ctx context.Context, page *api.Page[api.DeadLetter], only string, after ref, limit int) error {
	routes, err := h.routesWithDead(ctx, only)
	if err != nil {
		return err
	}
	for _, route := range routes {
		if only == "" && route < after.route {
			continue
		}
		opts := inbox.ListOptions{Dead: true, Limit: limit - len(page.Messages)}
		if route == after.route {
			opts.After = after.seq
		}
		if opts.Limit == 0 {
			page.Next = inboundRef(route, opts.After)
			return nil
		}
		entries, more, err := h.entries(ctx, route, opts)
		if err != nil {
			return err
		}
		for _, e := range entries {
			page.Messages = append(page.Messages, deadInbound(e))
		}
		if more {
			page.Next = page.Messages[len(page.Messages)-1].Ref
			return nil
		}
	}
	return nil
}

func (h handler[Tx]) showDead(r *web.Request) (any, error) {
	which, err := parseRef(r.PathValue("ref"))
	if err != nil {
		return nil, err
	}
	alive := func(state string) error {
		return fmt.Errorf("%w: message %s is %s, and not a dead letter", store.ErrConflict, r.PathValue("ref"), state)
	}
	if which.route == "" {
		rec, err := h.node.Outbox().Lookup(r.Context(), which.text)
		if err == nil && rec.State != outbox.Dead {
			err = alive(string(rec.State))
		}
		d := deadOutbound(rec)
		d.Outbound.Payload = api.PayloadOf(rec.Data)
		return d, err
	}
	e, err := h.node.Inbox().Lookup(r.Context(), which.route, which.seq)
	if err == nil && e.State != inbox.Dead && e.State != inbox.Expired {
		err = alive(string(e.State))
	}
	d := deadInbound(e)
	d.Inbound.Payload = api.PayloadOf(e.Data)
	return d, err
}

func (h handler[Tx]) retryDead(r *web.Request) (any, error) {
	answer := api.Retried{OK: true}
	out := func(ctx context.Context, id string) (err error) {
		answer.ID, err = h.retryOutbound(ctx, id)
		return err
	}
	err := onDead(r, out, h.node.Inbox().RetryDead)
	return answer, err
}

func (h handler[Tx]) dropDead(r *web.Request) (any, error) {
	return web.OK(onDead(r, h.node.Outbox().DropDead, h.node.Inbox().DropDead))
}

func onDead(r *web.Request, out func(context.Context, string) error, in func(context.Context, string, uint64) error) error {
	switch which, err := parseRef(r.PathValue("ref")); {
	case err != nil:
		return err
	case which.route == "":
		return out(r.Context(), which.text)
	default:
		return in(r.Context(), which.route, which.seq)
	}
}

func (h handler[Tx]) retryAllDead(r *web.Request) (any, error) {
	return h.onAllDead(r, h.retryAllOutbound, h.node.Inbox().RetryAllDead)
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

// onAllDead acts on the dead letters that the parameters select: with out on the
// outbox's, and with in on each route's. Only inbound ones can have expired, since
// the outbox drops a message that expires.
func (h handler[Tx]) onAllDead(
	r *web.Request,
	out func(context.Context) (count, refused int, err error),
	in func(context.Context, string, inbox.DeadOptions) (count, refused int, err error),
) (total api.Bulk, err error) {
	opts := inbox.DeadOptions{Expired: r.Params.Bool("expired")}
	direction, only, err := deadFilter(&r.Params)
	if err != nil {
		return total, err
	}
	if only == "" && r.Params.Has("route") { // as from an unset variable
		return total, fmt.Errorf("%w parameter route: it is empty; name one, or leave it out for all", store.ErrInvalid)
	}
	var routes []string
	if direction != api.Out {
		routes, err = h.routesWithDead(r.Context(), only)
	}
	if err == nil && direction != api.In && only == "" && !opts.Expired {
		total.Count, total.Refused, err = out(r.Context())
	}
	if err != nil {
		return total, err
	}
	for _, route := range routes {
		count, refused, err := in(r.Context(), route, opts)
		if err != nil {
			return total, err
		}
		total.Count, total.Refused = total.Count+count, total.Refused+refused
	}
	return total, nil
}
