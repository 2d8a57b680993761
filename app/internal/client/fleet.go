package client

import (
	"context"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
)

// Fleet lists a hub's nodes, after a roll call.
func (c *Client) Fleet(ctx context.Context) (api.Fleet, error) {
	return get[api.Fleet](ctx, c, "/v1/fleet"+query{}.flag("roll_call", true).String())
}

// Enroll admits a node, and returns its join file.
func (c *Client) Enroll(ctx context.Context, name string, routes int) (joinfile.File, error) {
	return post[joinfile.File](ctx, c, "/v1/fleet/"+segment(name)+"/enroll"+query{}.number("routes", routes).String(), "", nil)
}

// Revoke undoes Enroll.
func (c *Client) Revoke(ctx context.Context, name string) (api.Revoked, error) {
	return post[api.Revoked](ctx, c, "/v1/fleet/"+segment(name)+"/revoke", "", nil)
}

// Credential returns the one for the operator's own NATS clients.
func (c *Client) Credential(ctx context.Context, renew bool) (enrol.Credential, error) {
	return post[enrol.Credential](ctx, c, "/v1/fleet/credential"+query{}.flag("renew", renew).String(), "", nil)
}
