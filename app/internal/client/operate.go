package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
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
	answer, err := post[api.Replayed](ctx, c, "/v1/outbox/replay", r)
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

// Rewind makes a route read its stream again, or take all desired values again.
func (c *Client) Rewind(ctx context.Context, route string, opts inbox.RewindOptions) (api.Rewound, error) {
	return post[api.Rewound](ctx, c, "/v1/inbox/"+segment(route)+"/rewind", opts)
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
func (c *Client) RetryDead(ctx context.Context, ref string) (api.Retried, error) {
	return post[api.Retried](ctx, c, "/v1/dead/"+segment(ref)+"/retry", nil)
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
	answer, err := post[api.Bulk](ctx, c, path+f.query().String(), nil)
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

// Backup saves a snapshot of the node's store as a new, private file on this
// machine, and returns its size. The file appears complete and on disk, or not
// at all. If path exists, Backup fails with [store.ErrConflict].
func (c *Client) Backup(ctx context.Context, path string) (size int64, err error) {
	err = engine.Create(path, func(tmp string) error {
		resp, err := c.send(ctx, http.MethodPost, "/v1/backup", nil, nil)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if kind := resp.Header.Get("Content-Type"); kind != "application/octet-stream" {
			return c.notANode(fmt.Sprintf("it sent %.80q", kind))
		}
		file, err := os.OpenFile(tmp, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		size, err = io.Copy(file, resp.Body)
		return errors.Join(err, file.Close())
	})
	if err != nil {
		return 0, fmt.Errorf("back up to %s: %w", path, err)
	}
	return size, nil
}

// Check tests the node's store. If it is damaged, Check returns the report
// together with [store.ErrCorrupt].
func (c *Client) Check(ctx context.Context) (store.Report, error) {
	answer, err := post[api.Checked](ctx, c, "/v1/check", nil)
	if err == nil && answer.Error != "" {
		err = damage(answer.Error)
	}
	return answer.Report, err
}

// damage is the node's own words for a [store.ErrCorrupt].
type damage string

func (d damage) Error() string { return string(d) }
func (damage) Unwrap() error   { return store.ErrCorrupt }

// Fleet lists a hub's nodes, after a roll call.
func (c *Client) Fleet(ctx context.Context) (api.Fleet, error) {
	return get[api.Fleet](ctx, c, "/v1/fleet"+query{}.flag("roll_call", true).String())
}

// Refused lists the names whose logins a hub refuses.
func (c *Client) Refused(ctx context.Context) (api.Refused, error) {
	return get[api.Refused](ctx, c, "/v1/fleet/refused")
}

// Enroll admits a node, puts it in groups, and returns its join file.
func (c *Client) Enroll(ctx context.Context, name string, routes int, groups ...string) (enrol.Admission, error) {
	q := query{}.number("routes", routes)
	if len(groups) > 0 {
		q["group"] = groups
	}
	return post[enrol.Admission](ctx, c, "/v1/fleet/"+segment(name)+"/enroll"+q.String(), nil)
}

// Revoke undoes Enroll.
func (c *Client) Revoke(ctx context.Context, name string) (api.Revoked, error) {
	return post[api.Revoked](ctx, c, "/v1/fleet/"+segment(name)+"/revoke", nil)
}

// Credential returns the one for the operator's own NATS clients.
func (c *Client) Credential(ctx context.Context, renew bool) (enrol.Credential, error) {
	return post[enrol.Credential](ctx, c, "/v1/fleet/credential"+query{}.flag("renew", renew).String(), nil)
}
