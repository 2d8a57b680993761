package inbox_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/disktest"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func (n *node) publish(texts ...string) {
	for _, text := range texts {
		n.server.Publish(msg(text))
	}
}

func (n *node) stream(t *testing.T) natsjs.Stream {
	s, err := n.server.JetStream().Stream(t.Context(), "S")
	n.ok(err)
	return s
}

func TestRouteSkipsNothingWhateverBefallsItsStream(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.connect(t).open().Handle(route(), n.record))
		n.publish("1")
		snapshot := n.server.Snapshot()
		n.publish("2", "3")
		n.run()
		applied := func(want uint64) { n.until("r", func(s inbox.RouteStatus) bool { return s.Done == want }) }
		applied(3)

		n.stop()
		n.server.Restore(snapshot)
		n.publish("4", "5", "6")
		n.run()
		applied(6)

		n.server.DeleteStream("S")
		n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "read s.>") })
		n.server.CreateStream(streamS)
		n.publish("7")
		applied(7)

		n.stop()
		n.publish("gone", "gone too", "8")
		n.ok(n.stream(t).Purge(t.Context(), natsjs.WithPurgeKeep(1)))
		n.run()
		applied(8)
		n.wrote(numbers(8)...)
		if s := n.status("r"); s.Removed != 2 || s.Stalled != "" {
			t.Errorf("the status is %+v, want 2 removed", s)
		}
	})
}

func TestStreamsThatRemoveWhatWasConsumed(t *testing.T) {
	for _, retention := range []natsjs.RetentionPolicy{natsjs.WorkQueuePolicy, natsjs.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				s := streamS
				s.Adjust = func(c *natsjs.StreamConfig) { c.Retention = retention }
				n.ok(n.connect(t, s).open().Handle(route(), n.record))
				n.run()
				n.eventually(func() string { return map[bool]string{true: "it is not reading"}[n.commits.Load() == 0] })
				n.publish("1", "2")
				n.until("r", func(s inbox.RouteStatus) bool { return s.Done == 2 })
				n.ok(n.open().Handle(route(), n.record))
				n.publish("3")
				n.run()
				n.until("r", func(s inbox.RouteStatus) bool { return s.Done == 3 })
				n.eventually(func() string { return map[bool]string{true: "the stream is not empty"}[n.server.Count("S") > 0] })
				n.wrote("1", "2", "3")
			})
		})
	}
}

func TestARewindWhoseCommitIsInDoubtIsReadAtOnce(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.connect(t).publish("a")
		n.ok(n.open().Register(route()))
		n.run()
		n.reach(counts{pending: 1})
		n.eventually(func() string { return map[bool]string{true: "its commit is under way"}[n.commits.Load() < 2] })
		n.doubt.Store(true)
		n.is(n.Rewind(t.Context(), "r", inbox.RewindOptions{}), errBoom)
		n.reach(counts{pending: 1, duplicates: 1})
	})
}

func TestRewindRepeatsNothingUnlessToldToForget(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.connect(t).publish("old")
		n.ok(n.open().Handle(route(func(r *inbox.Route) { r.StartNew = true }), n.record))
		n.run()
		n.eventually(func() string { return map[bool]string{true: "it is not reading"}[n.commits.Load() == 0] })
		n.publish("a", "b")
		n.server.Publish(numbered(1))
		n.reach(counts{done: 3})

		rewind := func(opts inbox.RewindOptions) error { return n.Rewind(t.Context(), "r", opts) }
		n.is(rewind(inbox.RewindOptions{Seq: 9}), store.ErrInvalid)
		n.is(rewind(inbox.RewindOptions{Since: time.Now().Add(time.Hour)}), store.ErrInvalid)
		n.is(rewind(inbox.RewindOptions{Seq: 1, Since: time.Now()}), store.ErrInvalid)
		n.ok(rewind(inbox.RewindOptions{Seq: 4}))
		n.reach(counts{done: 3, duplicates: 1})
		n.ok(rewind(inbox.RewindOptions{Since: n.server.Messages("S")[2].Time}))
		n.reach(counts{done: 3, duplicates: 3})
		n.ok(rewind(inbox.RewindOptions{}))
		n.reach(counts{done: 4, duplicates: 6})
		n.ok(rewind(inbox.RewindOptions{Forget: true}))
		n.reach(counts{done: 8, duplicates: 6})
		n.wrote("a", "b", "1", "old", "old", "a", "b", "1")

		n.server.Publish(msg("stale", wire.TTL, "0s"))
		n.reach(counts{done: 8, duplicates: 6, dead: 1})
		n.is(rewind(inbox.RewindOptions{Forget: true}), store.ErrConflict)
	})
}

