package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/inbox"
)

type inboxCmd struct {
	Ls       inboxLsCmd       `cmd:"" help:"List the messages that a route holds."`
	Rewind   inboxRewindCmd   `cmd:"" help:"Read a route's stream again, by default from its start, or give it all desired values again."`
	StepOver inboxStepOverCmd `cmd:"" help:"Give up on the missing versions that a key waits for."`

	Node nodeFlags `embed:""`
}

// onlyRoute returns the route that was named, or else the node's only one.
func onlyRoute(ctx context.Context, node *client.Client, named string) (string, error) {
	if named != "" {
		return named, nil
	}
	s, err := node.Status(ctx)
	if err != nil {
		return "", err
	}
	routes := slices.Sorted(maps.Keys(s.Inbox))
	if len(routes) != 1 {
		return "", usageError{fmt.Errorf("name a route; the node has: %s", cmp.Or(strings.Join(routes, ", "), "none"))}
	}
	return routes[0], nil
}

type inboxLsCmd struct {
	Route string    `arg:"" optional:"" help:"The route, if the node has several."`
	List  listFlags `embed:""`
}

func (cmd *inboxLsCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	route, err := onlyRoute(ctx, node, cmd.Route)
	if err != nil {
		return err
	}
	return listing[api.Stored]{
		none:    "Route " + route + " holds no messages.",
		heading: []string{"SEQ", "STATE", "ATTEMPTS", "SIZE", "SUBJECT", "ID", "NOTE"},
		row: func(m api.Stored) []string {
			note := m.Waits
			if len(m.Errors) > 0 {
				note = cmp.Or(note, m.Errors[len(m.Errors)-1])
			}
			return []string{fmt.Sprint(m.Seq), string(m.State), number(m.Attempts), size(m.Size), m.Subject, m.ID, cmp.Or(brief(note), "-")}
		},
		page: func(p client.Page) (api.Page[api.Stored], error) { return node.ListInbox(ctx, route, p) },
	}.print(c, cmd.List)
}

type inboxRewindCmd struct {
	Route  string `arg:"" optional:"" help:"The route, if the node has several."`
	Seq    uint64 `xor:"point" placeholder:"N" help:"Read from this sequence of the stream."`
	Since  moment `xor:"point" placeholder:"TIME" help:"Read from this time, or this long ago."`
	Force  bool   `help:"Allow a point that the route no longer remembers; those messages are applied again."`
	Forget bool   `help:"Wipe the route's memory first, so that all it reads is applied again."`
}

func (cmd *inboxRewindCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	route, err := onlyRoute(ctx, node, cmd.Route)
	if err != nil {
		return err
	}
	rewound, err := node.Rewind(ctx, route, inbox.RewindOptions{Seq: cmd.Seq, Since: cmd.Since.at, Force: cmd.Force, Forget: cmd.Forget})
	if err != nil {
		return err
	}
	_, err = io.WriteString(c.stdout, cmd.describe(route, rewound))
	return err
}

// describe says what the rewind does, which may be less than was asked for.
func (cmd *inboxRewindCmd) describe(route string, r api.Rewound) string {
	if r.Desired {
		return "Route " + route + " gets all its desired values again.\n"
	}
	effect := "skips what it remembers"
	switch {
	case cmd.Forget:
		effect = "has forgotten what it had seen"
	case r.Reapplies:
		effect = "applies again what it no longer remembers"
	}
	var t statusText
	t.sentence(r.FloorSeq == 0, "Route %s reads its stream again, and %s", route, effect)
	t.sentence(r.FloorSeq > 0, "Route %s cannot go behind this node's enrolment. It reads only what came after sequence %d, and %s", route, r.FloorSeq, effect)
	t.sentence(cmd.Force && !cmd.Forget && !r.Reapplies, "To apply again what it remembers, use --forget")
	t.sentence(r.Waits != "", "It cannot start yet: %s", r.Waits)
	return t.String()
}

type inboxStepOverCmd struct {
	Route  string `arg:"" help:"The route."`
	Key    string `arg:"" help:"The key, as the status names it."`
	Sender string `placeholder:"NAME" help:"The key's sender, if the status names one."`
}

func (cmd *inboxStepOverCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	err := node.StepOver(ctx, cmd.Route, api.StepOver{Sender: cmd.Sender, Key: cmd.Key})
	return c.confirm(err, "Key %s goes on with the lowest version that has come.", cmd.Key)
}
