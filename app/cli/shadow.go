package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/storefile"
)

type shadowCmd struct {
	Desire desireCmd     `cmd:"" help:"On a hub, set or remove values for a node, a group or all."`
	Report reportCmd     `cmd:"" help:"On a node, set or remove values that its hub gets to see."`
	Show   shadowShowCmd `cmd:"" help:"Show the desired and the reported values, or a hub's targets."`
	Drift  driftCmd      `cmd:"" help:"On a hub, list the nodes that lag, disagree, are stalled or cannot take values."`
}

type desireCmd struct {
	Target  string    `arg:"" help:"A node, a group or all."`
	Edit    valueArgs `embed:""`
	Replace bool      `help:"With --file, also remove the target's other keys."`
	Hub     nodeFlags `embed:""`
}

func (cmd *desireCmd) checkFlags() error {
	if cmd.Replace && cmd.Edit.File == "" {
		return errors.New("--replace needs --file, with all the values that the target is to have")
	}
	return nil
}

func (cmd *desireCmd) Run(ctx context.Context, c *call) error {
	values, err := cmd.Edit.values(ctx, c)
	if err != nil {
		return err
	}
	done, err := askHub(c, &cmd.Hub, func(hub *client.Client) (api.Committed, error) {
		return hub.Tx(ctx, api.Tx{Desire: []api.Desire{{Target: cmd.Target, Values: values, Replace: cmd.Replace}}})
	})
	if err != nil {
		return cmd.Edit.refusal(err)
	}
	return cmd.Edit.confirm(c, edited{Target: cmd.Target, Replaced: cmd.Replace, Warnings: done.Warnings}, values)
}

type reportCmd struct {
	Edit valueArgs `embed:""`
	Node nodeFlags `embed:""`
}

func (cmd *reportCmd) Run(ctx context.Context, c *call) error {
	values, err := cmd.Edit.values(ctx, c)
	if err != nil {
		return err
	}
	node, err := cmd.Node.connect(c)
	if err != nil {
		return err
	}
	if _, err := node.Tx(ctx, api.Tx{Report: []api.Report{{Values: values}}}); err != nil {
		return cmd.Edit.refusal(err)
	}
	return cmd.Edit.confirm(c, edited{}, values)
}

type shadowShowCmd struct {
	Name   *string   `arg:"" optional:"" name:"node" help:"On a hub: a node, a group or all. Without it, a hub lists its targets."`
	Prefix string    `placeholder:"TEXT" help:"Show only the keys that start with this."`
	JSON   bool      `name:"json" help:"Print JSON."`
	Node   nodeFlags `embed:""`
}

func (cmd *shadowShowCmd) Run(ctx context.Context, c *call) error {
	if cmd.Name == nil {
		return cmd.showOwn(ctx, c)
	}
	if *cmd.Name == "" {
		return usageError{errors.New("the node's name is empty")}
	}
	s, err := askHub(c, &cmd.Node, func(hub *client.Client) (api.Shadow, error) { return hub.Shadow(ctx, *cmd.Name, cmd.Prefix) })
	if err != nil {
		return err
	}
	return cmd.print(c, s)
}

// showOwn shows a node's values, or a hub's targets.
func (cmd *shadowShowCmd) showOwn(ctx context.Context, c *call) error {
	node, err := cmd.Node.connectNodeOrHub(c)
	if err != nil {
		return err
	}
	status, err := node.Status(ctx)
	switch {
	case err != nil:
		return err
	case status.Role == app.RoleHub && cmd.Prefix != "":
		return usageError{errors.New("on a hub, --prefix needs a node, a group or all")}
	case status.Role == app.RoleHub:
		return cmd.showTargets(ctx, c, node)
	}
	s, err := node.Shadow(ctx, "", cmd.Prefix)
	if err != nil {
		return err
	}
	return cmd.print(c, s)
}

// connectNodeOrHub prefers a node that runs in its default folder to a hub that runs
// in its own, unless the flags name one.
func (f *nodeFlags) connectNodeOrHub(c *call) (*client.Client, error) {
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	if addr, _ := storefile.Address(storefile.Path(s)); addr != "" {
		return f.connect(c)
	}
	return f.connectOwner(c)
}

func (cmd *shadowShowCmd) showTargets(ctx context.Context, c *call, hub *client.Client) error {
	targets, err := hub.Targets(ctx)
	if err != nil {
		return err
	}
	return listing[api.Target]{
		none:    `No value is desired. Set one with "edgepost shadow desire TARGET KEY VALUE".`,
		heading: []string{"TARGET", "KEYS", "SIZE"},
		row:     func(t api.Target) []string { return []string{t.Name, number(t.Keys), size(t.Bytes)} },
		page:    func(client.Page) (api.Page[api.Target], error) { return api.Page[api.Target]{Messages: targets}, nil },
	}.print(c, listFlags{JSON: cmd.JSON})
}

func (cmd *shadowShowCmd) print(c *call, s api.Shadow) error {
	if cmd.JSON {
		return c.sayJSON(s)
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(s.Desired)), maps.Keys(s.Reported))
	slices.Sort(keys)
	// Only a hub knows where a value comes from.
	heading := []string{"KEY", "DESIRED", "REPORTED", "FROM"}
	if s.From == nil {
		heading = heading[:3]
	}
	return listing[string]{
		none:    "No values.",
		heading: heading,
		row: func(key string) []string {
			return []string{key, briefValue(s.Desired[key]), briefValue(s.Reported[key]), cmp.Or(s.From[key], "-")}[:len(heading)]
		},
		page: func(client.Page) (api.Page[string], error) {
			return api.Page[string]{Messages: slices.Compact(keys)}, nil
		},
	}.print(c, listFlags{})
}

// briefValue gives a dash for no value, which no JSON looks like.
func briefValue(value json.RawMessage) string {
	if value == nil {
		return "-"
	}
	return brief(string(value))
}

type driftCmd struct {
	JSON bool      `name:"json" help:"Print a JSON array."`
	Hub  nodeFlags `embed:""`
}

func (cmd *driftCmd) Run(ctx context.Context, c *call) error {
	nodes, err := askHub(c, &cmd.Hub, func(hub *client.Client) ([]api.DriftingNode, error) { return hub.Drift(ctx) })
	if err != nil {
		return err
	}
	return listing[api.DriftingNode]{
		none:    "No node lags or disagrees.",
		heading: []string{"NODE", "STATE", "DETAIL"},
		row:     driftRow,
		page: func(client.Page) (api.Page[api.DriftingNode], error) {
			return api.Page[api.DriftingNode]{Messages: nodes}, nil
		},
	}.print(c, listFlags{JSON: cmd.JSON})
}

func driftRow(n api.DriftingNode) []string {
	var states, details []string
	add := func(state, detail string) { states, details = append(states, state), append(details, detail) }
	switch {
	case n.Unsupported:
		add("cannot take values", "its release or its program has no shadows")
	case n.Stalled != "":
		add("stalled", n.Stalled)
	case n.Lags:
		add("lags", "it has not confirmed the latest values")
	}
	if len(n.Differences) > 0 {
		first := n.Differences[0]
		detail := fmt.Sprintf("%s is %s, not %s", first.Key, briefValue(first.Reported), briefValue(first.Desired))
		if n.Differing > 1 {
			detail += ", and it differs in " + count(n.Differing-1, "more key")
		}
		add("disagrees", detail)
	}
	return []string{n.Node, strings.Join(states, ", "), strings.Join(details, "; ")}
}
