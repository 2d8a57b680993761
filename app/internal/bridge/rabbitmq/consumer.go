package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/wake"
)

const (
	// maxPrefetch is several commits' worth, since a quorum queue sends more only once
	// it has written an acknowledgement to its disk.
	maxPrefetch = 8000
	// The prefetch is chosen so that its messages take about prefetchBytes.
	prefetchBytes = 4 << 20
	// While deliveries flow, they are gathered for up to maxLulls spells of one lull each.
	lull     = 2 * time.Millisecond
	maxLulls = 15
)

// A consumer takes a queue's deliveries over one connection, while earlier ones are
// being stored. One goroutine calls its methods.
//
// A prefetch is fixed for each subscription, so to change it the consumer subscribes anew.
type consumer struct {
	source  *Source
	conn    *connection
	channel *amqp.Channel
	closed  chan *amqp.Error

	prefetch int
	// Tags up to acknowledged, and those before the subscription, do not count against the prefetch.
	acknowledged, subscribedAfter uint64
	// returned is what next has returned last.
	returned []delivery
	// collectors has a goroutine for each subscription, which tells of what it adds on news.
	collectors sync.WaitGroup
	news       chan struct{}

	mu sync.Mutex
	// subscription numbers the one in force, and ended says that the broker has ended it.
	subscription int
	ended        bool
	// missed says that a delivery has not come in its turn. An acknowledgement of
	// any later one would cover it too, so those are left to the broker.
	missed bool
	// leaving says that deliveries are no longer wanted.
	leaving bool
	arrived []delivery
	lastTag uint64
}

// consume subscribes with a prefetch of one.
func (s *Source) consume(ctx context.Context) (*consumer, error) {
	conn, err := s.address.dial(ctx, "edgepost source "+s.name)
	if err != nil {
		return nil, err
	}
	c := &consumer{source: s, conn: conn, news: make(chan struct{}, 1)}
	err = c.ask(ctx, func() (err error) {
		c.channel, err = conn.amqp.Channel()
		if err != nil {
			return err
		}
		c.closed = c.channel.NotifyClose(make(chan *amqp.Error, 1))
		return c.subscribe(1)
	})
	if err != nil {
		c.close(ctx)
		return nil, err
	}
	return c, nil
}

// ask bounds calls that wait for the broker. A quorum queue with no majority never answers.
func (c *consumer) ask(ctx context.Context, calls func() error) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	release := c.conn.cutWhenDone(ctx)
	err := calls()
	if !release() {
		return fmt.Errorf("RabbitMQ at %s has not let the source subscribe to the queue %q within %v", c.conn.broker, c.source.queue, dialTimeout)
	}
	if err != nil {
		return c.conn.explain(err)
	}
	return nil
}

// subscribe ends the former subscription last, or a queue that deletes itself with
// its last consumer would do so.
func (c *consumer) subscribe(prefetch int) error {
	if err := c.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	former := c.subscription
	deliveries, err := c.channel.Consume(c.source.queue, consumerTag(former+1), false, false, false, false, nil)
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.subscription, c.ended = former+1, false
	c.prefetch, c.subscribedAfter = prefetch, c.lastTag
	c.mu.Unlock()
	c.collectors.Go(func() { c.collect(deliveries, former+1) })
	if former == 0 {
		return nil
	}
	// An answer could be stuck behind the gate.
	return c.channel.Cancel(consumerTag(former), true)
}

// consumerTag sorts by age, since RabbitMQ 3 takes messages back in the order of their consumers' tags.
func consumerTag(subscription int) string { return fmt.Sprintf("edgepost-%09d", subscription) }

