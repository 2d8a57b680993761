package client

import (
	"context"

	"github.com/edgepost/edgepost/app/internal/api"
)

// Groups lists a hub's groups.
func (c *Client) Groups(ctx context.Context) (api.Groups, error) {
	return get[api.Groups](ctx, c, "/v1/groups")
}

// AddToGroup puts nodes in a group, and makes the group if need be.
func (c *Client) AddToGroup(ctx context.Context, group string, nodes []string) (api.Group, error) {
	return c.regroup(ctx, group, "/add", nodes)
}

// RemoveFromGroup takes nodes out of a group.
func (c *Client) RemoveFromGroup(ctx context.Context, group string, nodes []string) (api.Group, error) {
	return c.regroup(ctx, group, "/remove", nodes)
}

func (c *Client) regroup(ctx context.Context, group, action string, nodes []string) (api.Group, error) {
	answer, err := post[api.Regrouped](ctx, c, "/v1/groups/"+segment(group)+action, api.Members{Nodes: append([]string{}, nodes...)})
	c.passOn(answer.Warnings)
	return answer.Group, err
}

// RemoveGroup removes a whole group.
func (c *Client) RemoveGroup(ctx context.Context, group string) error {
	return c.postOK(ctx, "/v1/groups/"+segment(group)+"/delete", nil)
}
