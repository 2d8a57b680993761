package jetstream_test

import (
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// crawlBytes take over twice the stall timeout through the leaf node of startSlowLeaf.
const crawlBytes = 500_000

func startSlowLeaf(t *testing.T) (leafPair, transport.Session) {
	far := startLeaf(t, "", "")
	createUp(far.centre, natstest.Stream{})
	s := far.connect(t, jetstream.Options{StallTimeout: time.Second})
	far.uplink.Rate(200_000)
	return far, s
}

// awaitCrawl returns once a large message has begun to cross.
func (p leafPair) awaitCrawl(t *testing.T) {
	eventually(t, "the large message is on its way", func() bool { return p.uplink.Bytes() > crawlBytes/10 })
}

func TestALargeMessageMayCrawlThroughALeafNode(t *testing.T) {
	t.Parallel()
	_, s := startSlowLeaf(t)
	r := read(t, s, transport.Query{Filter: "up.>"})
	messages := []transport.Message{sized("up.a", crawlBytes)}
	send(t, s, messages)
	r.expect(messages)
}

func TestAReadWaitsBehindAMessageThatCrawlsUpThroughALeafNode(t *testing.T) {
	t.Parallel()
	far, s := startSlowLeaf(t)
	small := numbered("up.b", 1, 3)
	publish(far.centre, small)
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		if _, err := trySend(t, s, []transport.Message{sized("up.a", crawlBytes)}); err != nil {
			t.Error(err)
		}
	})
	far.awaitCrawl(t)
	read(t, s, transport.Query{Filter: "up.b"}).expect(small)
}

func TestASendWaitsBehindAMessageThatCrawlsDownThroughALeafNode(t *testing.T) {
	t.Parallel()
	far, s := startSlowLeaf(t)
	large := []transport.Message{sized("up.a", crawlBytes)}
	publish(far.centre, large)
	r := read(t, s, transport.Query{Filter: "up.a"})
	far.awaitCrawl(t)
	send(t, s, numbered("up.b", 1, 1))
	r.expect(large)
}
