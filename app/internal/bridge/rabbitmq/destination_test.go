package rabbitmq

import (
	"bytes"
	"errors"
	"maps"
	"slices"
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

func TestAMessageIsPublishedPersistentWithItsIDTimeAndHeaders(t *testing.T) {
	t.Parallel()
	r := newReceiver(t, amqp.QueueTypeClassic)
	r.declare("q", 0, "#")
	b, at := r.backlog(), time.Date(2026, 3, 4, 5, 6, 7, 8e6, time.UTC)
	m := b.add(1, "n1.orders.made", "o-7")
	m.Version, m.Committed, m.Headers = 3, at, map[string]string{"content-type": "text/csv", "x-tenant": "Ærø", "Nats-TTL": "5s"}
	b.add(1, "n1.bare", "").Data = nil
	b.deliverAll()

	got := r.take("q")
	want := amqp.Table{
		bridge.IDHeader: "1", bridge.SubjectHeader: "n1.orders.made", wire.From: "n1", wire.Key: "o-7", wire.Version: "3",
		wire.Time: wire.FormatTime(at), "content-type": "text/csv", "x-tenant": "Ærø", messageIDHeader: "id1",
	}
	if d := got[0]; d.RoutingKey != "n1.orders.made" || d.DeliveryMode != amqp.Persistent || d.MessageId != "id1" ||
		d.Timestamp.Unix() != at.Unix() || d.ContentType != "text/csv" || !maps.Equal(d.Headers, want) {
		t.Errorf("the queue has %+v", d)
	}
	if d := got[1]; !d.Timestamp.IsZero() || d.ContentType != "" || len(d.Body) > 0 {
		t.Errorf("a message with no time, type or body came as %+v", d)
	}
}

func TestTheNamelessExchangeTakesTheRoutingKeyForAQueue(t *testing.T) {
	t.Parallel()
	r := newReceiver(t, amqp.QueueTypeClassic)
	b := r.backlog(func(o *DestinationOptions) { o.Exchange, o.RoutingKey = "", "sms.{sender}" })
	b.add(3, "any", "")
	b.expectOutage(`takes the routing key "sms.n1" from the nameless exchange: declare a queue`)
	r.declare("sms.n1", 0)
	b.deliverAll()
	r.expect("sms.n1", "1 2 3")
}

func TestARoutingKeyKeepsItsWordsInPlace(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ setting, key, want, refusal string }{
		{setting: "{subject}", want: "n1.a.b"},
		{setting: ""},
		{setting: "to.{sender}.{key}", key: "{key}*", want: "to.n1.{key}*"},
		{setting: "{key}", key: "a.b", want: "a.b"},
		{setting: "{key}.paid", key: "a.b", refusal: "holds a dot"},
		{setting: "{key}.paid", refusal: "needs a key"},
		{setting: "{key}", key: strings.Repeat("k", 255), want: strings.Repeat("k", 255)},
		{setting: "{key}!", key: strings.Repeat("k", 255), refusal: "has 256 bytes"},
	} {
		key, err := parseRoutingKey(c.setting)
		if err != nil {
			t.Fatal(err)
		}
		got, err := key.fill(&inbox.Message{Subject: "n1.a.b", Sender: "n1", Key: c.key})
		if (err != nil) != (c.refusal != "") || err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%q with the key %q gives %q, %v", c.setting, c.key, got, err)
		}
	}
}

func TestAMalformedSettingOfADestinationIsNamed(t *testing.T) {
	t.Parallel()
	long, at := strings.Repeat("x", 256), bridge.Endpoint{URL: "amqp://broker"}
	for _, c := range []struct {
		key  string
		opts DestinationOptions
	}{
		{"to", DestinationOptions{Endpoint: bridge.Endpoint{URL: "amqp://"}, Exchange: "e"}},
		{"exchange", DestinationOptions{Endpoint: at, Exchange: long}},
		{"routing-key", DestinationOptions{Endpoint: at, RoutingKey: long}},
		{"routing-key", DestinationOptions{Endpoint: at, RoutingKey: "{topic}"}},
		{"routing-key", DestinationOptions{Endpoint: at}},
	} {
		_, err := NewDestination(c.opts)
		if malformed, ok := errors.AsType[*bridge.SettingError](err); !ok || malformed.Key != c.key {
			t.Errorf("%+v: want a fault in %s, got %v", c.opts, c.key, err)
		}
	}
}

