package main

import (
	"bytes"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
)

// Every contender sends the same subject, and IDs of the same form.
const (
	nodeName    = "n1"
	subject     = "sensors.reading"
	fullSubject = "up." + nodeName + "." + subject
)

const timeHeader, timeLayout = "Edgepost-Time", "2006-01-02T15:04:05.000Z"

var series = ids.NewSeries()

func messageID(i int) string { return ids.ID{Series: series, N: uint64(i) + 1}.String() }

// broker is a NATS server, with the stream that is measured.
type broker struct {
	t *trial
	// server is nil if it runs in another process.
	server *natstest.Server
	js     natsjs.JetStream
	up     natsjs.Stream
	// timed is whether each message must have the time of its commit.
	timed bool
}

func startBroker(t *trial, adjust func(*server.Options)) *broker {
	b := &broker{t: t, server: natstest.Start(t, natstest.Options{Adjust: adjust})}
	b.js = connect(t, "", nats.InProcessServer(b.server.NATS()))
	return b
}

// startHub makes the streams as a node does. A duplicate window of zero is the
// server's default.
func startHub(t *trial, duplicates time.Duration) *broker {
	return startBroker(t, nil).withStreams(duplicates)
}

func (b *broker) withStreams(duplicates time.Duration) *broker {
	b.create(natsjs.StreamConfig{Name: "DOWN", Subjects: []string{"down.>"}})
	b.up = b.create(natsjs.StreamConfig{Name: "UP", Subjects: []string{"up.>"}, Duplicates: duplicates})
	return b
}

func (b *broker) create(cfg natsjs.StreamConfig) natsjs.Stream {
	cfg.Storage, cfg.AllowDirect, cfg.AllowBatchPublish = natsjs.FileStorage, true, true
	stream, err := b.js.CreateStream(b.t.ctx, cfg)
	b.t.check(err)
	return stream
}

func connect(t *trial, url string, opts ...nats.Option) natsjs.JetStream {
	nc, err := nats.Connect(url, append(opts, nats.Timeout(time.Minute))...)
	t.check(err)
	js, err := natsjs.New(nc, natsjs.WithPublishAsyncMaxPending(8192), natsjs.WithDefaultTimeout(time.Minute),
		natsjs.WithPublishAsyncErrHandler(func(_ natsjs.JetStream, _ *nats.Msg, err error) { t.check(err) }))
	t.check(err)
	return js
}

// publishAll sends the first n messages as fast as the client can.
func publishAll(t *trial, js natsjs.JetStream, n int) {
	for i := range n {
		_, err := js.PublishAsync(fullSubject, t.payloads.at(i), natsjs.WithMsgID(messageID(i)), natsjs.WithStallWait(time.Minute))
		t.check(err)
	}
	<-js.PublishAsyncComplete()
}

func (b *broker) stored() int {
	info, err := b.up.Info(b.t.ctx)
	b.t.check(err)
	return int(info.State.Msgs)
}

// read passes each message to fn, and fails unless there are n with n IDs.
func (b *broker) read(n int, fn func(i int, data []byte)) {
	t := b.t
	t.expect("messages in the stream", b.stored(), n)
	consumer, err := b.up.OrderedConsumer(t.ctx, natsjs.OrderedConsumerConfig{})
	t.check(err)
	messages, err := consumer.Messages(natsjs.PullMaxMessages(4096))
	t.check(err)
	defer messages.Stop()
	seen := make(map[string]bool, n)
	for i := range n {
		m, err := messages.Next()
		t.check(err)
		id := m.Headers().Get(natsjs.MsgIDHeader)
		if id == "" || seen[id] || m.Subject() != fullSubject {
			t.Fatalf("message %d has the subject %q and the ID %q, which is wrong or repeated", i, m.Subject(), id)
		}
		seen[id] = true
		if b.timed {
			t.expectTime(i, m.Headers().Get(timeHeader))
		}
		fn(i, m.Data())
	}
}

func (t *trial) expectPayload(i int, data []byte) {
	if want := t.payloads.at(i); !bytes.Equal(data, want) {
		t.Fatalf("message %d is %q, want %q", i, data, want)
	}
}

func (t *trial) expectTime(i int, committed string) {
	if _, err := time.Parse(time.RFC3339, committed); err != nil {
		t.Fatalf("message %d came without its time: %v", i, err)
	}
}

func (b *broker) expectInOrder(n int) { b.read(n, b.t.expectPayload) }

func (b *broker) expectInAnyOrder(n int) {
	due := map[string]int{}
	for i := range n {
		due[string(b.t.payloads.at(i))]++
	}
	b.read(n, func(i int, data []byte) {
		due[string(data)]--
		if due[string(data)] < 0 {
			b.t.Fatalf("message %d is %q, which was not sent that often", i, data)
		}
	})
}

// expectSample is for a stream too long to read: it checks the count, and that
// some 2,000 messages are at their positions.
func (b *broker) expectSample(n int) {
	b.t.expect("messages in the stream", b.stored(), n)
	for i := n - 1; i >= 0; i -= n/2000 + 1 {
		m, err := b.up.GetMsg(b.t.ctx, uint64(i)+1)
		b.t.check(err)
		b.t.expectPayload(i, m.Data)
	}
}

// path is the way from a node to its hub. The zero value is plain loopback.
type path struct {
	roundTrip     time.Duration
	bitsPerSecond int
}

var (
	loopback    = path{}
	far         = path{roundTrip: 100 * time.Millisecond}
	narrow      = path{roundTrip: far.roundTrip, bitsPerSecond: 1e6}
	slow        = path{roundTrip: 200 * time.Millisecond, bitsPerSecond: 8 * 10_000}
	slowest     = path{roundTrip: 2 * time.Second, bitsPerSecond: 8 * 2000}
	slowestNear = path{roundTrip: slow.roundTrip, bitsPerSecond: slowest.bitsPerSecond}
)

// open returns where to connect, and the proxy if the path needs one.
func (p path) open(t *trial, url string) (string, *proxy.Proxy) {
	if p == loopback {
		return url, nil
	}
	through := p.proxy(t, url)
	return through.URL(), through
}

func (p path) proxy(t *trial, url string) *proxy.Proxy {
	through := proxy.Start(t, url)
	through.DelayConnects()
	p.shape(through)
	return through
}

func (p path) shape(link *proxy.Proxy) {
	link.Delay(p.roundTrip / 2)
	link.Rate(p.bitsPerSecond / 8)
}
