package mqtt

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// crowd is the least size of a batch behind which further messages may wait.
const crowd = 16

var errNoReply = errors.New("no reply came")

// A plan is what a batch does next. It is made in one pass over the commands, in order.
type plan struct {
	start []*command
	// waiting says that a command is under way. Then wake is when to plan again, if
	// nothing is heard before.
	waiting bool
	wake    time.Time

	// room is how many more commands may start.
	room int
	// held has the keys whose next command must wait, and failed those whose next stays untried.
	held, failed map[string]bool
	// asked has the devices whose next command must wait.
	asked map[*device]bool
}

func (b *batch) plan(now time.Time) plan {
	b.traffic.mu.Lock()
	defer b.traffic.mu.Unlock()
	p := plan{wake: now.Add(never), held: map[string]bool{}, failed: map[string]bool{}, asked: map[*device]bool{}}
	b.expire(now)
	p.room = b.room(now)
	// Commands share writes, so a window that is over half full is left for a moment.
	if p.room > 0 && len(b.traffic.unjudged) > b.window/2 && now.Before(b.refill) {
		p.room = 0
		p.wakeBy(b.refill)
	}
	for _, c := range b.commands {
		if c.stage == queued && p.room > 0 && !p.failed[c.key] {
			b.consider(&p, c, now)
		}
		p.waiting = p.waiting || c.underWay()
		switch {
		case c.stage == accepted:
			p.wakeBy(c.due)
		case isOutage(c.result):
			p.room = 0
		}
		switch {
		case c.key == "":
		case c.stage == settled && c.result != nil:
			p.failed[c.key] = true
		case c.stage != settled && (c.underWay() || p.room > 0) && !b.sure(c):
			p.held[c.key] = true
		}
	}
	return p
}

func (p *plan) wakeBy(t time.Time) {
	if t.Before(p.wake) {
		p.wake = t
	}
}

// room returns how many commands may start.
func (b *batch) room(now time.Time) int {
	if now.After(b.lastStart) || b.started && now.After(b.turnEnd) {
		return 0
	}
	if slices.ContainsFunc(b.commands, func(c *command) bool { return isOutage(c.result) }) {
		return 0
	}
	return b.window - len(b.traffic.unjudged)
}

// consider starts c if it may go now. Only a command that waits for a device is
// overtaken, and only by those for other devices and with other keys.
func (b *batch) consider(p *plan, c *command, now time.Time) {
	d := c.device
	switch {
	case p.held[c.key] && !b.to.awaitsReplies():
		p.room = 0
	case p.held[c.key]:
	case c.fault != nil:
		c.settle(c.fault)
		b.started = true
	case d != nil && b.crowdsOut(c, now):
		c.settle(fmt.Errorf("not sent, since the command before it failed: %w", d.latest.result))
		b.started = true
	case d != nil && (p.asked[d] || d.busy()):
	case d != nil && d.freeAt(c).After(now):
		p.wakeBy(d.freeAt(c))
		b.owing = c.publication.ResponseTopic
	default:
		p.start, p.room, b.started = append(p.start, c), p.room-1, true
	}
	if d != nil {
		p.asked[d] = true
	}
}

// sure reports whether the next of c's key need not wait for c's verdict. A broker
// refuses a message for its topic or its size, and it has just taken both.
func (b *batch) sure(c *command) bool {
	return !b.to.awaitsReplies() && c.fault == nil && c.size <= b.traffic.taken[c.publication.Topic]
}

// expire fails the commands whose replies are overdue.
func (b *batch) expire(now time.Time) {
	for _, c := range b.commands {
		if c.stage != accepted || c.due.After(now) {
			continue
		}
		c.settle(fmt.Errorf("%w on %.200q within %v", errNoReply, c.publication.ResponseTopic, b.to.opts.ReplyTimeout))
	}
}

// crowdsOut reports whether c must fail unsent, since its device has just left a command
// on the same topic unanswered. Left untried, many such would fill each batch and keep out
// those for other devices, as only a failure makes a route pass over a message.
func (b *batch) crowdsOut(c *command, now time.Time) bool {
	d := c.device
	return len(b.commands) >= crowd && d.freeAt(c).After(now) &&
		errors.Is(d.latest.result, errNoReply) && d.latest.publication.Topic == c.publication.Topic
}
