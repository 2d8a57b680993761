package main

import (
	"bytes"
	"encoding/json"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// alarmSubject is that of urgent messages, which may overtake the payloads.
const alarmSubject = "alarms.fire"

// arrivals follows the far end of a link, and fails the trial unless the
// payloads come once each and in order.
type arrivals struct {
	t *trial
	// timed is whether each message must bring the time of its commit.
	timed bool
	// alarms gets the moment at which each urgent message came.
	alarms chan time.Time

	n      atomic.Int64
	latest atomic.Pointer[time.Time]
}

// watchEdgepost expects times if the binary is of a release that has them.
func watchEdgepost(t *trial) *arrivals {
	help, err := t.edgepost("publish", "--help").Output()
	t.check(err)
	return &arrivals{t: t, timed: bytes.Contains(help, []byte("--time=")), alarms: make(chan time.Time, 1)}
}

// add takes the next message. Its subject is without prefix and node.
func (a *arrivals) add(got string, data []byte, committed string) {
	now := time.Now()
	if a.timed {
		a.t.expectTime(a.count(), committed)
	}
	switch got {
	case alarmSubject:
		a.alarms <- now
	case subject:
		a.t.expectPayload(a.count(), data)
		a.latest.Store(&now)
		a.n.Add(1)
	default:
		a.t.Fatalf("message %d has the subject %q", a.count(), got)
	}
}

func (a *arrivals) count() int { return int(a.n.Load()) }

// await returns the moment at which the nth payload came, which must be the last.
func (a *arrivals) await(n int) time.Time {
	until(func() bool { return a.count() >= n })
	a.t.expect("messages that arrived", a.count(), n)
	return *a.latest.Load()
}

// follow takes what reaches a hub's stream.
func (a *arrivals) follow(up natsjs.Stream) {
	consumer, err := up.OrderedConsumer(a.t.ctx, natsjs.OrderedConsumerConfig{})
	a.t.check(err)
	_, err = consumer.Consume(func(m natsjs.Msg) {
		a.add(m.Subject()[len(fullSubject)-len(subject):], m.Data(), m.Headers().Get(timeHeader))
	}, natsjs.PullMaxMessages(4096))
	a.t.check(err)
}

// claim handles what reaches one of a node's routes, until the trial ends.
func (a *arrivals) claim(node *daemon, route string) {
	for {
		var claimed struct {
			Messages []struct{ Subject, Data, Committed, Lease string }
		}
		a.t.check(json.Unmarshal(node.post("inbox/"+route+"/claim?max=1000&wait=1m&lease=5m", nil), &claimed))
		var tx transaction
		for _, m := range claimed.Messages {
			a.add(m.Subject, []byte(m.Data), m.Committed)
			tx.Done = append(tx.Done, m.Lease)
		}
		if len(tx.Done) > 0 {
			node.commit(tx)
		}
	}
}
