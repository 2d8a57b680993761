package admin

import (
	"context"
	"fmt"
	"strconv"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
)

// inbound describes a message, less its payload.
func inbound(e inbox.Record) api.Stored {
	e.Data = nil
	m := api.InboundOf(e.Message)
	m.Payload = api.Payload{}
	return api.Stored{Route: e.Route, Inbound: m, State: e.State, Waits: e.Waits, Attempts: e.Attempts, Errors: e.Errors, Size: e.Size}
}

func (h handler[Tx]) listInbox(r *web.Request) (any, error) {
	opts := inbox.ListOptions{After: r.Params.Uint("after"), Limit: r.Params.Limit()}
	if err := r.Params.Err(); err != nil {
		return nil, err
	}
	entries, more, err := h.entries(r.Context(), r.PathValue("route"), opts)
	page := api.Page[api.Stored]{Messages: []api.Stored{}}
	for _, e := range entries {
		page.Messages = append(page.Messages, inbound(e))
	}
	if more {
		page.Next = strconv.FormatUint(entries[len(entries)-1].Seq, 10)
	}
	return page, err
}

// entries returns a page of a route's messages, and whether any follow it.
func (h handler[Tx]) entries(ctx context.Context, route string, opts inbox.ListOptions) (page []inbox.Record, more bool, err error) {
	if page, err = h.node.Inbox().List(ctx, route, opts); err != nil || len(page) == 0 {
		return nil, false, err
	}
	opts.After, opts.Limit = page[len(page)-1].Seq, 1
	next, err := h.node.Inbox().List(ctx, route, opts)
	return page, len(next) > 0, err
}

func (h handler[Tx]) rewind(r *web.Request, opts inbox.RewindOptions) (any, error) {
	rewound, err := h.node.Inbox().Reread(r.Context(), r.PathValue("route"), opts)
	return api.Rewound{OK: true, Rewound: rewound}, err
}

func (h handler[Tx]) stepOver(r *web.Request, body api.StepOver) (any, error) {
	if body.Key == "" {
		return nil, fmt.Errorf("%w request: give the key that waits, as the status names it", store.ErrInvalid)
	}
	return web.OK(h.node.Inbox().StepOver(r.Context(), r.PathValue("route"), body.Sender, body.Key))
}