func TestAMessageThatCanNeverBePublishedFailsAloneAndMakesNoRepeat(t *testing.T) {
	withEachQueueType(t, func(t *testing.T, kind string) {
		r := newReceiver(t, kind)
		r.declare("q", 0, "a")
		b := r.backlog()
		r.warmUp(b)
		b.add(2, "a", "")
		b.add(1, "a", "held").Data = make([]byte, rabbittest.MaxMessageSize+1)
		b.add(1, "a", "held")
		b.add(1, strings.Repeat("a", 256), "")
		b.add(1, "a", "").Headers = map[string]string{strings.Repeat("n", 256): "v"}
		b.add(1, "a", "").Headers = map[string]string{"n": strings.Repeat("v", 128<<10)}
		b.add(2, "a", "other")
		r.must(b.try(wait.Context(t)))

		r.expect("q", "1 2 8 9")
		want := map[uint64]string{3: "message size", 5: "routing key", 6: "name of the header", 7: "frames"}
		if !maps.EqualFunc(b.refused, want, func(err error, cause string) bool { return strings.Contains(err.Error(), cause) }) {
			t.Errorf("the refusals are %v", b.refused)
		}
		if len(b.waiting) != 1 || b.waiting[0].Seq != 4 {
			t.Errorf("want only message 4 left, behind its key, got %d", len(b.waiting))
		}
	})
}

func TestARefusalInARoundOfManyIsTracedToItsMessage(t *testing.T) {
	t.Parallel()
	r := newReceiver(t, amqp.QueueTypeClassic)
	r.declare("q", 0, "a")
	b := r.backlog()
	r.warmUp(b)
	// So it is when the broker's limit has been lowered.
	b.to.pace.largestBody = 2 * rabbittest.MaxMessageSize
	b.add(10, "a", "")
	b.add(1, "a", "").Data = make([]byte, rabbittest.MaxMessageSize+1)
	b.add(1, "a", "")
	b.deliverAll()

	got := r.take("q")
	if first := bodiesOf(firstOfEachID(got)); first != numbersUpTo(10)+" 12" || len(got) > 21 || len(b.refused) != 1 || b.refused[11] == nil {
		t.Errorf("the queue has %s, and the refusals are %v", bodiesOf(got), b.refused)
	}
}

// firstOfEachID drops repeats as a consumer would.
func firstOfEachID(all []amqp.Delivery) []amqp.Delivery {
	seen := map[string]int{}
	return slices.DeleteFunc(slices.Clone(all), func(d amqp.Delivery) bool {
		seen[d.MessageId]++
		return seen[d.MessageId] > 1
	})
}

func TestHeadersMayFillAFrameToItsLastByte(t *testing.T) {
	t.Parallel()
	r := newReceiver(t, amqp.QueueTypeClassic)
	r.declare("q", 0, "a")
	b := r.backlog()
	const usualFrame = 128 << 10
	for size := usualFrame - 225; size < usualFrame-175; size++ {
		m := b.add(1, "a", "")
		m.ID, m.IdempotencyKey, m.Committed = "x", "x", time.Unix(1e9, 0)
		m.Headers = map[string]string{"Content-Type": "a/b", "n": strings.Repeat("v", size)}
	}
	b.deliverAll()
	// The receiver's client, for its part, reads no frame that is too large.
	if taken := len(r.take("q")); taken == 0 || len(b.refused) == 0 || taken+len(b.refused) != b.added {
		t.Errorf("of %d messages around the limit, %d were taken and %d refused", b.added, taken, len(b.refused))
	}
}

