package jetstream_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// hubWithDown starts a hub at which n1 has the least rights.
func hubWithDown(t *testing.T) *natstest.Server {
	t.Helper()
	srv := natstest.Start(t, natstest.Options{Config: enrolled})
	createUp(srv, natstest.Stream{})
	srv.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
	return srv
}

// readThrough has n1 read messages on a link of its own, and returns the query
// that goes on from there. Another node's message follows them in the stream.
func readThrough(t *testing.T, srv *natstest.Server, messages []transport.Message) transport.Query {
	t.Helper()
	publish(srv, messages)
	srv.Publish(transport.Message{Subject: "down.n2.a"})
	opts := enrolledNode()
	opts.Name = "n1 before"
	link := dial(t, srv.URL(), opts)
	defer link.Close()
	q := transport.Query{Name: "r", Filter: "down.n1.>"}
	r := read(t, up(t, link), q)
	defer r.stop()
	r.expect(messages)
	q.After = r.last.Position
	return q
}

// command returns message n with so many bytes of data.
func command(n, size int) []transport.Message {
	messages := numbered("down.n1.a", n, n)
	messages[0].Data = bytes.Repeat([]byte{byte('a' + n)}, size)
	return messages
}

// overAnyWindow is the size of a message that no first request takes.
const overAnyWindow = 900_000

// awaitEndOfRequest waits until the server has sent the reader at the client n1
// so many messages, and the status that ends its request.
func awaitEndOfRequest(t *testing.T, srv *natstest.Server, messages int64) {
	t.Helper()
	eventually(t, "the request has ended", func() bool {
		for _, c := range must(srv.NATS().Connz(&server.ConnzOptions{SubscriptionsDetail: true})).Conns {
			if c.Name == "n1" && len(c.SubsDetail) > 1 {
				latest := slices.MaxFunc(c.SubsDetail, func(a, b server.SubDetail) int { return strings.Compare(a.Sid, b.Sid) })
				return latest.Msgs > messages
			}
		}
		return false
	})
}

func TestAReaderThatComesBackMakesOneConsumer(t *testing.T) {
	t.Parallel()
	srv := hubWithDown(t)
	q := readThrough(t, srv, numbered("down.n1.a", 1, 5))
	r := read(t, connect(t, srv.URL(), enrolledNode()), q)
	// It looks up UP and DOWN, and deletes, creates and asks its consumer.
	if requests, _ := countMessages(t, srv, "n1"); requests > 5 || r.first.Reset || len(r.first.Messages) > 0 {
		t.Errorf("after %d requests, the first batch is %+v", requests, r.first)
	}
	later := numbered("down.n1.a", 6, 8)
	publish(srv, later)
	r.expect(later)
}

func TestALargeMessageIsNotFetchedAgainToCheckThePosition(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size    int
		backlog []transport.Message
	}{
		"with nothing behind it": {size: 20_000},
		"before a backlog":       {overAnyWindow, numbered("down.n1.a", 2, 4)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := hubWithDown(t)
			q := readThrough(t, srv, command(1, c.size))
			publish(srv, c.backlog)
			p := proxy.Start(t, srv.URL())
			r := read(t, connect(t, p.URL(), enrolledNode()), q)
			r.expect(c.backlog)
			if r.first.Reset || p.Bytes() >= int64(c.size) {
				t.Errorf("the link carried %d bytes, and Reset is %v", p.Bytes(), r.first.Reset)
			}
		})
	}
}

func TestARollbackIsNoticedWhateverTheSizeOfTheMessageInThatPlace(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"small": 10, "large": overAnyWindow} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := hubWithDown(t)
			snapshot := srv.Snapshot()
			q := readThrough(t, srv, command(1, size))
			srv.Restore(snapshot)
			later := append(command(2, size), command(3, 10)...)
			publish(srv, later)
			r := read(t, connect(t, srv.URL(), enrolledNode()), q)
			r.expect(later)
			if !r.first.Reset {
				t.Error("Reset is not set")
			}
		})
	}
}

func TestWhatCameBeforeABreakIsHandedOver(t *testing.T) {
	t.Parallel()
	srv := hubWithDown(t)
	q := readThrough(t, srv, command(1, 10))
	small := numbered("down.n1.a", 2, 10)
	publish(srv, append(small, command(11, overAnyWindow)...))
	p := proxy.Start(t, srv.URL())
	s := connect(t, p.URL(), jetstream.Options{Name: "n1"})
	var got []transport.Delivery
	err := s.Read(within(t), q, func(b transport.Batch) error {
		if got = append(got, b.Messages...); len(got) == 0 {
			awaitEndOfRequest(t, srv, 10)
			_, err := s.Anchor(within(t), "UP", 0) // its answer queues behind the messages
			p.Refuse()
			<-s.Done()
			return err
		}
		return nil
	})
	wantMessages(t, got, small)
	if !errors.Is(err, transport.ErrDown) {
		t.Errorf("got %v, want ErrDown", err)
	}
}

func TestAReaderThatComesBackDoesNotTrustItsTwinsConsumer(t *testing.T) {
	t.Parallel()
	srv := hubWithDown(t)
	q := readThrough(t, srv, command(1, 10))
	publish(srv, append(command(2, overAnyWindow), command(3, 10)...))
	err := connect(t, srv.URL(), enrolledNode()).Read(within(t), q, func(b transport.Batch) error {
		if len(b.Messages) > 0 {
			return errors.New("a message was skipped")
		}
		// The twin has had one delivery too, so its next bears the number that is due.
		awaitEndOfRequest(t, srv, 1)
		var twin natsjs.Consumer
		eventually(t, "the twin has the name", func() bool {
			check(t, srv.JetStream().DeleteConsumer(within(t), "DOWN", "n1-a"))
			twin, _ = srv.JetStream().CreateConsumer(within(t), "DOWN", natsjs.ConsumerConfig{
				Name: "n1-a", AckPolicy: natsjs.AckNonePolicy, DeliverPolicy: natsjs.DeliverByStartSequencePolicy, OptStartSeq: 3,
			}) // fails if the reader's own question has just made the consumer anew
			return twin != nil
		})
		_, err := twin.Next()
		return err
	})
	wantError(t, err, "two nodes have one name")
}

func TestAReaderStartsWithWhatTheLinkCarriedBeforeItBroke(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	messages := numbered("up.a", 1, 4000)
	send(t, connect(t, srv.URL(), jetstream.Options{}), messages)
	p := proxy.Start(t, srv.URL())
	p.Delay(100 * time.Millisecond) // too far for a first answer to show a fast link
	link := dial(t, p.URL(), jetstream.Options{})
	requests := must(srv.Conn().SubscribeSync("$JS.API.CONSUMER.MSG.NEXT.>"))
	check(t, srv.Conn().Flush())
	firstRequest := func() int {
		s := up(t, link)
		read(t, s, transport.Query{Filter: "up.>"}).expect(messages)
		var request struct {
			Bytes int `json:"max_bytes"`
		}
		check(t, json.Unmarshal(must(requests.NextMsg(patience)).Data, &request))
		p.Cut()
		<-s.Done()
		check(t, srv.Conn().Flush())
		for queued, _, _ := requests.Pending(); queued > 0; queued-- {
			must(requests.NextMsg(patience))
		}
		return request.Bytes
	}
	if cold, warm := firstRequest(), firstRequest(); cold > 8<<10 || warm <= 8<<10 || warm > 64<<10 {
		t.Errorf("the first request was for %d bytes, and after a break for %d", cold, warm)
	}
}
