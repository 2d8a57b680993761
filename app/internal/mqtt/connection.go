package mqtt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/app/internal/intake"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
)

const (
	// A lull ends a burst of messages: the bridge has caught up. Work that waits
	// for a lull is done after longestWait even if none comes.
	lull        = 250 * time.Millisecond
	longestWait = 3 * time.Second
	// farewell is how long the last acknowledgements get to reach the broker.
	farewell = time.Second

	// usualQueue is how many messages Mosquitto queues for a client by default,
	// and usualWindow how many more it sends unacknowledged in MQTT 3.1.1.
	usualQueue  = 1000
	usualWindow = 20
	// smallQueue is that of Mosquitto 1. A burst so long may have overflowed.
	smallQueue = 100
)

var (
	errLost = errors.New("the connection was lost")
	// errRedeliver ends a connection in order to make the next at once.
	//
	// Mosquitto discards packets that pile up behind a full socket, yet counts
	// their messages as sent. Only a new connection makes it send them.
	errRedeliver = errors.New("messages may be waiting for a new connection")
)

// A session is what the bridge knows of its MQTT session, which outlasts connections.
type session struct {
	sink          sink
	subscriptions subscriptions
	sequence      sequence
	twins         twins
	// refresh asks for the retained messages, as their changes may have been dropped.
	refresh bool
	// retained counts the retained messages at QoS 1 since the latest subscription.
	retained int
	// forgetful says that the broker does not keep the session for even a moment.
	forgetful bool
	// ticks counts the spans of longestWait in which messages could come in.
	ticks int
}

// An arrival is a message on its way to the outbox.
type arrival struct {
	message *client.Message
	content uint64
	// twin marks a further copy, for another filter, of the message before.
	twin bool
	// doubt says that the broker may have dropped messages before this one.
	doubt bool
	// own says that this node has published the message, and kept that it did so with
	// retain, where that is known.
	own, kept bool
}

// A burst is the messages since the last lull.
type burst struct {
	atQoS0, atQoS1 int
	// live counts those at QoS 1 that are not retained copies.
	live int
	// lagged says that they came much faster than they were committed.
	lagged bool
}

// A connection commits and acknowledges what one client.Conn delivers. An
// acknowledgement never reaches a later one, where its ID may mean another message.
type connection struct {
	session *session
	report  *report
	conn    *client.Conn
	ahead   *readAhead

	burst burst
	// backlog says that the burst is what the session held.
	backlog bool
	// holding says that messages at QoS 1 are left for the next connection,
	// which will first bring those that this one skipped.
	holding bool
	// dropping says that the broker has just been found to drop messages for
	// good, so that further gaps are not worth a new connection each.
	dropping bool
	// doubt is passed on to the next arrival, which records it in the store.
	doubt bool
	// subscribed is not nil while a goroutine subscribes, and gets its result.
	subscribed chan error
}

func newConnection(conn *client.Conn, s *session, r *report) *connection {
	return &connection{session: s, report: r, conn: conn, ahead: startReading(conn), backlog: conn.Session().Resumed}
}

// run returns why the connection ended.
func (c *connection) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	// A broker that has stopped reading would block a write.
	context.AfterFunc(ctx, func() { time.AfterFunc(farewell, c.conn.Close) })
	defer func() {
		cancel()
		_ = c.conn.Disconnect()
		c.ahead.discard()
		if c.subscribed != nil {
			<-c.subscribed //nolint:errcheck // a subscription that was cut short stays due
		}
		c.report.setStalled("")
	}()

	urgent, err := c.session.subscriptions.prepare(ctx, c.conn.Session())
	if err != nil {
		return fmt.Errorf("record the subscription: %w", err)
	}
	// A session that has its filters already subscribes after its backlog. The
	// retained messages would otherwise vie with that for the broker's queue.
	if urgent {
		c.doubt = true
		c.subscribe(ctx)
	}
	return c.consume(ctx)
}

func (c *connection) consume(ctx context.Context) (err error) {
	quiet, overdue := time.NewTimer(lull), time.NewTicker(longestWait)
	defer overdue.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case first, open := <-c.ahead.messages:
			if !open {
				return fmt.Errorf("%w: %w", errLost, c.ahead.err)
			}
			batch, lagged := c.ahead.gather(first)
			c.burst.lagged = c.burst.lagged || lagged
			err = c.takeIn(ctx, c.sift(batch))
			c.ahead.release(batch)
			quiet.Reset(lull)
		case <-quiet.C:
			if len(c.ahead.messages) == 0 {
				err = c.endBurst(ctx)
			}
		case <-overdue.C:
			c.tick(ctx)
			err = c.catchUp(ctx)
		case err = <-c.subscribed:
			c.subscribed = nil
			if errors.Is(err, client.ErrClosed) {
				err = nil // The reader knows why.
			}
		}
	}
	return err
}

