package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
)

type deadCmd struct {
	Ls    deadLsCmd    `cmd:"" help:"List dead letters of both directions."`
	Show  deadShowCmd  `cmd:"" help:"Show one with its payload and errors."`
	Retry deadRetryCmd `cmd:"" help:"Make dead letters pending again."`
	Drop  deadDropCmd  `cmd:"" help:"Delete dead letters for good."`

	Node nodeFlags `embed:""`
}

// deadFilter chooses among dead letters.
type deadFilter struct {
	Direction *api.Direction `enum:"in,out" placeholder:"in|out" help:"Only the inbox's, or only the outbox's."`
	Route     *string        `placeholder:"NAME" help:"Only this route's."`
}

func (f deadFilter) chosen(expired bool) client.DeadFilter {
	chosen := client.DeadFilter{Expired: expired}
	if f.Direction != nil {
		chosen.Direction = *f.Direction
	}
	if f.Route != nil {
		chosen.Route = *f.Route
	}
	return chosen
}

type deadLsCmd struct {
	Filter deadFilter `embed:""`
	List   listFlags  `embed:""`
}

func (cmd *deadLsCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	return listing[api.DeadLetter]{
		none:    "No dead letters.",
		heading: []string{"REF", "DIRECTION", "SUBJECT", "ERROR"},
		row: func(d api.DeadLetter) []string {
			return []string{d.Ref, string(d.Direction), d.Subject, brief(d.Error)}
		},
		page: func(p client.Page) (api.Page[api.DeadLetter], error) {
			return node.ListDead(ctx, cmd.Filter.chosen(false), p)
		},
	}.print(c, cmd.List)
}

type deadShowCmd struct {
	Ref  string `arg:"" help:"As \"dead ls\" prints it."`
	JSON bool   `name:"json" help:"Print JSON."`
}

func (cmd *deadShowCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	d, err := node.ShowDead(ctx, cmd.Ref)
	if err != nil {
		return err
	}
	if cmd.JSON {
		return c.sayJSON(d)
	}
	t := newTable(c.stdout)
	field := func(name, value string) {
		if value != "" && value != "0" && value != "-" {
			t.row(name, value)
		}
	}
	field("Ref", d.Ref)
	field("Direction", string(d.Direction))
	field("Subject", d.Subject)
	m, causes := api.Message{}, []string{d.Error}
	if out := d.Outbound; out != nil {
		m = out.Message
		field("Lane", m.Lane)
		field("Time", timestamp(m.Time))
		field("Enqueued", timestamp(out.Enqueued))
	} else if in := d.Inbound; in != nil {
		m = api.Message{Payload: in.Payload, Headers: in.Headers, Event: in.ID, Key: in.Key, Version: &in.Version}
		field("Sender", in.Sender)
		field("Committed", timestamp(in.Committed))
		field("Stored", timestamp(in.Time))
		field("Attempts", number(in.Attempts))
		if len(in.Errors) > 0 {
			causes = in.Errors
		}
	}
	field("Event", m.Event)
	field("Key", m.Key)
	if m.Version != nil {
		field("Version", fmt.Sprint(*m.Version))
	}
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		field("Header", name+": "+m.Headers[name])
	}
	for _, cause := range causes {
		field("Error", cause)
	}
	t.row("Data", string(m.Bytes()))
	return t.Flush()
}

// deadChoice is the dead letters that a command acts on.
type deadChoice struct {
	Refs    []string   `arg:"" optional:"" name:"ref" help:"As \"dead ls\" prints them."`
	All     bool       `help:"All dead letters, or all that the other flags choose."`
	Filter  deadFilter `embed:""`
	Expired bool       `help:"Only those that came too late to be run."`
}

func (d deadChoice) checkFlags() error {
	switch {
	case d.All && len(d.Refs) > 0:
		return errors.New("both refs and --all are given: choose one")
	case d.Filter.Route != nil && *d.Filter.Route == "": // as from an unset variable
		return errors.New("--route is empty: name one, or leave it out for all")
	case !d.All && d.Filter.chosen(d.Expired) != client.DeadFilter{}:
		return errors.New("--direction, --route and --expired narrow --all, which is not given")
	case !d.All && len(d.Refs) == 0:
		return errors.New(`give refs as "dead ls" prints them, or --all`)
	}
	return nil
}

type deadRetryCmd struct {
	Choice deadChoice `embed:""`
}

func (cmd *deadRetryCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	if !cmd.Choice.All {
		return forEachRef(c, cmd.Choice.Refs, func(ref string) (string, error) {
			retried, err := node.RetryDead(ctx, ref)
			if retried.ID != "" {
				return fmt.Sprintf("%s is published anew as %s.", ref, retried.ID), err
			}
			return ref + " is pending again.", err
		})
	}
	result, err := node.RetryAllDead(ctx, cmd.Choice.Filter.chosen(cmd.Choice.Expired))
	if err := c.confirm(err, "Retried %s.", count(result.Count, "dead letter")); err != nil || result.Refused == 0 {
		return err
	}
	return fmt.Errorf(`%s cannot be retried: "edgepost dead retry REF" says why`, count(result.Refused, "dead letter"))
}

type deadDropCmd struct {
	Choice deadChoice `embed:""`
}

func (cmd *deadDropCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	if !cmd.Choice.All {
		return forEachRef(c, cmd.Choice.Refs, func(ref string) (string, error) { return "Dropped " + ref + ".", node.DropDead(ctx, ref) })
	}
	result, err := node.DropAllDead(ctx, cmd.Choice.Filter.chosen(cmd.Choice.Expired))
	return c.confirm(err, "Dropped %s.", count(result.Count, "dead letter"))
}

func forEachRef(c *call, refs []string, do func(ref string) (done string, err error)) error {
	for _, ref := range refs {
		done, err := do(ref)
		if err := c.confirm(err, "%s", done); err != nil {
			return err
		}
	}
	return nil
}
