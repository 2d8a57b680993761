package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/daemon"
	"github.com/edgepost/edgepost/app/internal/storefile"
	"github.com/edgepost/edgepost/app/internal/units"
)

// largestShown is how many nodes a row of the table names.
const largestShown = 3

type streamCmd struct {
	Ls      streamLsCmd      `cmd:"" help:"Show how full each stream is, and who fills it."`
	Resize  streamResizeCmd  `cmd:"" help:"Give a stream a new limit."`
	Purge   streamPurgeCmd   `cmd:"" help:"Remove a stream's messages for good, read or not."`
	Release streamReleaseCmd `cmd:"" help:"Keep no more messages for a route that was removed or renamed."`
}

// connectOwner prefers a hub that runs in its default folder to a node, unless
// the flags name one.
func (f *nodeFlags) connectOwner(c *call) (*client.Client, error) {
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	if f.Addr == "" && !namesStore(s) {
		hub := *s
		daemon.Hub().SetDefaults(&hub)
		f.Addr, _ = storefile.Address(storefile.Path(&hub)) // Without a hub, it is the node.
	}
	return f.connect(c)
}

type streamLsCmd struct {
	JSON bool      `name:"json" help:"Print a JSON array."`
	Node nodeFlags `embed:""`
}

func (cmd *streamLsCmd) Run(ctx context.Context, c *call) error {
	node, err := cmd.Node.connectOwner(c)
	if err != nil {
		return err
	}
	all, err := node.Streams(ctx)
	if err != nil {
		return err
	}
	err = listing[api.Stream]{
		none:    "There is no stream yet.",
		heading: []string{"STREAM", "MESSAGES", "BYTES", "LIMIT", "FULL", "MANAGED", "LARGEST"},
		row:     streamRow,
		page: func(client.Page) (api.Page[api.Stream], error) {
			return api.Page[api.Stream]{Messages: all.Streams}, nil
		},
	}.print(c, listFlags{JSON: cmd.JSON})
	for _, s := range all.Streams {
		if s.Stalled != "" && !cmd.JSON {
			fmt.Fprintf(c.stderr, "The %s.\n", visible(s.Stalled))
		}
	}
	return err
}

func streamRow(s api.Stream) []string {
	limit, full, managed, largest := "none", "-", "no", "-"
	if s.Limit > 0 {
		limit, full = size(s.Limit), fmt.Sprintf("%.0f%%", float64(s.Bytes)/float64(s.Limit)*100)
	}
	if s.Managed {
		managed = "yes"
	}
	var nodes []string
	for _, n := range s.Nodes[:min(len(s.Nodes), largestShown)] {
		text := n.Name + " " + size(n.Bytes)
		if n.Held {
			text += " (held)"
		}
		nodes = append(nodes, text)
	}
	if len(nodes) > 0 {
		largest = strings.Join(nodes, ", ")
	}
	return []string{s.Name, number(s.Messages), size(s.Bytes), limit, full, managed, largest}
}

type streamResizeCmd struct {
	Name string     `arg:"" help:"The stream's name."`
	Size units.Size `arg:"" help:"Its new limit, such as 8GiB."`
	Node nodeFlags  `embed:""`
}

func (cmd *streamResizeCmd) Run(ctx context.Context, c *call) error {
	node, err := cmd.Node.connectOwner(c)
	if err != nil {
		return err
	}
	err = node.ResizeStream(ctx, cmd.Name, int64(cmd.Size))
	return c.confirm(err, "Stream %s now holds up to %v. That lasts, except over a start with stream-size set.", cmd.Name, cmd.Size)
}

type streamPurgeCmd struct {
	Name  string    `arg:"" help:"The stream's name."`
	Only  *string   `name:"node" placeholder:"NAME" help:"Remove only the messages from this node, or in DOWN those for it."`
	Owner nodeFlags `embed:""`
}

func (cmd *streamPurgeCmd) Run(ctx context.Context, c *call) error {
	var only string
	if cmd.Only != nil {
		if only = *cmd.Only; only == "" {
			return usageError{errors.New("--node is empty: name a node, or leave it out to remove all messages")}
		}
	}
	node, err := cmd.Owner.connectOwner(c)
	if err != nil {
		return err
	}
	purged, err := node.PurgeStream(ctx, cmd.Name, only)
	if err != nil {
		return err
	}
	var kept string
	if purged.KeptLast {
		kept = " The last one from " + only + " stays, so that it does not send them again."
	}
	return c.say("Removed %s from stream %s, %s of them unread as far as is known here.%s", count(purged.Messages, "message"), cmd.Name, number(purged.Unread), kept)
}

type streamReleaseCmd struct {
	Name  string    `arg:"" help:"The stream's name."`
	Route string    `arg:"" help:"The route that is no longer in use."`
	Node  nodeFlags `embed:""`
}

func (cmd *streamReleaseCmd) Run(ctx context.Context, c *call) error {
	node, err := cmd.Node.connectOwner(c)
	if err != nil {
		return err
	}
	err = node.ReleaseStream(ctx, cmd.Name, cmd.Route)
	return c.confirm(err, "Stream %s keeps no more messages for route %s.", cmd.Name, cmd.Route)
}
