package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/rowfile"
	"github.com/edgepost/edgepost/app/internal/units"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

type publishCmd struct {
	Subject string  `arg:"" help:"Such as orders.created."`
	Payload *string `arg:"" optional:"" name:"data" help:"The payload. Put -- before one that starts with a dash."`

	File           string         `short:"f" xor:"event,version,once,wait" placeholder:"FILE" help:"Publish each line that is not blank; - is standard input."`
	Format         string         `placeholder:"FORMAT" help:"The file holds lines, json values or csv rows (default: lines, unless it shows signs of another)."`
	Encoding       string         `placeholder:"NAME" help:"The file's encoding, such as windows-1252 or utf-16le; raw takes any bytes (default: utf-8)."`
	Separator      string         `placeholder:"CHAR" help:"What is between the fields of csv, such as ; or tab (default: the one in its header)."`
	Header         []string       `short:"H" sep:"none" placeholder:"NAME:VALUE" help:"A header. Repeat it for more."`
	Event          string         `xor:"event" placeholder:"ID" help:"Your own ID for the event, which an inbox applies once."`
	Key            string         `placeholder:"KEY" help:"The aggregate that the message is about."`
	Version        uint64         `xor:"version" placeholder:"N" help:"That aggregate's version."`
	Lane           string         `placeholder:"NAME" help:"The lane, such as urgent (default: chosen by subject)."`
	TTL            units.Duration `name:"ttl" placeholder:"DURATION" help:"How long the message is worth sending and applying."`
	Time           moment         `placeholder:"TIME" help:"When it happened, or how long ago (default: the time of the commit)."`
	KeepLatest     bool           `help:"Replace an unsent message with the same key."`
	Receipt        bool           `help:"Ask each node that takes the message for a receipt."`
	Wait           bool           `xor:"wait" help:"Ask for receipts, wait for the first, or for each member's in a group, and fail unless done."`
	Timeout        units.Duration `placeholder:"DURATION" help:"Give up the wait after so long (default: wait for ever)."`
	IdempotencyKey string         `xor:"once" placeholder:"KEY" help:"Makes it safe to repeat this command: a repeat commits nothing."`

	Node nodeFlags `embed:""`
}

func (cmd *publishCmd) Run(ctx context.Context, c *call) error {
	m, err := cmd.message()
	if err != nil {
		return usageError{err}
	}
	m.VersionZero = m.Version == 0 && c.gave("version")
	reading, err := cmd.reading(c)
	if err != nil {
		return usageError{err}
	}
	node, err := cmd.Node.connect(c)
	if err != nil {
		return err
	}
	if cmd.File != "" {
		return publishFile(ctx, c, node, m, cmd.File, reading)
	}
	id, err := node.Publish(ctx, m, cmd.IdempotencyKey)
	if err := c.confirm(err, "%s", id); err != nil || !cmd.Wait {
		return err
	}
	return awaitReceipts(ctx, c, node, id, time.Duration(cmd.Timeout))
}

// reading returns how the file is to be read.
func (cmd *publishCmd) reading(c *call) (rowfile.Options, error) {
	switch {
	case cmd.File != "":
	case c.gave("file"):
		return rowfile.Options{}, errors.New("--file is empty: name a file, or - for standard input")
	case cmd.Format != "" || cmd.Encoding != "" || cmd.Separator != "":
		return rowfile.Options{}, errors.New("--format, --encoding and --separator describe --file, which is not given")
	}
	return rowfile.ParseOptions(cmd.Format, cmd.Encoding, cmd.Separator)
}

func (cmd *publishCmd) message() (outbox.Message, error) {
	m := outbox.Message{
		Subject: cmd.Subject, Headers: map[string]string{}, Event: cmd.Event, Key: cmd.Key, Version: cmd.Version,
		Lane: cmd.Lane, TTL: time.Duration(cmd.TTL), Time: cmd.Time.at, KeepLatest: cmd.KeepLatest, Receipt: cmd.Receipt || cmd.Wait,
	}
	relative := !cmd.Time.from.IsZero()
	switch {
	case cmd.Timeout != 0 && !cmd.Wait:
		return m, errors.New("--timeout limits --wait, which is not given")
	case relative && cmd.IdempotencyKey != "":
		return m, errors.New("--time as a duration ago differs at each repeat, which --idempotency-key refuses: give a time such as 2026-03-01T14:30:00Z")
	case relative && !clock.Plausible(cmd.Time.from.UnixMilli()):
		return m, fmt.Errorf("--time as a duration ago needs this machine's clock, which reads %s: set it, or give a time such as 2026-03-01T14:30:00Z", cmd.Time.from.UTC().Format(time.DateOnly))
	case !wire.TimeFits(m.Time):
		return m, errors.New("--time is not in the years 1 to 9999")
	case cmd.Payload == nil:
	case cmd.File != "":
		return m, errors.New("both data and --file are given: choose one")
	case *cmd.Payload == "-":
		return m, errors.New("to publish the lines of standard input, write --file -")
	default:
		m.Data = []byte(*cmd.Payload)
	}
	for _, header := range cmd.Header {
		name, value, ok := strings.Cut(header, ":")
		if _, twice := m.Headers[name]; !ok || twice {
			return m, fmt.Errorf("--header %q: write NAME:VALUE, and each name once", name)
		}
		m.Headers[name] = strings.TrimSpace(value)
	}
	return m, nil
}

type flushCmd struct {
	Timeout units.Duration `placeholder:"DURATION" help:"Fail after so long, and say what holds messages up (default: wait for ever)."`
	Node    nodeFlags      `embed:""`
}

func (cmd *flushCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	stop := explainWait(ctx, c, node)
	err := node.Flush(ctx, time.Duration(cmd.Timeout))
	stop()
	if err != nil {
		return err
	}
	s, err := node.Status(ctx)
	if err == nil && s.Outbox.Dead > 0 {
		return c.say("Nothing is pending, but the outbox holds %s: see \"edgepost dead ls\".", count(s.Outbox.Dead, "dead letter"))
	}
	return c.say("Nothing is pending.")
}

// explainWait tells the user what a flush is waiting for: all along on a terminal,
// and otherwise once, if something still holds messages up after two seconds.
func explainWait(ctx context.Context, c *call, node *client.Client) (stop func()) {
	describe := func(ctx context.Context) (line string, held bool) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		s, err := node.Status(ctx)
		if err != nil {
			return "Waiting", false
		}
		line = "Waiting for " + count(s.Outbox.Pending, "message")
		if s.Outbox.Stalled == "" {
			return line, false
		}
		return line + ": " + s.Outbox.Stalled, true
	}
	if isTerminal(c.stderr) {
		return c.progress(ctx, func(ctx context.Context) string {
			line, _ := describe(ctx)
			return line
		})
	}
	return inBackground(ctx, func(ctx context.Context) {
		if !backoff.Sleep(ctx, 2*time.Second) {
			return
		}
		if line, held := describe(ctx); held {
			fmt.Fprintln(c.stderr, visible(line))
		}
	})
}
