package cli

import (
	"context"
	"fmt"

	"github.com/edgepost/edgepost/app/internal/client"
)

type tailCmd struct {
	Subject   string    `arg:"" optional:"" help:"As it was published, or in full with the up or down prefix. Wildcards work."`
	Last      uint      `short:"n" default:"10" placeholder:"N" help:"How many old messages to begin with."`
	Count     uint      `placeholder:"N" help:"Exit after so many messages."`
	Committed bool      `help:"Begin each line with the time of the commit, in place of that of the arrival."`
	JSON      bool      `name:"json" help:"Print a line of JSON for each, with its headers."`
	Node      nodeFlags `embed:""`
}

func (cmd *tailCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	var printed uint
	for m, err := range node.Tail(ctx, cmd.Subject, cmd.Last) {
		switch {
		case ctx.Err() != nil:
			return nil // this is how a tail ends
		case err != nil:
		case m.Error != "":
			fmt.Fprintln(c.stderr, "Waiting:", visible(m.Error))
			continue
		case cmd.JSON:
			err = c.sayJSON(m)
		case cmd.Committed:
			err = c.say("%s  %s  %s", timestamp(m.Committed), m.Subject, m.Bytes())
		default:
			err = c.say("%s  %s  %s", timestamp(m.Time), m.Subject, m.Bytes())
		}
		printed++
		if err != nil || printed == cmd.Count {
			return err
		}
	}
	return nil
}
