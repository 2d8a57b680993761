package rabbitmq

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

// awaitSorted returns the status once it counts so many messages in all.
func (n *sourceNode) awaitSorted(count uint64) (s bridge.SourceStatus) {
	n.q.t.Helper()
	wait.Until(n.q.t, "the messages are counted", func() bool { s = n.status(); return s.Taken+s.Dead+s.Repeats >= count })
	return s
}

func TestADeadLetterDoesNotUseUpItsID(t *testing.T) {
	t.Parallel()
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic).declare()
	small, large := sourceMessages(1, 3, 0), sourceMessages(1, 3, 3000)
	q.publish(small[0], large[1], small[1], small[1], large[2])
	n := q.node()
	n.outbox.MaxMessageSize = 2000
	if s := n.start().awaitSorted(5); s.Taken != 2 || s.Dead != 2 || s.Repeats != 1 {
		t.Fatalf("the status is %+v", s)
	}
	n.stop()
	n.outbox = outbox.Config{}
	q.publish(large[2])
	if s := n.start().awaitSorted(6); s.Taken != 3 {
		t.Fatalf("with a higher limit, the status is %+v", s)
	}
	n.expectUpTo(3)
}

func TestNewMessagesWithTheHeadersOfAnOldOneAreNoRepeats(t *testing.T) {
	t.Parallel()
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic).declare()
	m := inbox.Message{ID: "sale", IdempotencyKey: strings.Repeat("0", 32), Sender: "n1", Headers: map[string]string{wire.Event: "sale"}}
	sent, err := newOutgoing(&m, routingKey{}, 0)
	q.must(err)
	q.publish(sent.publishing)
	// The first is the message of another route, and the second a UUID without its dashes.
	m.IdempotencyKey = strings.Repeat("1", 32)
	other, err := newOutgoing(&m, routingKey{}, 0)
	q.must(err)
	q.publish(other.publishing)
	uuid := strings.Repeat("a", 32)
	for _, id := range []string{uuid, "", ""} {
		q.publish(amqp.Publishing{MessageId: id, Headers: sent.publishing.Headers})
	}
	n := q.node().start()
	n.awaitSorted(5)
	if events := n.drain(5); !slices.Equal(events, []string{"n1/sale", "n1/sale", uuid, "", ""}) {
		t.Errorf("the events are %q", events)
	}
}

func TestAPublisherCannotSayThatAMessageIsWorn(t *testing.T) {
	t.Parallel()
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic).declare()
	messages := sourceMessages(1, 30, 1000)
	for i := range messages {
		messages[i].Headers = amqp.Table{deliveryCountHeader: int64(wornReturns)}
	}
	q.publish(messages...)
	n := q.node()
	n.outbox.Quota = 16 << 10
	n.start()
	wait.Until(t, "the source holds more than one at a time", func() bool { return q.state().Messages == 0 })
}

func TestNoAcknowledgementCoversADeliveryThatTheSourceHasMissed(t *testing.T) {
	t.Parallel()
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic).declare()
	q.publish(sourceMessages(1, 3, 0)...)
	c := q.consumer()
	first, err := c.next(wait.Context(t))
	q.must(err)
	// This takes a delivery tag, as does a late delivery to a cancelled subscription.
	_, _, err = c.channel.Get(q.name, false)
	q.must(err)
	c.acknowledge(first)
	if later, err := c.next(wait.Context(t)); err == nil {
		t.Fatalf("it goes on with message %s", later[0].message.Event)
	}
	c.close(t.Context())
	wait.Until(t, "the queue has both again", func() bool { return q.state().Messages == 2 })
}

func TestTheLatestIDsAreRememberedInSmallWrites(t *testing.T) {
	t.Parallel()
	const remembered, total, batch = (ringChunks - 1) * chunkIDs, 2*ringChunks*chunkIDs + 5, 37
	stored := bridge.Positions{}
	r, _ := loadRecent(stored)
	id := func(n int) digest { return digestOf(strconv.Itoa(n)) }
	for n := 0; n < total; {
		var fresh []digest
		for ; len(fresh) < batch && n < total; n++ {
			fresh = append(fresh, id(n))
		}
		changes := r.changes(fresh)
		if len(changes) > 4 {
			t.Fatalf("%d IDs change %d positions", batch, len(changes))
		}
		maps.Copy(stored, changes)
		r.add(fresh)
	}
	loaded, err := loadRecent(stored)
	if err != nil || !maps.Equal(loaded.known, r.known) || loaded.count != r.count || len(r.known) > ringChunks*chunkIDs {
		t.Fatalf("it knows %d IDs, and the store %d: %v", len(r.known), len(loaded.known), err)
	}
	for n := total - remembered; n < total; n++ {
		if !loaded.has(id(n)) {
			t.Fatalf("ID %d of %d is forgotten", n, total)
		}
	}
}