func (c *consumer) collect(deliveries <-chan amqp.Delivery, subscription int) {
	scratch := make([]bridge.Header, 32)
	for raw := range deliveries {
		d := c.source.newDelivery(&raw, scratch)
		c.mu.Lock()
		first := len(c.arrived) == 0
		c.missed = c.missed || d.tag != c.lastTag+1
		if !c.missed && !c.leaving {
			c.conn.gate.hold(d.size)
			c.arrived, c.lastTag = append(c.arrived, d), d.tag
		}
		c.mu.Unlock()
		if first {
			wake.Up(c.news)
		}
	}
	c.mu.Lock()
	c.ended = c.ended || c.subscription == subscription
	c.mu.Unlock()
	wake.Up(c.news)
}

// next returns all that has arrived, which is at least one. It tells of the subscription's
// end only after the last of them. The next call reuses the slice.
func (c *consumer) next(ctx context.Context) ([]delivery, error) {
	clear(c.returned)
	for {
		c.gather()
		c.mu.Lock()
		arrived, missed, ended := c.arrived, c.missed, c.ended
		c.arrived, c.returned = c.returned[:0], arrived
		c.mu.Unlock()
		switch {
		case len(arrived) > 0:
			return arrived, nil
		case missed:
			return nil, fmt.Errorf("a message from RabbitMQ at %s has not come in its turn, so the source connects again", c.conn.broker)
		case ended:
			return nil, c.whyEnded()
		}
		select {
		case <-c.news:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// gather waits a moment while more are coming, since a commit of a few costs nearly as
// much as one of many. It leaves most of the prefetch to arrive during that commit.
func (c *consumer) gather() {
	before := 1
	for range maxLulls {
		c.mu.Lock()
		now := len(c.arrived)
		c.mu.Unlock()
		if now <= before || now >= c.prefetch/4 {
			return
		}
		before = now
		time.Sleep(lull)
	}
}

func (c *consumer) whyEnded() error {
	select {
	case cause := <-c.closed:
		if cause == nil {
			return c.conn.explain(errors.New("it was closed"))
		}
		return c.conn.explain(cause)
	default:
		return fmt.Errorf("RabbitMQ at %s has cancelled the consumer: the queue %q was deleted, or is not available", c.conn.broker, c.source.queue)
	}
}

// acknowledge settles all deliveries up to the last of stored. If the connection is
// lost, the broker delivers them again, and [consumer.next] tells of the loss.
func (c *consumer) acknowledge(stored []delivery) {
	tag := stored[len(stored)-1].tag
	c.acknowledged = tag
	c.conn.gate.hold(-sizeOf(stored))
	if c.channel.Ack(tag, true) != nil && !c.channel.IsClosed() {
		c.conn.cut()
	}
}

// setPrefetch does nothing if the present one is near enough. Nor does it while the
// broker can send more, since the deliveries of two subscriptions could come out of order.
func (c *consumer) setPrefetch(ctx context.Context, fitting int) {
	c.mu.Lock()
	full := c.lastTag-max(c.acknowledged, c.subscribedAfter) >= uint64(c.prefetch) && !c.ended
	c.mu.Unlock()
	suits := c.prefetch > 1 && fitting < 4*c.prefetch && c.prefetch < 4*fitting
	// To ask during a stop would cut the connection, ahead of the last acknowledgement.
	if !full || suits || c.conn.gate.shut() || ctx.Err() != nil {
		return
	}
	if c.ask(ctx, func() error { return c.subscribe(fitting) }) != nil {
		c.conn.cut()
	}
}

func sizeOf(deliveries []delivery) (size int) {
	for i := range deliveries {
		size += deliveries[i].size
	}
	return size
}

// close gives back what is not acknowledged. It outlasts ctx by a moment, so that
// the broker gets the last acknowledgement.
func (c *consumer) close(ctx context.Context) {
	c.mu.Lock()
	c.leaving = true
	c.mu.Unlock()
	c.conn.gate.lift()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	defer c.conn.cutWhenDone(ctx)()
	if c.channel != nil {
		_ = c.channel.Close() // A close of the connection alone may overtake acknowledgements.
	}
	c.conn.close(ctx)
	c.collectors.Wait()
}