// sift returns the messages to commit, and notes the gaps between them.
func (c *connection) sift(batch []*client.Message) []arrival {
	arrivals := make([]arrival, 0, len(batch))
	for _, m := range batch {
		a := arrival{message: m}
		if m.QoS == 0 {
			c.burst.atQoS0++
		} else if c.holding || !c.admit(&a) {
			c.holding = true
			continue
		}
		a.content = contentOf(m)
		a.doubt, c.doubt = a.doubt || c.doubt, false
		a.twin = c.session.twins.repeats(a)
		arrivals = append(arrivals, a)
	}
	return arrivals
}

// admit reports false for a message that may have overtaken others.
func (c *connection) admit(a *arrival) bool {
	m, sequence := a.message, &c.session.sequence
	if gap := sequence.gapBefore(m); gap > 0 {
		if c.canRedeliver() && !sequence.redelivering && !c.dropping {
			return false
		}
		c.report.dropped(gap)
		c.dropping = true
		// Next to a retained message, the gap was there before the last
		// subscription or was made by it, so another would bring nothing.
		c.session.refresh = c.session.refresh || !m.Retained && !sequence.lastRetained
	}
	a.doubt = !sequence.advance(m)
	c.burst.atQoS1++
	if m.Retained {
		c.session.retained++
	} else {
		c.burst.live++
		a.doubt = a.doubt || c.burst.live%smallQueue == 0
	}
	return true
}

// canRedeliver reports whether a new connection could bring more, and lose
// nothing. Only the wide window of MQTT 5 lets packets pile up at the broker.
func (c *connection) canRedeliver() bool {
	return c.conn.Session().Version == client.V5 && !c.session.forgetful
}

// endBurst deals with what may be missing at the end of a burst, where no later
// message shows a gap.
func (c *connection) endBurst(ctx context.Context) error {
	b, window := c.burst, usualWindow
	if c.conn.Session().Version == client.V5 {
		window = client.Window
	}
	// Some releases of Mosquitto grant a new session its window twice.
	inFlight := c.session.retained - usualQueue
	switch {
	case c.dropping, c.holding: // A gap was seen, which is better evidence than a count.
	case c.backlog && b.live == usualQueue:
		c.report.queueFull(b.live)
	case b.atQoS1 > b.live && (inFlight == window || inFlight == 2*window):
		c.report.queueFull(c.session.retained)
	}
	filled := c.ahead.filled.Swap(false)
	if filled && b.atQoS0 >= usualQueue {
		c.report.outrun()
	}
	if c.canRedeliver() && b.lagged && b.atQoS1 >= usualQueue {
		return errRedeliver
	}
	c.burst, c.backlog, c.dropping = burst{}, false, false
	return c.catchUp(ctx)
}

// catchUp does what was put off until the messages ease.
func (c *connection) catchUp(ctx context.Context) error {
	switch {
	case c.holding:
		return errRedeliver
	case c.dropping:
		c.dropping = false
	case c.subscribed == nil:
		if c.session.refresh {
			c.session.subscriptions.renew()
			c.session.refresh = false
		}
		c.subscribe(ctx)
	}
	return nil
}

// subscribe does not wait, since the answer comes behind the broker's backlog.
func (c *connection) subscribe(ctx context.Context) {
	if !c.session.subscriptions.due {
		return
	}
	result := make(chan error, 1)
	c.subscribed, c.session.retained = result, 0
	go func() { result <- c.session.subscriptions.apply(ctx, c.conn) }()
}

// takeIn acknowledges each message once it is on disk, and waits while the
// outbox is full. It goes on after the connection is lost, as long as it need
// not wait, because the broker may have lost these messages too.
func (c *connection) takeIn(ctx context.Context, batch []arrival) error {
	for failures := 0; len(batch) > 0; {
		t, err := c.session.sink.commit(ctx, batch)
		switch {
		case err == nil:
			c.acknowledge(batch[:t.taken])
			batch, failures = batch[t.taken:], 0
			c.report.setStalled("")
			c.report.count(t)
		case ctx.Err() != nil, errors.Is(err, store.ErrClosed):
			return err
		case c.conn.Closed():
			return fmt.Errorf("%w while messages waited: %w", errLost, err)
		default:
			cause := fmt.Sprintf("%v. The broker holds the messages, up to its limit (in Mosquitto, %s)", err, queueSettings)
			c.report.setStalled(cause)
			failures++
			if failures == intake.WorthLogging {
				c.report.log.Warn("MQTT messages wait at the broker", "error", cause)
			}
			backoff.Sleep(ctx, intake.RetryDelay(failures))
		}
	}
	return nil
}

func (c *connection) acknowledge(taken []arrival) {
	messages := make([]*client.Message, len(taken))
	for i, a := range taken {
		messages[i] = a.message
	}
	// A failure closes the connection, which the reader reports.
	_ = c.conn.Ack(messages...)
}
