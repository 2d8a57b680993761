package rabbitmq

import (
	"context"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
)

// These are for a route that leaves the settings out. Every virtual host has that exchange.
const (
	DefaultExchange   = "amq.topic"
	DefaultRoutingKey = "{subject}"
)

// DestinationOptions say where a route publishes.
type DestinationOptions struct {
	Endpoint bridge.Endpoint
	// Exchange is empty for the nameless one, which takes a routing key for a queue's name.
	Exchange string
	// RoutingKey may hold {subject}, {sender} and {key}. It may be empty.
	RoutingKey string
	// Node and Route name the connection in the broker's tools.
	Node, Route string
	Order       bridge.Order
}

// Destination publishes a route's messages: persistent, mandatory and confirmed.
//
// It sends a batch in rounds, and each round waits for the broker's verdicts on the last.
// RabbitMQ can return or refuse one message and take the next, and nothing can call that
// one back. So a round has at most one message of each order key, and none behind a
// routing key that is new for its sender.
type Destination struct {
	opts          DestinationOptions
	address       address
	routingKey    routingKey
	drainPatience time.Duration

	// publisher is nil until the first connection.
	publisher *publisher
	pace      pace
	// blocked is a round that an alarm has caught on its way. The broker reads it when
	// the alarm ends, so to send it again would only make repeats.
	blocked *round
	// confirmedLate has the ID, by Seq, of each message of that round that was then confirmed.
	confirmedLate map[uint64]string
}

// NewDestination checks opts. It opens no file and no connection.
func NewDestination(opts DestinationOptions) (*Destination, error) {
	at, err := parseAddress("to", opts.Endpoint)
	if err != nil {
		return nil, err
	}
	if len(opts.Exchange) > maxShortString {
		return nil, bridge.Malformed("exchange", "it has %d bytes, and RabbitMQ takes %d", len(opts.Exchange), maxShortString)
	}
	if opts.Exchange == "" && opts.RoutingKey == "" {
		return nil, bridge.Malformed("routing-key", "it is empty, and the nameless exchange needs the name of a queue")
	}
	key, err := parseRoutingKey(opts.RoutingKey)
	if err != nil {
		return nil, err
	}
	return &Destination{opts: opts, address: at, routingKey: key, drainPatience: drainPatience}, nil
}

// Connect makes whatever is missing of a connection and a channel to the exchange. Under
// an alarm it keeps both, and names the alarm.
func (d *Destination) Connect(ctx context.Context) error {
	if d.publisher != nil && d.publisher.conn.amqp.IsClosed() {
		d.publisher.conn.cut()
	}
	if err := d.settleBlocked(ctx); err != nil {
		return err
	}
	if d.publisher == nil || d.publisher.lost() {
		conn, err := d.address.dial(ctx, fmt.Sprintf("edgepost %s, route %s", d.opts.Node, d.opts.Route))
		if err != nil {
			return err
		}
		d.publisher, d.pace = newPublisher(conn, d.opts.Exchange), newPace()
	}
	return d.publisher.prepare(ctx)
}

// settleBlocked waits for the verdicts on the round that an alarm has caught, if any.
func (d *Destination) settleBlocked(ctx context.Context) error {
	r := d.blocked
	if r == nil {
		return nil
	}
	if err := d.publisher.await(ctx, r); err != nil {
		return err
	}
	d.pace.learn(r, false)
	d.blocked, d.confirmedLate = nil, map[uint64]string{}
	for i, m := range r.messages {
		if r.verdicts[i] == nil {
			d.confirmedLate[m.seq] = m.publishing.MessageId
		}
	}
	return nil
}

// Deliver publishes a batch. A message is done once every queue that it goes to has it.
func (d *Destination) Deliver(ctx context.Context, messages []inbox.Message) error {
	b := newOutBatch(messages, d.opts.Order)
	b.acceptLate(d.confirmedLate)
	// What is left after half of the time comes in the next batch, so that no round is cut short.
	began, share := time.Now(), time.Minute
	if deadline, ok := ctx.Deadline(); ok {
		share = deadline.Sub(began) / 2
	}
	for b.hasWork() && (time.Since(began) <= share || !b.hasOutcome()) {
		if err := d.sendRound(ctx, b, share/4); err != nil {
			b.interrupt(err)
			break
		}
	}
	return b.result()
}

// sendRound gives outcomes to the next messages of b. Its error is an outage. Rounds
// grow only after a round that took less than quick.
func (d *Destination) sendRound(ctx context.Context, b *outBatch, quick time.Duration) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := d.Connect(ctx); err != nil {
		return err
	}
	messages := b.nextRound(&d.pace, func(m *inbox.Message) (*outgoing, error) {
		return newOutgoing(m, d.routingKey, d.publisher.conn.amqp.Config.FrameSize)
	})
	if len(messages) == 0 {
		return nil
	}
	began, r := time.Now(), d.publisher.publish(messages)
	if err := d.publisher.await(ctx, r); err != nil {
		d.blocked = r
		return err
	}
	d.pace.learn(r, time.Since(began) < quick)
	outage := b.settle(r)
	if pause, ok := d.pace.pauseFor(outage, d.drainPatience); ok {
		backoff.Sleep(ctx, pause)
		return nil
	}
	return outage
}

// Close takes leave of the broker, so that it logs no broken connection.
func (d *Destination) Close() error {
	switch p := d.publisher; {
	case p == nil:
	case p.alarm.Load() != nil:
		p.conn.cut()
	default:
		p.conn.close(context.Background())
	}
	return nil
}