func TestHeadersAndKeysOfASenderSteerNothing(t *testing.T) {
	withEachQueueType(t, func(t *testing.T, kind string) {
		r := newReceiver(t, kind)
		r.declare("q", 0, "a.*")
		r.declare("other", 0, "b")
		b := r.backlog(func(o *DestinationOptions) { o.RoutingKey = "a.{key}" })
		odd := "\xff\x00#"
		b.add(1, "a", odd).Headers = map[string]string{
			"CC": "b", "BCC": "b", "x-death": "b", "x-delivery-count": "b", "Content-Type": strings.Repeat("t", 256), odd: odd,
		}
		b.deliverAll()
		r.expect("other", "")
		got := r.take("q")
		if len(got) != 1 || !bytes.Equal(got[0].Body, []byte("1")) || got[0].Headers[odd] != odd {
			t.Fatalf("the queue has %+v, and the refusals are %v", got, b.refused)
		}
		for _, name := range []string{"CC", "BCC", "x-death", "x-delivery-count"} {
			if h := got[0].Headers; h[name] == "b" || h["Edgepost-Header-"+name] != "b" {
				t.Errorf("the header %s was not renamed: %v", name, h)
			}
		}
	})
}

func TestARoundHoldsOneMessageOfAKeyAndKeepsEachSendersOrder(t *testing.T) {
	t.Parallel()
	// Each message is a sender, a key or a dash, and a number.
	const messages = "xa1 x-2 x-3 xa4 xb5 ya6 yb7 ya8 zb9"
	for order, want := range map[bridge.Order]string{
		{}:              "1 2 3 6 7 9 | 4 5 8",
		{Global: true}:  "1 2 3 | 4 5 | 6 7 | 8 9",
		{Ordered: true}: "1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9",
	} {
		var batch []inbox.Message
		for m := range strings.FieldsSeq(messages) {
			batch = append(batch, inbox.Message{Sender: m[:1], Key: strings.Trim(m[1:2], "-"), Data: []byte(m[2:])})
		}
		p := pace{extra: 99, routed: routedKeys{"x": {"": true}, "y": {"": true}, "z": {"": true}}}
		if got := roundsOf(t, batch, order, &p); got != want {
			t.Errorf("with %+v the rounds are %s, want %s", order, got, want)
		}
	}
}

func TestOnlyItsSenderWaitsForANewRoutingKeyAndOnlyForTheFirstHundred(t *testing.T) {
	t.Parallel()
	p := pace{extra: 999, routed: routedKeys{}}
	var batch []inbox.Message
	// Each message is a sender, a routing key and a number.
	for m := range strings.FieldsSeq("xa1 ya2 xa3 ya4 xb5 xa6 ya7") {
		batch = append(batch, inbox.Message{Sender: m[:1], Subject: m[1:2], Data: []byte(m[2:])})
	}
	if got, want := roundsOf(t, batch, bridge.Order{}, &p), "1 2 | 3 4 5 7 | 6"; got != want {
		t.Errorf("the rounds are %s, want %s", got, want)
	}
	batch = nil
	for subject := range strings.FieldsSeq(numbersUpTo(500)) {
		batch = append(batch, inbox.Message{Sender: "z", Subject: subject})
	}
	if waits := strings.Count(roundsOf(t, batch, bridge.Order{}, &p), "|"); waits != 100 || len(p.routed["z"]) != 100 {
		t.Errorf("500 routing keys cost %d waits, and %d are remembered", waits, len(p.routed["z"]))
	}
}

// roundsOf returns the bodies of each round, if all are confirmed. Subjects are the routing keys.
func roundsOf(t *testing.T, batch []inbox.Message, order bridge.Order, p *pace) string {
	var rounds []string
	for b := newOutBatch(batch, order); b.hasWork(); {
		var bodies []string
		sent := b.nextRound(p, func(m *inbox.Message) (*outgoing, error) {
			bodies = append(bodies, string(m.Data))
			return &outgoing{sender: m.Sender, routingKey: m.Subject}, nil
		})
		r := &round{messages: sent, verdicts: make([]error, len(sent))}
		p.learn(r, true)
		if err := b.settle(r); err != nil {
			t.Fatal(err)
		}
		rounds = append(rounds, strings.Join(bodies, " "))
	}
	return strings.Join(rounds, " | ")
}
