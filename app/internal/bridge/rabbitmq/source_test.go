package rabbitmq

import (
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
)

func TestARepeatedIDNeverEntersTheOutbox(t *testing.T) {
	onEachQueue(t, func(q *testQueue) {
		batch := sourceMessages(1, 4, 0)
		batch[1].MessageId, batch[2].MessageId = "\x00\xff", strings.Repeat("\n", maxShortString)
		q.publish(batch[0], batch[1], batch[1], batch[2], batch[0], batch[2])
		n := q.node().start()
		wait.Until(q.t, "the repeats are counted", func() bool { return n.status().Repeats == 3 })
		n.stop()
		q.publish(batch...)
		n.start().expectUpTo(4)
		all := n.pending()
		if s := n.status(); s.Repeats != 6 || all[0].Event != "1" || all[1].Event != "hex:00ff" {
			q.t.Errorf("the status is %+v, and the outbox holds %+v", s, all)
		}
	})
}

func TestMessagesWithNoIDAreNoRepeatsAndAStopRepeatsNone(t *testing.T) {
	onEachQueue(t, func(q *testQueue) {
		const count = 60
		for range count {
			q.publish(amqp.Publishing{Body: make([]byte, 500)})
		}
		n := q.node()
		n.outbox.Quota = 16 << 10
		n.start().awaitStall("is full")
		n.stop()
		n.outbox.Quota = 0
		q.publish(amqp.Publishing{MessageId: "last"})
		n.start().awaitTaken(count + 1)
		if all := n.pending(); all[count].Event != "last" {
			q.t.Errorf("%d messages became %d", count+1, len(all))
		}
	})
}

func TestADeliveryKeepsItsPropertiesAndItsTableAsText(t *testing.T) {
	t.Parallel()
	q, at := newQueue(t, rabbittest.VirtualHost(t), "eu.*.a b", amqp.QueueTypeClassic).declare(), time.Unix(1700000000, 0)
	q.publish(amqp.Publishing{MessageId: "m", ContentType: "text/plain", CorrelationId: "c", Timestamp: at, Headers: amqp.Table{
		"bool": true, "byte": int8(-1), "long": int64(1) << 60, "float": float32(0.1), "void": nil, "time": at, "bytes": []byte{0},
		"decimal": amqp.Decimal{Scale: 3, Value: -5}, "table": amqp.Table{"a": []any{int32(1), "x", at, amqp.Decimal{Scale: 1, Value: 15}}},
		wire.TTL: "1ms", wire.Key: "k.1", wire.Version: int32(7), wire.Event: "copied",
	}})
	n := q.node()
	n.options.Subject = "in.{key}.{routing-key}"
	n.start().awaitTaken(1)
	want := map[string]string{
		"Content-Type": "text/plain", "Amqp-Correlation-Id": "c", "Amqp-Routing-Key": q.name, bridge.OtherHeaders: "Edgepost-TTL=1ms&bytes=%00",
		"bool": "true", "byte": "-1", "long": "1152921504606846976", "float": "0.1", "void": "", "time": "2023-11-14T22:13:20Z",
		"decimal": "-0.005", "table": `{"a":[1,"x","2023-11-14T22:13:20Z",1.5]}`,
	}
	m := n.pending()[0].Message
	if m.Subject != "in.k%2E1.eu.%2A.a%20b" || m.Event != "m" || m.Key != "k.1" || m.Version != 7 || !m.Time.Equal(at) || !maps.Equal(m.Headers, want) {
		t.Errorf("got %+v", m)
	}
	if got := fieldText([]any{math.NaN(), float32(math.Inf(1))}); got != `["NaN","+Inf"]` {
		t.Errorf("numbers that JSON lacks become %s", got)
	}
}

func TestAnEventKeepsItsIdentityFromADestinationToASource(t *testing.T) {
	t.Parallel()
	q, at := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic).declare(), time.UnixMilli(1700000000123)
	to, err := NewDestination(DestinationOptions{Endpoint: bridge.Endpoint{URL: q.host.URL}, RoutingKey: q.name})
	q.must(err)
	defer to.Close()
	q.must(to.Connect(t.Context()))
	for i, sender := range []string{"1", "1", "2"} {
		_ = to.Deliver(t.Context(), []inbox.Message{{
			Seq: uint64(i + 1), ID: "sale", IdempotencyKey: strings.Repeat(sender, 32), Sender: "n" + sender, Subject: "a", Data: []byte(sender),
			Key: "k", Version: 3, Committed: at, Headers: map[string]string{wire.Event: "sale", "Content-Type": "text/plain"},
		}})
	}
	n := q.node().start()
	n.expectUpTo(2)
	want := map[string]string{"Amqp-Routing-Key": "orders", "Content-Type": "text/plain", bridge.OriginFromHeader: "n2", bridge.OriginSubjectHeader: "a"}
	if m := n.pending()[1].Message; m.Event != "n2/sale" || m.Key != "k" || m.Version != 3 || !m.Time.Equal(at) || !maps.Equal(m.Headers, want) {
		t.Errorf("got %+v", m)
	}
	if got := appendProperties(nil, &amqp.Delivery{RoutingKey: "a", Headers: amqp.Table{bridge.SubjectHeader: "a", "Amqp-Type": []byte{}}, Type: "t"}); len(got) != 1 {
		t.Errorf("a routing key that is the subject is stored twice: %v", got)
	}
}

