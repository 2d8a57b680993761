package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"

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
func (c *Client) ListOutbox(ctx context.Context, q outbox.Query) (api.OutboxPage, error) {
	params := query{}.text("state", string(q.State)).text("lane", q.Lane).text("first", q.First).text("last", q.Last).
		time("since", q.Since).time("until", q.Until).page(Page{q.Limit, q.After})
	return get[api.OutboxPage](ctx, c, "/v1/outbox"+params.String())
}

// Park makes a pending message a dead letter.
func (c *Client) Park(ctx context.Context, id string) error {
	return c.order(ctx, "/v1/messages/"+segment(id)+"/park", nil)
}

// Replay sends a stretch of history again, and returns how many it queued.
func (c *Client) Replay(ctx context.Context, r api.Replay) (int, error) {
	answer, err := post[api.Replayed](ctx, c, "/v1/outbox/replay", "", r)
	return answer.Queued, err
}

// Pause stops sending until Resume.
func (c *Client) Pause(ctx context.Context) error { return c.order(ctx, "/v1/outbox/pause", nil) }

// Resume undoes Pause.
func (c *Client) Resume(ctx context.Context) error { return c.order(ctx, "/v1/outbox/resume", nil) }

// ListInbox returns a page of the messages that a route holds.
func (c *Client) ListInbox(ctx context.Context, route string, p Page) (api.InboxPage, error) {
	return get[api.InboxPage](ctx, c, "/v1/inbox/"+segment(route)+query{}.page(p).String())
}

// Rewind makes a route read its stream again.
func (c *Client) Rewind(ctx context.Context, route string, opts inbox.RewindOptions) (inbox.Rewound, error) {
	answer, err := post[api.Rewound](ctx, c, "/v1/inbox/"+segment(route)+"/rewind", "", opts)
	return answer.Rewound, err
}

// StepOver gives up on the versions that a key waits for.
func (c *Client) StepOver(ctx context.Context, route string, s api.StepOver) error {
	return c.order(ctx, "/v1/inbox/"+segment(route)+"/step-over", s)
}

// DeadQuery selects dead letters. Its zero value selects all.
type DeadQuery struct {
	Direction api.Direction
	// Route selects the inbound ones of one route.
	Route string
	Page
}

// ListDead returns a page of dead letters: the outbound ones, then by route.
func (c *Client) ListDead(ctx context.Context, q DeadQuery) (api.DeadPage, error) {
	params := query{}.text("direction", string(q.Direction)).text("route", q.Route).page(q.Page)
	return get[api.DeadPage](ctx, c, "/v1/dead"+params.String())
}

// ShowDead returns the dead letter with the given Ref, and its payload.
func (c *Client) ShowDead(ctx context.Context, ref string) (api.DeadLetter, error) {
	return get[api.DeadLetter](ctx, c, "/v1/dead/"+segment(ref))
}

// RetryDead makes a dead letter pending again.
func (c *Client) RetryDead(ctx context.Context, ref string) error {
	return c.order(ctx, "/v1/dead/"+segment(ref)+"/retry", nil)
}

// DropDead deletes a dead letter.
func (c *Client) DropDead(ctx context.Context, ref string) error {
	return c.order(ctx, "/v1/dead/"+segment(ref)+"/drop", nil)
}

// DeadSet selects dead letters to act on. Its zero value selects all.
type DeadSet struct {
	Direction api.Direction
	Route     string
	// Expired selects only the inbound ones that came too late to be run.
	Expired bool
}

func (s DeadSet) query() string {
	return query{}.text("direction", string(s.Direction)).text("route", s.Route).flag("expired", s.Expired).String()
}

// RetryAllDead makes dead letters pending again.
func (c *Client) RetryAllDead(ctx context.Context, s DeadSet) (api.Bulk, error) {
	return c.bulk(ctx, "/v1/dead/retry", s)
}

// DropAllDead deletes dead letters.
func (c *Client) DropAllDead(ctx context.Context, s DeadSet) (api.Bulk, error) {
	return c.bulk(ctx, "/v1/dead/drop", s)
}

func (c *Client) bulk(ctx context.Context, path string, s DeadSet) (api.Bulk, error) {
	answer, err := post[api.Bulk](ctx, c, path+s.query(), "", nil)
	// A node that lacks the route takes its last part for a ref, which can only be read.
	if p, ok := errors.AsType[*api.Problem](err); ok && p.Status == http.StatusMethodNotAllowed {
		return answer, fmt.Errorf("the node at %s runs a release that cannot act on all dead letters at once: upgrade it, or name them by their refs", c.addr)
	}
	return answer, err
}
