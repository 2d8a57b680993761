package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/app/internal/mqtt/echo"
	"github.com/edgepost/edgepost/inbox"
)

const (
	// maxInFlight is how many commands may wait for a verdict, unless the broker allows fewer.
	maxInFlight = 100
	// refillTime is how long room in a window that is over half full stays unused. A broker with
	// Nagle's algorithm, as Mosquitto is by default, holds back its verdicts until it next hears from here.
	refillTime = time.Millisecond
	// never stands for a time that is not known.
	never = 1000 * time.Hour
)

// A batch is one call of Deliver.
type batch struct {
	to       *Destination
	conn     *connection
	traffic  *traffic
	commands []*command
	window   int

	// No command starts after lastStart, which leaves it the time that it may need. None
	// but the first starts after turnEnd, so that newer messages get their turn.
	lastStart, turnEnd time.Time
	// refill is when any room in the window may be used.
	refill time.Time
	// started says that some command has left the queue.
	started bool
	// owing is the reply topic of a command that has had to wait for a late reply to another.
	owing string
}

func (d *Destination) newBatch(ctx context.Context, messages []inbox.Message) *batch {
	now := time.Now()
	b := &batch{to: d, conn: d.conn, traffic: d.traffic, lastStart: now.Add(never), turnEnd: now.Add(never)}
	b.window = min(cmp.Or(d.conn.client.Session().MaxInFlight, maxInFlight), maxInFlight)
	if deadline, ok := ctx.Deadline(); ok {
		b.lastStart = deadline.Add(-d.opts.ReplyTimeout - min(leastBrokerTime/2, deadline.Sub(now)/4))
	}
	if d.awaitsReplies() {
		b.turnEnd = now.Add(d.opts.ReplyTimeout)
	}
	for i := range messages {
		b.commands = append(b.commands, d.newCommand(&messages[i]))
	}
	d.traffic.mu.Lock()
	defer d.traffic.mu.Unlock()
	clear(d.traffic.taken)
	return b
}

// run returns nil when no command is under way, and no other may start.
func (b *batch) run(ctx context.Context) error {
	if err := b.subscribe(ctx); err != nil {
		return err
	}
	timer := time.NewTimer(never)
	defer timer.Stop()
	for {
		next := b.plan(time.Now())
		switch {
		case len(next.start) > 0:
			if err := b.send(ctx, next.start); err != nil {
				return err
			}
			continue
		case !next.waiting:
			return b.finish(ctx)
		}
		timer.Reset(time.Until(next.wake))
		select {
		case <-b.traffic.changed:
		case <-timer.C:
		case <-b.conn.ended:
			return client.ErrClosed
		}
	}
}

func (b *batch) send(ctx context.Context, commands []*command) error {
	version := b.conn.client.Session().Version
	if version == client.V311 && b.to.opts.Announce != nil {
		if err := b.to.opts.Announce(ctx, b.to.broker, b.copies(commands)); err != nil {
			b.traffic.mu.Lock()
			defer b.traffic.mu.Unlock()
			commands[0].settle(outage{err})
			return nil
		}
	}
	publications := make([]*client.Publication, len(commands))
	b.traffic.mu.Lock()
	for i, c := range commands {
		c.publication.ID, publications[i] = b.conn.client.NextID(), &c.publication
		b.traffic.sending(c, version)
	}
	b.traffic.mu.Unlock()
	b.refill = time.Now().Add(refillTime)
	return b.conn.client.Publish(publications)
}

func (b *batch) copies(commands []*command) (copies []echo.Copy) {
	for _, c := range commands {
		p := &c.publication
		copies = append(copies, echo.Copy{
			Topic: p.Topic, Digest: echo.Sent(p), Retain: p.Retain, Attempt: c.id + strconv.Itoa(c.attempt),
		})
	}
	return copies
}

// finish makes sure that it was not the broker that was silent. Then it unsubscribes,
// so that an idle route hears next to nothing.
func (b *batch) finish(ctx context.Context) error {
	if slices.ContainsFunc(b.commands, func(c *command) bool { return errors.Is(c.result, errNoReply) }) {
		if err := b.conn.client.Ping(ctx); err != nil {
			return err
		}
	}
	if topics := b.traffic.dismiss(); len(topics) > 0 {
		return b.conn.client.Leave(topics)
	}
	return nil
}

// abandon settles what was under way when the connection failed with err.
func (b *batch) abandon(ctx context.Context, err error) {
	b.to.hangUp()
	switch {
	case ctx.Err() != nil:
		err = fmt.Errorf("the broker did not answer in time: %w", ctx.Err())
	case errors.Is(err, client.ErrClosed) && !errors.Is(b.conn.cause, net.ErrClosed):
		err = b.conn.cause
	}
	unjudged := b.settleRest(outage{fmt.Errorf("%s: the connection was lost: %w", b.to.broker, err)})
	if ctx.Err() == nil && mayBeProvoked(err) {
		b.to.accuse(ctx, unjudged, err)
	}
}

// settleRest gives the outage to each command that it has hit, and returns those on
// which, or on whose reply topic, the broker had yet to answer.
func (b *batch) settleRest(lost outage) (unjudged []*command) {
	b.traffic.mu.Lock()
	defer b.traffic.mu.Unlock()
	for _, c := range b.commands {
		if c.stage == sent || !b.started && c.device != nil && !c.device.subscribed {
			unjudged = append(unjudged, c)
		}
		if c.underWay() || errors.Is(c.result, errNoReply) {
			c.settle(lost)
		}
	}
	if !b.started {
		b.commands[0].settle(lost)
	}
	return unjudged
}

// outcomes has a command sent again if one of its key has failed before it, so that
// the last copies are in order. The batch was made from the first of n messages.
func (b *batch) outcomes(n int) error {
	b.traffic.mu.Lock()
	defer b.traffic.mu.Unlock()
	outcomes, stopped := make(inbox.Outcomes, len(b.commands)), map[string]bool{}
	for i, c := range b.commands {
		switch {
		case c.stage != settled, c.key != "" && stopped[c.key]:
			outcomes[i] = inbox.ErrNotTried
		case isOutage(c.result):
			outcomes[i] = inbox.Unavailable(c.result)
		default:
			outcomes[i] = c.result
		}
		if outcomes[i] != nil {
			stopped[c.key] = true
		}
	}
	switch {
	case len(stopped) == 0 && len(outcomes) == n:
		return nil
	case slices.ContainsFunc(b.commands, func(c *command) bool { return c.stage == settled }):
		return outcomes
	case b.owing != "":
		// To wait for that here would keep out the commands that come for other devices meanwhile.
		return inbox.Unavailable(fmt.Errorf("a late reply may still come on %.200q, and would pass for that to the next command", b.owing))
	}
	return inbox.Unavailable(fmt.Errorf("%s was so slow to answer that the route's timeout left no time for a message", b.to.broker))
}
