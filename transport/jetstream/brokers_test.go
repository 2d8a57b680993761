package jetstream_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func TestADomainIsReachedThroughALeafNode(t *testing.T) {
	t.Parallel()
	centre := natstest.Start(t, natstest.Options{Config: `jetstream {domain: hub}, leafnodes {listen: "127.0.0.1:-1"}`})
	port := must(centre.NATS().Varz(nil)).LeafNode.Port
	leaf := natstest.Start(t, natstest.Options{
		Config: fmt.Sprintf(`jetstream {domain: edge}, leafnodes {remotes: [{url: "nats://127.0.0.1:%d"}]}`, port),
	})
	s := connect(t, leaf.URL(), jetstream.Options{Domain: "hub", Streams: upStream})
	eventually(t, "the hub's stream is seen at the leaf", func() bool {
		_, err := s.Stream(within(t), "up.a")
		return err == nil && leaf.NATS().GlobalAccount().SubscriptionInterest("up.a")
	})
	roundTrip(t, s)
	if here, there := leaf.Count("UP"), centre.Count("UP"); here != 0 || there != 300 {
		t.Errorf("the leaf holds %d messages and the hub %d", here, there)
	}
	_, err := connect(t, leaf.URL(), jetstream.Options{Domain: "typo"}).Stream(within(t), "up.a")
	wantError(t, err, "$JS.typo.API", "domain")
}

func startCluster(t *testing.T, config string) (members []*natstest.Server) {
	// The first member must name a route, and has no other member to name.
	nowhere := proxy.Start(t, "")
	nowhere.Refuse()
	route := nowhere.URL()
	for i := range 3 {
		members = append(members, natstest.Start(t, natstest.Options{
			Config: fmt.Sprintf(`server_name: s%d, cluster {name: c, listen: "127.0.0.1:-1"}`, i) + "\n" + config,
			Adjust: func(o *server.Options) { o.Routes = server.RoutesFromStr(route) },
		}))
		route = "nats://" + members[0].NATS().ClusterAddr().String()
	}
	return members
}

func TestOrderAndAnchorsOutlastAChangeOfLeader(t *testing.T) {
	t.Parallel()
	members := startCluster(t, "")
	srv := members[0]
	eventually(t, "the cluster creates a stream", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := srv.JetStream().CreateStream(ctx, natsjs.StreamConfig{Name: "UP", Subjects: []string{"up.>"}, Replicas: 3, AllowBatchPublish: true})
		return err == nil
	})
	s := connect(t, srv.URL(), jetstream.Options{StallTimeout: 5 * time.Second})
	messages := numbered("up.a", 1, 4000)
	var a transport.Anchor
	eventually(t, "the first messages are stored", func() bool {
		seq, err := s.Send(within(t), "UP", &source{messages: messages[:100]})
		if err == nil {
			a, err = s.Anchor(within(t), "UP", seq)
		}
		return err == nil
	})
	q := transport.Query{Name: "r", Filter: "up.>"}
	r := read(t, s, q)
	r.expect(messages[:100])
	r.stop()

	done, stepped := 100, false
	eventually(t, "all are stored", func() bool {
		src := &source{messages: messages[done:]}
		src.onNext = func() {
			if src.taken > 1000 && !stepped {
				stepped = true
				check(t, srv.Conn().PublishRequest("$JS.API.STREAM.LEADER.STEPDOWN.UP", "ignored", nil))
			}
		}
		_, err := s.Send(within(t), "UP", src)
		done += src.acked
		return err == nil
	})
	eventually(t, "the anchor can be checked", func() bool {
		held, err := s.Holds(within(t), a)
		if err == nil && !held {
			t.Fatal("the anchor does not hold")
		}
		return err == nil
	})
	q.After = r.last.Position
	r = read(t, s, q)
	r.expect(messages[100:])
	if r.first.Reset {
		t.Error("the reader started over")
	}
}

func TestItWorksWithTheInstalledServer(t *testing.T) {
	t.Parallel()
	s := connect(t, natstest.StartInstalled(t), jetstream.Options{Streams: append([]jetstream.StreamConfig{
		{Name: "JOBS", Subjects: []string{"jobs"}, Retention: natsjs.WorkQueuePolicy},
		{Name: "NEWS", Subjects: []string{"news"}, Retention: natsjs.InterestPolicy},
		{Name: "SMALL", Subjects: []string{"small"}, MaxMsgs: 3, Discard: natsjs.DiscardNew},
	}, upStream...)})
	roundTrip(t, s)

	began := time.Now()
	q := transport.Query{Name: "r", Filter: "up.n1.a", StartLast: 5}
	r := read(t, s, q)
	r.expect(numbered("up.n1.a", 296, 300))
	if r.first.Now.Before(began) || r.first.Now.After(time.Now()) {
		t.Errorf("the broker's time is given as %v", r.first.Now)
	}
	q.After = r.last.Position
	later := numbered("up.n1.a", 301, 303)
	later[1].Data = make([]byte, 900_000)
	send(t, s, later)
	r = read(t, s, q)
	r.expect(later)
	read(t, s, transport.Query{Filter: "up.>", StartTime: r.last.Position.Time}).expect(later[2:])

	for _, subject := range []string{"jobs", "news"} {
		q := transport.Query{Name: "r", Filter: subject}
		read(t, s, q).stop()
		send(t, s, numbered(subject, 1, 5))
		read(t, s, q).expect(numbered(subject, 1, 5))
	}

	// A message that was refused must not pass for a duplicate when resent.
	for range 2 {
		src := &source{messages: numbered("small", 1, 5)}
		_, err := s.Send(within(t), "SMALL", src)
		wantError(t, err, "is full")
		if src.acked != 3 {
			t.Errorf("%d were acknowledged, want 3", src.acked)
		}
	}
}
