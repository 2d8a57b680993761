package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
)

// Page picks a part of a list.
type Page struct {
	// Limit is 100 by default, and at most [api.MaxPage].
	Limit int
	// After is the Next of the page before.
	After string
}

// Status describes the node.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return get[api.Status](ctx, c, "/v1/status")
}

// Message says where an outbound message stands.
func (c *Client) Message(ctx context.Context, id string) (api.Standing, error) {
	return get[api.Standing](ctx, c, "/v1/messages/"+segment(id))
}

// ListOutbox returns a page of outbound messages.
func (c *Client) ListOutbox(ctx context.Context, q outbox.Query) (api.Page[api.Record], error) {
	params := query{}.text("state", string(q.State)).text("lane", q.Lane).text("first", q.First).text("last", q.Last).
		time("since", q.Since).time("until", q.Until).page(Page{q.Limit, q.After})
	return get[api.Page[api.Record]](ctx, c, "/v1/outbox"+params.String())
}

// Park makes a pending message a dead letter.
func (c *Client) Park(ctx context.Context, id string) error {
	return c.postOK(ctx, "/v1/messages/"+segment(id)+"/park", nil)
}

// Replay sends a range of history again, and returns how many it queued.
func (c *Client) Replay(ctx context.Context, r api.Replay) (int, error) {
	answer, err := post[api.Replayed](ctx, c, "/v1/outbox/replay", "", r)
	return answer.Queued, err
}

// Pause stops sending until Resume.
func (c *Client) Pause(ctx context.Context) error { return c.postOK(ctx, "/v1/outbox/pause", nil) }

// Resume undoes Pause.
func (c *Client) Resume(ctx context.Context) error { return c.postOK(ctx, "/v1/outbox/resume", nil) }

// ListInbox returns a page of the messages that a route holds.
func (c *Client) ListInbox(ctx context.Context, route string, p Page) (api.Page[api.Stored], error) {
	return get[api.Page[api.Stored]](ctx, c, "/v1/inbox/"+segment(route)+query{}.page(p).String())
}

// Rewind makes a route read its stream again.
func (c *Client) Rewind(ctx context.Context, route string, opts inbox.RewindOptions) (inbox.Rewound, error) {
	answer, err := post[api.Rewound](ctx, c, "/v1/inbox/"+segment(route)+"/rewind", "", opts)
	return answer.Rewound, err
}

// StepOver gives up on the versions that a key waits for.
func (c *Client) StepOver(ctx context.Context, route string, s api.StepOver) error {
	return c.postOK(ctx, "/v1/inbox/"+segment(route)+"/step-over", s)
}

// DeadFilter selects dead letters. Its zero value selects all.
type DeadFilter struct {
	Direction api.Direction
	// Route selects the inbound dead letters of one route.
	Route string
	// Expired selects those that came too late to be run. ListDead does not take it.
	Expired bool
}

func (f DeadFilter) query() query {
	return query{}.text("direction", string(f.Direction)).text("route", f.Route).flag("expired", f.Expired)
}

// ListDead returns a page of dead letters: the outbound ones, then by route.
func (c *Client) ListDead(ctx context.Context, f DeadFilter, p Page) (api.Page[api.DeadLetter], error) {
	return get[api.Page[api.DeadLetter]](ctx, c, "/v1/dead"+f.query().page(p).String())
}

// ShowDead returns the dead letter with the given Ref, and its payload.
func (c *Client) ShowDead(ctx context.Context, ref string) (api.DeadLetter, error) {
	return get[api.DeadLetter](ctx, c, "/v1/dead/"+segment(ref))
}

// RetryDead makes a dead letter pending again.
func (c *Client) RetryDead(ctx context.Context, ref string) error {
	return c.postOK(ctx, "/v1/dead/"+segment(ref)+"/retry", nil)
}

// DropDead deletes a dead letter.
func (c *Client) DropDead(ctx context.Context, ref string) error {
	return c.postOK(ctx, "/v1/dead/"+segment(ref)+"/drop", nil)
}

// RetryAllDead makes dead letters pending again.
func (c *Client) RetryAllDead(ctx context.Context, f DeadFilter) (api.Bulk, error) {
	return c.bulk(ctx, "/v1/dead/retry", f)
}

// DropAllDead deletes dead letters.
func (c *Client) DropAllDead(ctx context.Context, f DeadFilter) (api.Bulk, error) {
	return c.bulk(ctx, "/v1/dead/drop", f)
}

func (c *Client) bulk(ctx context.Context, path string, f DeadFilter) (api.Bulk, error) {
	answer, err := post[api.Bulk](ctx, c, path+f.query().String(), "", nil)
	// A node that lacks the route takes its last part for a ref, which can only be read.
	if p, ok := errors.AsType[*api.Problem](err); ok && p.Status == http.StatusMethodNotAllowed {
		return answer, fmt.Errorf("the node at %s runs a release that cannot act on all dead letters at once: upgrade it, or name them by their refs", c.addr)
	}
	return answer, err
}

// Flush waits until nothing that was committed before is pending. If timeout
// passes first, the error says what held it up. Zero means no timeout.
func (c *Client) Flush(ctx context.Context, timeout time.Duration) error {
	return c.postOK(ctx, "/v1/flush"+query{}.duration("timeout", timeout).String(), nil)
}
