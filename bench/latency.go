package main

import (
	"context"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// arrival is the moment at which a handler was given a message.
type arrival struct {
	at   time.Time
	data []byte
}

// measureLatency sends one message at a time, with a rest in which both ends
// finish their work. The clock starts before the sender's transaction.
func measureLatency(open func(t *trial, hub *broker, arrived chan<- arrival) (send func(i int))) func(*trial) {
	return func(t *trial) {
		const warmUp, rest = 10, 2 * time.Millisecond
		n := t.count(500)
		hub, arrived := startHub(t, 0), make(chan arrival, 1)
		send := open(t, hub, arrived)
		var ms []float64
		t.timed(func() {
			for i := range warmUp + n {
				time.Sleep(rest)
				began := time.Now()
				send(i)
				a := <-arrived
				t.expectPayload(i, a.data)
				ms = append(ms, a.at.Sub(began).Seconds()*1000)
			}
		})
		hub.expectInOrder(warmUp + n)
		t.figures[medianMS], t.figures[p99MS] = quantile(ms[warmUp:], 0.5), quantile(ms[warmUp:], 0.99)
	}
}

func (e engine[Tx]) latencyEdgepost(t *trial, hub *broker, arrived chan<- arrival) func(int) {
	sender := e.node(t, dial(t, hub.server.URL(), jetstream.Options{}), app.RoleNode)
	receiver := e.node(t, dial(t, hub.server.URL(), jetstream.Options{}), "")
	t.check(receiver.app.Handle(route, func(_ context.Context, tx Tx, m inbox.Message) error {
		arrived <- arrival{time.Now(), append([]byte(nil), m.Data...)}
		return receiver.state.bump(tx, 0)
	}))
	sender.start()
	receiver.start()
	return func(i int) { t.check(sender.db.Update(t.ctx, sender.write(0, i))) }
}

// latencyBare does what must come before a handler: the sender's commit, a
// publish, and the commit in which the receiver accepts the message.
func (e engine[Tx]) latencyBare(t *trial, hub *broker, arrived chan<- arrival) func(int) {
	sender, receiver, js := e.bare(t), e.bare(t), connect(t, hub.server.URL())
	consumer, err := connect(t, hub.server.URL()).OrderedConsumer(t.ctx, "UP", natsjs.OrderedConsumerConfig{})
	t.check(err)
	_, err = consumer.Consume(func(m natsjs.Msg) {
		t.check(receiver.update(func(tx Tx) error { return receiver.add(tx, m.Headers().Get(natsjs.MsgIDHeader), m.Data()) }))
		arrived <- arrival{time.Now(), m.Data()}
	})
	t.check(err)
	return func(i int) {
		t.check(sender.update(sender.write(t, 0, i)))
		_, err := js.Publish(t.ctx, fullSubject, t.payloads.at(i), natsjs.WithMsgID(messageID(i)))
		t.check(err)
	}
}