func TestNodeReadsUnderEachPrefixFromItsFloor(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		down := natstest.Stream{Name: "S", Subjects: []string{"down.>"}}
		n.connect(t, down)
		n.server.Publish(on("down.n1.cmd", msg("before")))
		n.server.Publish(on("down.all.cmd", msg("before")))
		info := n.stream(t).CachedInfo()
		n.cfg.Prefixes = []string{"down.n1", "down.all"}
		n.cfg.Floor = transport.Position{Stream: "S", Created: info.Created, Seq: info.State.LastSeq, Time: info.State.LastTime}
		n.ok(n.open().Handle(route(func(r *inbox.Route) { r.Subject = ">" }), func(_ context.Context, tx tx, m inbox.Message) error {
			return n.write(tx, m.Subject+" "+string(m.Data))
		}))
		n.run()
		for _, to := range []string{"n2", "n1._edgepost", "n1", "all"} {
			n.server.Publish(on("down."+to+".cmd", msg(to)))
		}
		n.reach(counts{done: 2})
		n.ok(n.Rewind(t.Context(), "r", inbox.RewindOptions{Since: info.Created}))
		n.reach(counts{done: 2, duplicates: 2})

		n.server.DeleteStream("S")
		n.server.CreateStream(down)
		n.server.Publish(on("down.n1.cmd", msg("anew")))
		n.reach(counts{done: 3, duplicates: 2})
		n.wroteInAnyOrder([]string{"cmd n1", "cmd all", "cmd anew"})
	})
}

func TestIdleInboxLeavesTheStoreAlone(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.connect(t).publish("a")
		start := func() {
			n.ok(n.open().Handle(route(), n.record))
			n.ok(n.HandleOutside(inbox.Route{Name: "outside", Subject: "s.>"}, func(context.Context, inbox.Message) error { return nil }))
			n.ok(n.Register(inbox.Route{Name: "pulled", Subject: "s.>"}))
			n.run()
		}
		// Nothing happening can only be seen by watching for a while.
		still := func() {
			n.eventually(func() string {
				before := n.calls.Load()
				time.Sleep(1200 * time.Millisecond)
				return map[bool]string{true: "the store is in use"}[n.calls.Load() != before]
			})
		}
		start()
		n.reach(counts{done: 1})
		n.until("outside", func(s inbox.RouteStatus) bool { return s.Done == 1 })
		n.until("pulled", func(s inbox.RouteStatus) bool { return s.Pending == 1 })
		n.stop()
		before := n.commits.Load()
		start()
		still()
		n.stop()
		if n.commits.Load() != before {
			t.Errorf("an idle run made %d commits", n.commits.Load()-before)
		}
	})
}

func TestFetchingStopsAtTheBacklogLimit(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.connect(t).publish(numbers(12)...)
		n.ok(n.open().Register(route(func(r *inbox.Route) { r.MaxBacklog = 5 })))
		n.run()
		if s := n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "backlog") && s.Pending > 0 }); s.Pending != 5 {
			t.Fatalf("%d are pending, want 5", s.Pending)
		}
		n.ok(n.open().Handle(route(func(r *inbox.Route) { r.MaxBacklog = 5 }), n.record))
		n.run()
		n.reach(counts{done: 12})
		n.wrote(numbers(12)...)
	})
}

