package main

import (
	"context"
	"encoding/binary"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

var route = inbox.Route{Name: "readings", Subject: "up.>"}

// fillWithRepeats returns a hub with n messages, of which 1% are there twice.
func fillWithRepeats(t *trial, n int) (hub *broker, repeats int) {
	const window = 100 * time.Millisecond
	hub, repeats = startHub(t, window), n/100+1
	publishAll(t, hub.js, repeats)
	// Until the stream forgets them, it would drop the repeats itself.
	time.Sleep(4 * window)
	publishAll(t, hub.js, n)
	t.expect("messages in the stream", hub.stored(), n+repeats)
	return hub, repeats
}

// awaitDone returns once the route has committed n messages. It asks the store
// only when the handler has run often enough, so as not to get in its way.
func (n *node[Tx]) awaitDone(calls *atomic.Int64, want int) inbox.RouteStatus {
	var s inbox.RouteStatus
	until(func() bool {
		if calls.Load() >= int64(want) {
			s = n.status().Inbox[route.Name]
		}
		return s.Done >= uint64(want)
	})
	return s
}

func (e engine[Tx]) inboxEdgepost(t *trial) {
	n := t.count(50_000)
	hub, repeats := fillWithRepeats(t, n)
	node := e.node(t, dial(t, hub.server.URL(), jetstream.Options{}), "")
	var calls atomic.Int64
	t.check(node.app.Handle(route, func(_ context.Context, tx Tx, _ inbox.Message) error {
		return node.state.bump(tx, int(calls.Add(1)))
	}))
	var s inbox.RouteStatus
	seconds := t.timed(func() {
		node.start()
		s = node.awaitDone(&calls, n)
	})
	t.expect("state writes", node.state.total(), n)
	t.expect("duplicates", int(s.Duplicates), repeats)
	t.figures[messages], t.figures[rate] = float64(n), float64(n)/seconds
}

// feed is a link that makes its messages up. Ten million through a broker would
// take minutes, and the broker's share of the work would hide a slower inbox.
type feed struct {
	transport.Sender // never called, since the node has nothing to send
	batches          chan transport.Batch
	created          time.Time
	seq              uint64
}

func (f *feed) Session(context.Context) (transport.Session, error) { return f, nil }
func (*feed) State() transport.State                               { return transport.State{Up: true} }
func (*feed) Done() <-chan struct{}                                { return nil }

func (f *feed) Read(ctx context.Context, _ transport.Query, accept func(transport.Batch) error) error {
	for {
		select {
		case batch := <-f.batches:
			if err := accept(batch); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// fromOneNode makes messages of which each 100,000 have a series of their own, as if
// the sender had restarted.
func fromOneNode(payload func(int) []byte) func(int) transport.Message {
	const perSeries = 100_000
	return func(i int) transport.Message {
		id := ids.ID{Series: series, N: uint64(i%perSeries) + 1}
		binary.LittleEndian.PutUint32(id.Series[:], uint32(i/perSeries))
		return transport.Message{Subject: fullSubject, Headers: map[string]string{natsjs.MsgIDHeader: id.String()}, Data: payload(i)}
	}
}

// send passes on the messages from first up to end.
func (f *feed) send(first, end int, message func(int) transport.Message) {
	const perBatch = 2048
	for i := first; i < end; {
		now := time.Now()
		batch := transport.Batch{Now: now, Messages: make([]transport.Delivery, min(perBatch, end-i))}
		for j := range batch.Messages {
			f.seq++
			batch.Messages[j] = transport.Delivery{Seq: f.seq, Time: now, Message: message(i)}
			i++
		}
		batch.Position = transport.Position{Stream: "UP", Created: f.created, Seq: f.seq, Time: now}
		f.batches <- batch
	}
}

// fed is a node on a feed.
type fed[Tx any] struct {
	node  *node[Tx]
	feed  feed
	calls atomic.Int64
	sent  int
}

func (e engine[Tx]) unstarted(t *trial) *fed[Tx] {
	f := &fed[Tx]{feed: feed{batches: make(chan transport.Batch, 2), created: time.Now()}}
	f.node = e.node(t, &f.feed, "")
	return f
}

// fed returns a running node whose handler writes state for the messages that have a payload.
func (e engine[Tx]) fed(t *trial) *fed[Tx] {
	f := e.unstarted(t)
	t.check(f.node.app.Handle(route, func(_ context.Context, tx Tx, m inbox.Message) error {
		i := f.calls.Add(1)
		if len(m.Data) > 0 {
			return f.node.state.bump(tx, int(i))
		}
		return nil
	}))
	f.node.start()
	return f
}

func (f *fed[Tx]) take(n int, message func(int) transport.Message) {
	f.feed.send(f.sent, f.sent+n, message)
	f.sent += n
	f.node.awaitDone(&f.calls, f.sent)
}

// takeTurns times two nodes in turn, and returns how many messages each has taken.
func takeTurns[Tx any](t *trial, young, old *fed[Tx], message func(int) transport.Message) (each int) {
	const repeats = 5
	n, rates := t.count(30_000), map[*fed[Tx]][]float64{}
	t.timed(func() {
		for range repeats {
			for _, f := range []*fed[Tx]{young, old} {
				began := time.Now()
				f.take(n, message)
				rates[f] = append(rates[f], float64(n)/time.Since(began).Seconds())
			}
		}
	})
	t.figures[rate], t.figures[rateWhenNew] = quantile(rates[old], 0.5), quantile(rates[young], 0.5)
	return repeats * n
}

// inboxAged has a new inbox and one that has seen ten million IDs take turns.
func (e engine[Tx]) inboxAged(t *trial) {
	history, readings := t.count(10_000_000), fromOneNode(t.payloads.at)
	// The engines age side by side, to save time, and are then timed alone.
	machine := flock.New(filepath.Join(t.order.Dir, "..", "machine"))
	defer machine.Close()
	t.check(machine.RLock())
	young, old := e.fed(t), e.fed(t)
	old.take(history, fromOneNode(func(int) []byte { return nil }))
	t.check(machine.Unlock())
	t.check(machine.Lock())

	each := takeTurns(t, young, old, readings)

	// State that is small because it forgot would be worth nothing.
	old.feed.send(0, 1, readings)
	old.take(1, readings)
	s := old.node.status().Inbox[route.Name]
	t.expect("duplicates after repeating the very first message", int(s.Duplicates), 1)
	t.expect("state writes of the new inbox", young.node.state.total(), each)
	t.expect("state writes of the old inbox", old.node.state.total(), each+1)
	t.figures[idsSeen], t.figures[dedupBytes] = float64(history), float64(s.MemoryBytes)
}
