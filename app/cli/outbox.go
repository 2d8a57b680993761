package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/outbox"
)

type outboxCmd struct {
	Ls     outboxLsCmd     `cmd:"" help:"List pending and sent messages, the oldest first."`
	Show   outboxShowCmd   `cmd:"" help:"Say where a message stands, with its receipts and who has not answered."`
	Park   outboxParkCmd   `cmd:"" help:"Make a pending message a dead letter, so that its lane goes on."`
	Replay outboxReplayCmd `cmd:"" help:"Send a stretch of history again."`
	Pause  outboxPauseCmd  `cmd:"" help:"Stop sending until resume, also across restarts."`
	Resume outboxResumeCmd `cmd:"" help:"Undo pause."`

	Node nodeFlags `embed:""`
}

// messageRange selects outbound messages.
type messageRange struct {
	Lane  string `placeholder:"NAME" help:"Only this lane."`
	First string `placeholder:"ID" help:"From this message on."`
	Last  string `placeholder:"ID" help:"Up to and including this message."`
	Since moment `placeholder:"TIME" help:"Enqueued at or after this time, or this long ago."`
	Until moment `placeholder:"TIME" help:"Enqueued before this time, or this long ago."`
}

type outboxLsCmd struct {
	State *string      `enum:"pending,sent,confirmed" placeholder:"STATE" help:"Only those that are pending, sent or confirmed."`
	Range messageRange `embed:""`
	List  listFlags    `embed:""`
}

func (cmd *outboxLsCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	s := cmd.Range
	q := outbox.Query{Lane: s.Lane, First: s.First, Last: s.Last, Since: s.Since.at, Until: s.Until.at}
	if cmd.State != nil {
		q.State = outbox.State(*cmd.State)
	}
	return listing[api.Record]{
		none:    "No messages.",
		heading: []string{"ID", "STATE", "LANE", "ENQUEUED", "SIZE", "SUBJECT"},
		row: func(r api.Record) []string {
			return []string{r.ID, string(r.State), r.Lane, timestamp(r.Enqueued), size(r.Size), r.Subject}
		},
		page: func(p client.Page) (api.Page[api.Record], error) {
			q.Limit, q.After = p.Limit, p.After
			return node.ListOutbox(ctx, q)
		},
	}.print(c, cmd.List)
}

type outboxParkCmd struct {
	ID string `arg:"" help:"The message's ID."`
}

func (cmd *outboxParkCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	err := node.Park(ctx, cmd.ID)
	return c.confirm(err, "Parked %s as a dead letter.", cmd.ID)
}

type outboxReplayCmd struct {
	Range messageRange `embed:""`
	All   bool         `help:"All of history."`
}

func (cmd *outboxReplayCmd) checkFlags() error {
	if cmd.All == (cmd.Range != messageRange{}) {
		return errors.New("say what to replay: either --all, or some of --first, --last, --since, --until and --lane")
	}
	return nil
}

func (cmd *outboxReplayCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	s := cmd.Range
	n, err := node.Replay(ctx, api.Replay{Lane: s.Lane, First: s.First, Last: s.Last, Since: s.Since.at, Until: s.Until.at, All: cmd.All})
	return c.confirm(err, "Queued %s to be sent again.", count(n, "message"))
}

type outboxPauseCmd struct{}

func (*outboxPauseCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	err := node.Pause(ctx)
	return c.confirm(err, "Sending is paused until \"edgepost outbox resume\".")
}

type outboxResumeCmd struct{}

func (*outboxResumeCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	err := node.Resume(ctx)
	return c.confirm(err, "Sending goes on.")
}

type outboxShowCmd struct {
	ID   string `arg:"" help:"The message's ID."`
	JSON bool   `name:"json" help:"Print JSON, with the payload."`
}

func (cmd *outboxShowCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	m, err := node.Message(ctx, cmd.ID)
	switch {
	case err != nil:
		return err
	case cmd.JSON:
		return c.sayJSON(m)
	case len(m.Copies) > 0:
		err = sayCopies(c, m)
	case m.Error != "":
		err = c.say("Message %s on %s is %s: %s", m.ID, m.Subject, m.State, m.Error)
	case m.Subject != "":
		err = c.say("Message %s on %s is %s.", m.ID, m.Subject, m.State)
	default:
		err = c.say("Message %s is %s.", m.ID, m.State)
	}
	if m.Receipt && len(m.Receipts) == 0 {
		err = c.say("No receipt has come yet.")
	}
	for _, r := range m.Receipts {
		err = errors.Join(err, c.say("%s", receiptText(r)))
	}
	awaited, unsent := splitUnanswered(m)
	if len(unsent) > 0 {
		err = errors.Join(err, c.say("Never sent to %s.", firstNames(unsent)))
	}
	if gone := goneMembers(m); gone != "" {
		err = errors.Join(err, c.say("%s left the fleet without an answer.", gone))
	}
	return errors.Join(err, sayUnanswered(c, awaited))
}

// sayUnanswered fits the names into a few lines, however large the fleet is.
func sayUnanswered(c *call, names []string) (err error) {
	const most, perLine = 100, 8
	if len(names) == 0 {
		return nil
	}
	heading := count(len(names), "node") + " yet to answer:"
	if len(names) <= perLine {
		return c.say("%s %s", heading, strings.Join(names, ", "))
	}
	err = c.say("%s", heading)
	for line := range slices.Chunk(names[:min(len(names), most)], perLine) {
		err = errors.Join(err, c.say("  %s", strings.Join(line, ", ")))
	}
	if len(names) > most {
		err = errors.Join(err, c.say("  and %s more, which --json lists", number(len(names)-most)))
	}
	return err
}
