package client

import (
	"context"
	"strconv"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
)

// Streams says how full the streams are.
func (c *Client) Streams(ctx context.Context) (api.Streams, error) {
	return get[api.Streams](ctx, c, "/v1/streams")
}

// ResizeStream gives a stream a new limit, in bytes.
func (c *Client) ResizeStream(ctx context.Context, name string, size int64) error {
	return c.postOK(ctx, "/v1/streams/"+segment(name)+"/resize"+query{}.text("size", strconv.FormatInt(size, 10)).String(), nil)
}

// PurgeStream removes a stream's messages, or only a node's.
func (c *Client) PurgeStream(ctx context.Context, name, node string) (app.Purged, error) {
	return post[app.Purged](ctx, c, "/v1/streams/"+segment(name)+"/purge"+query{}.text("node", node).String(), nil)
}

// ReleaseStream has a stream keep no more messages for a route that is not in use.
func (c *Client) ReleaseStream(ctx context.Context, name, route string) error {
	return c.postOK(ctx, "/v1/streams/"+segment(name)+"/release"+query{}.text("route", route).String(), nil)
}