func TestStuckRouteStaysWithinTheQuotaAndStopsNoOther(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Quota = 40_000
		stream := n.script()
		n.ok(n.open().Register(route()))
		n.ok(n.Handle(inbox.Route{Name: "other", Subject: "t"}, func(context.Context, tx, inbox.Message) error { return nil }))
		n.ok(n.Register(inbox.Route{Name: "near", Subject: "near", Local: true}))
		payload := strings.Repeat("x", 1000)
		for i := range 60 {
			stream.publish(msg(payload, wire.ID, id(1, i+1)))
		}
		n.run()
		n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "quota") && s.Pending >= 20 })
		for i := range 60 {
			stream.publish(on("t", msg(payload, wire.ID, id(2, i+1))))
		}
		n.until("other", func(s inbox.RouteStatus) bool { return s.Done == 60 })
		var err error
		for i := 0; err == nil && i < 60; i++ {
			err = n.db.Update(t.Context(), func(tx tx) error { return n.Deliver(t.Context(), tx, on("near", msg(payload))) })
		}
		n.is(err, store.ErrFull)
		if s, err := n.Status(t.Context()); err != nil || s.Bytes > s.Quota || s.Routes["near"].Pending == 0 {
			t.Errorf("the status is %+v, %v", s, err)
		}
		for range 60 {
			got, err := n.Claim(t.Context(), "r", inbox.ClaimOptions{Wait: patience, Lease: time.Hour})
			n.ok(err)
			n.ok(n.done(got[0].Lease))
		}
		n.reach(counts{done: 60})
	})
}

func TestEventIDsGiveWayBeforeTheyFillTheQuota(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Quota = 10_000
		stream := n.script()
		for i := range 300 {
			stream.publish(msg("", wire.Event, fmt.Sprint(i)))
		}
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		n.reach(counts{done: 300})
		stream.publish(msg("", wire.Event, "299"))
		if s := n.reach(counts{done: 300, duplicates: 1}); s.Bytes > n.cfg.Quota || s.RemembersAfterSeq == 0 {
			t.Errorf("the status is %+v", s)
		}
	})
}

func TestFullDiskBlamesNoMessageAndTheRouteRecovers(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.dir = disktest.Small(t, 48<<20)
		t.Cleanup(n.shut)
		stream, payload := n.script(), strings.Repeat("x", 20_000)
		n.ok(n.open().Handle(route(oneTry), func(_ context.Context, tx tx, m inbox.Message) error {
			return n.write(tx, m.Headers["N"]+" "+payload)
		}))
		filler := disktest.Fill(t, n.dir)
		want := numbers(600)
		for _, i := range want {
			stream.publish(msg("", "N", i))
		}
		n.run()
		n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, "full") })
		n.ok(os.Remove(filler))
		n.reach(counts{done: 600})
		for i, line := range n.journal() {
			if got, _, _ := strings.Cut(line, " "); got != want[i] {
				t.Fatalf("message %s was applied as number %s", got, want[i])
			}
		}
	})
}

func TestAMessageThatTheLinkCannotBringBecomesADeadLetterAndTheRouteGoesOn(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		const cause = "it is over the leaf node's max_payload"
		n.script().publish(msg("", transport.OmittedHeader, cause), msg("next"))
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		n.reach(counts{done: 1, dead: 1})
		n.wrote("next")
		if dead := n.deadLetters()[0]; !strings.Contains(dead.Errors[0], cause) {
			t.Errorf("got %q", dead.Errors)
		}
	})
}

func TestARouteIsNoSlowerToReadAfterManyBreaks(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		link := n.script()
		link.breaks.Store(40) // with a pause that grows, these outlast the test's patience
		link.publish(msg("through"))
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		n.reach(counts{done: 1})
	})
}
