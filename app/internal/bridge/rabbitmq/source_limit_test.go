package rabbitmq

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

func limitedQueue(t *testing.T, deliveryLimit int) *testQueue {
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeQuorum)
	q.args["x-delivery-limit"] = deliveryLimit
	return q.declare()
}

func TestRestartsOfAStalledNodeSpareTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	for cause, config := range map[string]outbox.Config{"is full": {Quota: 16 << 10}, "is not among those allowed": {Allow: []string{"other"}}} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			const deliveryLimit = 2
			q := limitedQueue(t, deliveryLimit)
			q.publish(sourceMessages(1, 40, 1000)...)
			n := q.node()
			n.options.Subject, n.outbox = "in.{routing-key}", config
			for range deliveryLimit + 2 {
				n.start().awaitStall(cause)
				n.stop()
			}
			n.outbox = outbox.Config{}
			n.start().expectUpTo(40)
		})
	}
}

func TestRestartsWithALittleRoomEachSpareTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	const count, deliveryLimit = 80, wornReturns + 2
	q := limitedQueue(t, deliveryLimit)
	q.publish(sourceMessages(1, count, 1000)...)
	n := q.node()
	n.outbox.Quota = 16 << 10
	n.start().awaitStall("is full")
	for range deliveryLimit + 3 {
		before := n.status().Taken
		n.stop()
		n.outbox.Quota += 3000
		n.start()
		wait.Until(t, "the source uses the room", func() bool { return n.status().Taken > before })
	}
	n.stop()
	n.outbox.Quota = 0
	n.start().awaitTaken(count)
}

func TestAFullOutboxOutlastsTheConsumerTimeout(t *testing.T) {
	q := limitedQueue(t, 20)
	// The settings count for channels that open meanwhile, so the test is not parallel.
	_, err := q.host.Server.Eval(`persistent_term:put(before, [{K, application:get_env(rabbit, K, 0)} || K <- [consumer_timeout, channel_tick_interval]]),
		application:set_env([{rabbit, [{consumer_timeout, 100}, {channel_tick_interval, 50}]}])`)
	q.must(err)
	t.Cleanup(func() {
		_, err := q.host.Server.Eval(`application:set_env([{rabbit, persistent_term:get(before)}])`)
		q.must(err)
	})
	const count = 30
	q.publish(sourceMessages(1, count, 1000)...)
	n := q.node()
	n.outbox.Quota = 16 << 10
	n.start().awaitStall("is full")
	wait.Until(t, "the broker takes back what the source holds", func() bool { s := q.state(); return s.Consumers == 0 && s.Messages > 0 })

	// Room for a few does not make the source come back for more.
	before := n.status()
	events := n.drain(3)
	wait.Until(t, "the source uses the room", func() bool { return n.status().Taken > before.Taken })
	if s := q.state(); s.Consumers != 0 || n.status().Repeats != before.Repeats {
		t.Errorf("the source has subscribed again: %+v", s)
	}
	wait.Until(t, "all are taken, and the queue is empty", func() bool {
		events = append(events, n.drain(count)...)
		s := n.status()
		return s.Taken == count && s.Repeats >= count-before.Taken
	})
	events = append(events, n.drain(count)...)
	if !slices.EqualFunc(events, sourceMessages(1, count, 0), func(event string, m amqp.Publishing) bool { return event == m.MessageId }) {
		t.Errorf("the outbox got %s", events)
	}
}