func TestAMissingOrDeletedQueueIsNamedAndMends(t *testing.T) {
	onEachQueue(t, func(q *testQueue) {
		remove := func() {
			_, err := q.channel().QueueDelete(q.name, false, false, false)
			q.must(err)
		}
		remove()
		n := q.node().start()
		n.awaitStall("no queue 'orders'")
		q.declare().publish(sourceMessages(1, 3, 0)...)
		n.expectUpTo(3)
		remove()
		wait.Until(q.t, "the log names the cause", func() bool { return n.log.Count("has cancelled the consumer") == 1 })
		q.declare().publish(sourceMessages(4, 6, 0)...)
		n.expectUpTo(6)
	})
}

func TestAQueueThatDeletesItselfOutlivesAChangeOfPrefetch(t *testing.T) {
	t.Parallel()
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic)
	_, err := q.channel().QueueDeclare(q.name, true, true, false, false, nil)
	q.must(err)
	q.publish(sourceMessages(1, 50, 0)...)
	q.node().start().expectUpTo(50)
}

func TestASourceOutlastsARestartOfTheBroker(t *testing.T) {
	host := rabbittest.VirtualHost(t)
	var nodes []*sourceNode
	for _, kind := range []string{amqp.QueueTypeClassic, amqp.QueueTypeQuorum} {
		q := newQueue(t, host, kind, kind).declare()
		q.publish(sourceMessages(1, 20, 0)...)
		nodes = append(nodes, q.node().start())
	}
	nodes[0].q.must(host.Server.Stop())
	func() {
		defer func() { nodes[0].q.must(host.Server.Start()) }()
		for _, n := range nodes {
			n.awaitStall("RabbitMQ at " + host.Server.Address())
		}
	}()
	for _, n := range nodes {
		n.q.publish(sourceMessages(15, 30, 0)...)
		n.expectUpTo(30)
	}
}

func TestThePrefetchFollowsTheSizeOfMessages(t *testing.T) {
	onEachQueue(t, func(q *testQueue) {
		const size, count = prefetchBytes / 5, 8
		q.publish(sourceMessages(1, count, size)...)
		n := q.node()
		n.outbox.Quota = 3 * size / 2
		n.start().awaitStall("is full")
		// One is stored, and a fifth would pass prefetchBytes.
		wait.Until(q.t, "the source holds four", func() bool { return q.state().Messages == count-1-4 })
	})
}

func TestMessagesThatOutgrowThePrefetchStayAtTheBroker(t *testing.T) {
	t.Parallel()
	const size, count = 1 << 20, 2 * maxHeldBytes >> 20
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic).declare()
	q.publish(sourceMessages(1, 1, 0)...)
	c := q.consumer()
	held, err := c.next(wait.Context(t))
	q.must(err)
	c.setPrefetch(t.Context(), maxPrefetch)
	c.acknowledge(held)

	q.publish(sourceMessages(2, count+1, size)...)
	wait.Until(t, "the broker has handed out all", func() bool { return q.state().Messages == 0 && c.conn.gate.shut() })
	for got := 0; got < count; got += len(held) {
		held, err = c.next(wait.Context(t))
		q.must(err)
		if sizeOf(held) > maxHeldBytes*3/2 {
			t.Fatalf("the consumer holds %d messages", len(held))
		}
		c.acknowledge(held)
	}
}

func TestASourceRefusesSettingsThatCannotWork(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*SourceOptions){
		"from: RabbitMQ needs queue":  func(o *SourceOptions) { o.Queue = "" },
		"queue: it has 256 bytes":     func(o *SourceOptions) { o.Queue = strings.Repeat("q", 256) },
		"purge the queue first":       func(o *SourceOptions) { o.StartNew = true },
		"none of {key}, {routing-key": func(o *SourceOptions) { o.Subject = "a.{topic}" },
	} {
		o := SourceOptions{Endpoint: bridge.Endpoint{URL: "amqp://broker"}, Queue: "q", Subject: "a"}
		change(&o)
		if _, err := NewSource(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
