package jetstream_test

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

var managedUp = jetstream.StreamConfig{Name: "UP", Description: streamctl.Mark, Subjects: []string{"up.>"}, Discard: natsjs.DiscardNew, AllowDirect: true}

func TestAStreamOnAnOldServerIsScannedAndChanged(t *testing.T) {
	t.Parallel()
	s := connect(t, natstest.StartInstalled(t), jetstream.Options{Streams: []jetstream.StreamConfig{managedUp}})
	ctx, ctl := within(t), s.(streamctl.Provider).Control()
	send(t, s, numbered("up.n1.a", 1, 8))
	check(t, ctl.AnnounceHoles(ctx, "UP", true))
	check(t, ctl.Resize(ctx, "UP", 1e6))
	check(t, ctl.Delete(ctx, "UP", []uint64{3, 5, 5, 6, 8}))
	for before, want := range []uint64{0, 0, 1} {
		if n, err := ctl.Purge(ctx, "UP", "", uint64(before)); n != want || err != nil {
			t.Errorf("a purge before %d took %d messages: %v", before, n, err)
		}
	}
	var seen []uint64
	check(t, ctl.Scan(ctx, "UP", "", 1, func(m streamctl.Message) bool {
		seen = append(seen, m.Seq)
		return true
	}))
	info, err := ctl.Describe(ctx, "UP")
	check(t, err)
	if !slices.Equal(seen, []uint64{2, 4, 7}) || !info.Managed || !info.Fills || !info.AnnouncesHoles || info.Limit != 1e6 {
		t.Errorf("scanned %v of %+v", seen, info)
	}
}

func TestAPackingNodeTellsAFreedAnchorFromALostOne(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{})
	ctl := connect(t, srv.URL(), jetstream.Options{Streams: []jetstream.StreamConfig{managedUp}})
	send(t, ctl, numbered("up.n2.a", 1, 1))
	opts := jetstream.Options{
		OwnSubjects: []string{"up.n1.>"}, Consumers: map[string][]string{"up.n1.>": {"n1-a"}}, Pack: jetstream.PackOptions{Prefix: "up.n1"},
	}
	put := func(id ids.ID) uint64 {
		return srv.Publish(transport.Message{Subject: "up.n1.a", Headers: map[string]string{wire.ID: id.String()}})
	}
	earlier, anchored := put(ids.ID{N: 1}), put(ids.ID{N: 2})
	a, err := connect(t, srv.URL(), opts).Anchor(within(t), "UP", anchored)
	check(t, err)
	put(ids.ID{Series: ids.Series{7}, N: 1}) // of another lane

	for _, step := range []struct {
		gone  uint64
		holds bool
	}{{anchored, false}, {earlier, true}} {
		check(t, ctl.(streamctl.Provider).Control().Delete(within(t), "UP", []uint64{step.gone}))
		if got := holds(t, connect(t, srv.URL(), opts), a); got != step.holds {
			t.Errorf("without message %d, the anchor holds: %v", step.gone, got)
		}
	}
}

func TestAPurgeByFilterOnAnOldServerMovesNoConsumerPastOtherSubjects(t *testing.T) {
	t.Parallel()
	url := natstest.StartInstalled(t)
	s := connect(t, url, jetstream.Options{Streams: []jetstream.StreamConfig{managedUp}})
	send(t, s, numbered("up.n2.a", 1, 3))
	send(t, s, numbered("up.n1.a", 4, 6))
	nc, err := nats.Connect(url)
	check(t, err)
	defer nc.Close()
	js, err := natsjs.New(nc)
	check(t, err)
	archive, err := js.CreateConsumer(within(t), "UP", natsjs.ConsumerConfig{Durable: "archive"})
	check(t, err)

	purged, err := s.(streamctl.Provider).Control().Purge(within(t), "UP", "up.n1.>", 6)
	check(t, err)
	next, err := archive.Next()
	check(t, err)
	if meta, _ := next.Metadata(); purged != 2 || meta.Sequence.Stream != 1 {
		t.Errorf("%d were purged, and the consumer goes on at %d", purged, meta.Sequence.Stream)
	}
}
