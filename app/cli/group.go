package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
)

type groupCmd struct {
	Add groupAddCmd `cmd:"" help:"Put nodes in a group, and make the group if need be."`
	Rm  groupRmCmd  `cmd:"" help:"Take nodes out of a group, or remove the whole group."`
	Ls  groupLsCmd  `cmd:"" help:"Show each group with its members."`
}

type groupAddCmd struct {
	Group string    `arg:"" help:"The group's name, which no node may have."`
	Nodes []string  `arg:"" optional:"" name:"node" help:"The nodes' names."`
	JSON  bool      `name:"json" help:"Print the group as JSON."`
	Hub   nodeFlags `embed:""`
}

func (cmd *groupAddCmd) Run(ctx context.Context, c *call) error {
	group, err := askHub(c, &cmd.Hub, func(hub *client.Client) (api.Group, error) { return hub.AddToGroup(ctx, cmd.Group, cmd.Nodes) })
	if err != nil {
		return err
	}
	return c.sayGroup(group, cmd.JSON)
}

type groupRmCmd struct {
	Group string    `arg:"" help:"The group's name."`
	Nodes []string  `arg:"" optional:"" name:"node" help:"The nodes' names. With none, the group and its desired values are removed."`
	JSON  bool      `name:"json" help:"Print the group as JSON, or null if it is removed."`
	Hub   nodeFlags `embed:""`
}

func (cmd *groupRmCmd) Run(ctx context.Context, c *call) error {
	whole := len(cmd.Nodes) == 0
	group, err := askHub(c, &cmd.Hub, func(hub *client.Client) (api.Group, error) {
		if whole {
			return api.Group{}, hub.RemoveGroup(ctx, cmd.Group)
		}
		return hub.RemoveFromGroup(ctx, cmd.Group, cmd.Nodes)
	})
	switch {
	case err != nil:
		return err
	case whole && cmd.JSON:
		return c.sayJSON(nil)
	case whole:
		return c.say("Group %s is removed.", cmd.Group)
	}
	return c.sayGroup(group, cmd.JSON)
}

func (c *call) sayGroup(g api.Group, asJSON bool) error {
	if asJSON {
		return c.sayJSON(g)
	}
	return c.say("Group %s has %s.", g.Name, count(len(g.Members), "member"))
}

type groupLsCmd struct {
	JSON bool      `name:"json" help:"Print a JSON array, with every member."`
	Hub  nodeFlags `embed:""`
}

func (cmd *groupLsCmd) Run(ctx context.Context, c *call) error {
	all, err := askHub(c, &cmd.Hub, func(hub *client.Client) (api.Groups, error) { return hub.Groups(ctx) })
	if err != nil {
		return err
	}
	return listing[api.Group]{
		none:    `There is no group. Make one with "edgepost fleet group add GROUP NODE...".`,
		heading: []string{"GROUP", "SIZE", "MEMBERS"},
		row:     func(g api.Group) []string { return []string{g.Name, number(len(g.Members)), firstNames(g.Members)} },
		page:    func(client.Page) (api.Page[api.Group], error) { return api.Page[api.Group]{Messages: all.Groups}, nil },
	}.print(c, listFlags{JSON: cmd.JSON})
}

// firstNames fits any number of names into one line.
func firstNames(names []string) string {
	const most = 10
	switch {
	case len(names) == 0:
		return "-"
	case len(names) > most:
		return fmt.Sprintf("%s and %s more", strings.Join(names[:most], ", "), number(len(names)-most))
	}
	return strings.Join(names, ", ")
}
