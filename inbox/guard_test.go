package inbox_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func TestEventIDs(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 20_000)
	for _, c := range []struct {
		name   string
		adjust func(*inbox.Route)
		send   []transport.Message
		want   []string
	}{
		{"a resend and a replay are duplicates", nil,
			[]transport.Message{numbered(1), numbered(1), msg("again", wire.ID, id(1, 1)+".r7")}, []string{"1"}},
		{"a hole stays open for a late message", nil,
			[]transport.Message{numbered(1), numbered(3), numbered(2), numbered(3), numbered(2), numbered(1)}, []string{"1", "3", "2"}},
		{"equal payloads are two messages", nil,
			[]transport.Message{msg("a"), msg("a"), msg("a", wire.ID, "1"), msg("a", wire.ID, "2"), msg("b", wire.ID, "2")}, []string{"a", "a", "a", "a"}},
		{"an event under a new message ID is a duplicate", nil,
			[]transport.Message{numbered(1, wire.Event, "e"), numbered(2, wire.Event, "e")}, []string{"1"}},
		{"each sender has its own events", nil,
			[]transport.Message{msg("a", wire.Event, "bc", wire.From, "a"), msg("b", wire.Event, "bc", wire.From, "b"), msg("c", wire.Event, "c", wire.From, "ab")}, []string{"a", "b", "c"}},
		{"unless they are global", func(r *inbox.Route) { r.Global = true },
			[]transport.Message{msg("a", wire.Event, "e", wire.From, "a"), msg("b", wire.Event, "e", wire.From, "b")}, []string{"a"}},
		{"an event ID is not a message ID", nil,
			[]transport.Message{msg("a", wire.Event, "7"), msg("b", wire.ID, "7")}, []string{"a", "b"}},
		{"long IDs count in full", nil,
			[]transport.Message{msg("a", wire.Event, long+"1"), msg("b", wire.Event, long+"2"), msg("c", wire.Event, long+"1")}, []string{"a", "b"}},
		{"a header of any case", func(r *inbox.Route) { r.EventID = inbox.Header("Ce-Id") },
			[]transport.Message{msg("a", "ce-id", "1"), msg("b", "Ce-Id", "1"), msg("c")}, []string{"a", "c"}},
		{"a JSON number keeps every digit", func(r *inbox.Route) { r.EventID = inbox.JSONField("e.id") },
			[]transport.Message{msg(`{"e":{"id":9007199254740992}}`), msg(`{"e":{"id":9007199254740993}}`), msg(`{"e":{"id": 9007199254740993 },"x":1}`), msg(`{"e":null}`)},
			[]string{`{"e":{"id":9007199254740992}}`, `{"e":{"id":9007199254740993}}`, `{"e":null}`}},
		{"the newest version wins", func(r *inbox.Route) { r.Versions = inbox.NewestWins },
			[]transport.Message{versioned("a", 2), versioned("a", 1), versioned("b", 1), versioned("a", 2), keyed("plain", "a"), versioned("a", 9)}, []string{"a2", "b1", "plain", "a9"}},
		{"strict versions wait", strict,
			[]transport.Message{versioned("a", 3), versioned("a", 2), versioned("a", 2), versioned("b", 1), versioned("a", 1)}, []string{"b1", "a1", "a2", "a3"}},
		{"versions from a payload", func(r *inbox.Route) { strict(r); r.KeyVersion = inbox.JSONKeyVersion("k", "v") },
			[]transport.Message{msg(`{"k":"a","v":2}`), msg(`{"k":"a","v":"1"}`)}, []string{`{"k":"a","v":"1"}`, `{"k":"a","v":2}`}},
	} {
		t.Run(c.name, func(t *testing.T) {
			onEngines(t, func(_ *testing.T, n *node) {
				r := route()
				if c.adjust != nil {
					c.adjust(&r)
				}
				stream := n.script()
				n.ok(n.open().Handle(r, n.record))
				n.run()
				stream.publish(c.send...)
				applied, sent := uint64(len(c.want)), uint64(len(c.send))
				n.reach(counts{done: applied, duplicates: sent - applied})

				n.ok(n.open().Handle(r, n.record))
				n.ok(n.Rewind(context.Background(), "r", inbox.RewindOptions{}))
				n.run()
				n.reach(counts{done: applied, duplicates: 2*sent - applied})
				n.wrote(c.want...)
			})
		})
	}
}

func TestBusinessKeyIsTakenOnlyByACommit(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		var kept inbox.Message
		n.ok(n.open().Handle(route(local, oneTry), func(ctx context.Context, tx tx, m inbox.Message) error {
			kept = m
			if err := n.record(ctx, tx, m); err != nil {
				return err
			}
			if err := m.Once(m.Headers["Order"]); err != nil || string(m.Data) != "fails" {
				return err
			}
			return errBoom
		}))
		n.deliver(msg("fails", "Order", "1"), msg("a", "Order", "1"), msg("b", "Order", "1"), msg("c", "Order", "2"), msg("no key"))
		n.run()
		s := n.reach(counts{done: 2, duplicates: 1, dead: 2})
		n.wrote("a", "c")
		if s.MemoryBytes == 0 {
			t.Error("business keys count for nothing toward the quota")
		}
		n.stop()
		n.is(kept.Once("late"), store.ErrInvalid)
	})
}

func TestUnreadableIdentityMakesADeadLetterThatAMendedRouteCanRetry(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream := n.script()
		n.ok(n.open().Handle(route(func(r *inbox.Route) {
			r.EventID = func(m inbox.Message) (string, error) {
				return string(m.Data[:1]), map[bool]error{true: errBoom}[m.Data[1] == '!']
			}
		}), n.record))
		n.run()
		stream.publish(msg("a."), msg("a!"), msg("b!"), msg(""), msg("c.", wire.TTL, "soon"))
		n.reach(counts{done: 1, dead: 4})
		for i, want := range []string{"event ID: boom", "event ID: boom", "panic", wire.TTL} {
			if got := n.deadLetters()[i].Errors[0]; !strings.Contains(got, want) {
				t.Errorf("dead letter %d says %q, want %q", i, got, want)
			}
		}
		n.is(n.RetryDead(t.Context(), "r", 2), store.ErrInvalid)

		n.ok(n.open().Handle(route(func(r *inbox.Route) {
			r.EventID = func(m inbox.Message) (string, error) { return string(m.Data[:1]), nil }
		}), n.record))
		n.run()
		n.ok(n.RetryDead(t.Context(), "r", 2))
		n.ok(n.RetryDead(t.Context(), "r", 3))
		n.reach(counts{done: 2, duplicates: 1, dead: 2})
		n.wrote("a.", "b!")
	})
}

func TestMissingVersionShowsAndCanBeSteppedOver(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Handle(route(local, strict), n.record))
		n.run()
		n.deliver(versioned("a", 1), versioned("a", 5), versioned("a", 4), versioned("a", 7))
		s := n.reach(counts{done: 1, pending: 3, waiting: 3})
		if want := (inbox.MissingVersion{Sender: "n1", Key: "a", Version: 2, Next: 4}); len(s.MissingVersions) != 1 || s.MissingVersions[0] != want || !strings.Contains(s.Stalled, "version 2") {
			t.Fatalf("the status is %+v, want %+v missing", s, want)
		}
		n.is(n.StepOver(t.Context(), "r", "n1", "b"), store.ErrNotFound)
		n.ok(n.StepOver(t.Context(), "r", "n1", "a"))
		n.reach(counts{done: 3, pending: 1, waiting: 1})
		n.deliver(versioned("a", 2), versioned("a", 6))
		if s = n.reach(counts{done: 5, duplicates: 1}); len(s.MissingVersions) != 0 || s.Stalled != "" {
			t.Errorf("the status is %+v, want nothing missing", s)
		}
		n.wrote("a1", "a4", "a5", "a6", "a7")
	})
}

func TestMissingVersionShowsBeforeAnyoneClaims(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().Register(route(local, strict)))
		n.run()
		for i, key := range []string{"a", "b"} {
			n.deliver(versioned(key, 2))
			n.until("r", func(s inbox.RouteStatus) bool { return len(s.MissingVersions) == i+1 })
		}
		n.ok(n.StepOver(t.Context(), "r", "n1", "a"))
		n.reach(counts{pending: 2, waiting: 1})
	})
}

func TestStaleStrictVersionDoesNotWaitBehindADeadLetter(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		n.ok(n.open().Handle(route(local, strict, oneTry), func(_ context.Context, _ tx, m inbox.Message) error {
			return map[uint64]error{2: errBoom}[m.Version]
		}))
		n.deliver(versioned("a", 1), versioned("a", 2), versioned("a", 1), versioned("a", 2))
		n.run()
		n.reach(counts{done: 1, dead: 1, duplicates: 1, pending: 1, waiting: 1})
	})
}

func TestHubScopesSeriesBySenderAndTellsDroppedFromMissing(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Prefixes, n.cfg.SenderInSubject = []string{"up"}, true
		stream := n.script()
		show := func(_ context.Context, tx tx, m inbox.Message) error {
			return n.write(tx, fmt.Sprintf("%s %s %s", m.Sender, m.Subject, m.Data))
		}
		n.ok(n.open().Handle(route(func(r *inbox.Route) { r.Subject = ">" }), show))
		n.ok(n.Register(inbox.Route{Name: "own", Subject: "*._edgepost.>"}))
		n.run()
		stream.publish(
			on("up.evil.x", numbered(1, wire.From, "a")),
			on("up.a.x", numbered(1)),
			on("up.a._edgepost.receipt", numbered(2)),
			on("up.a.x", numbered(9, wire.Dropped, "3")),
			on("up.a.x", numbered(9, wire.Dropped, "3")),
			on("up.a.x", msg("new", wire.ID, id(2, 1), wire.Dropped, "0,"+id(1, 11)+":2,junk:1,5")),
			on("up.a.x", numbered(7)),
		)
		s := n.reach(counts{done: 5, duplicates: 1})
		n.wrote("evil evil.x 1", "a a.x 1", "a a.x 9", "a a.x new", "a a.x 7")
		want := map[string]inbox.SenderStatus{"evil": {Received: 1}, "a": {Received: 5, Missing: 3, Dropped: 4}}
		if !maps.Equal(s.Senders, want) {
			t.Errorf("the senders are %+v, want %+v", s.Senders, want)
		}
		own, err := n.Claim(t.Context(), "own", inbox.ClaimOptions{Max: 9, Wait: patience})
		if err != nil || len(own) != 1 || own[0].Subject != "a._edgepost.receipt" {
			t.Errorf("the route for the node's own traffic got %+v, %v", own, err)
		}
	})
}

func TestRangesAgreeWithASet(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		n := scratchNode(t, rt, "bolt")
		defer n.shut()
		stream := n.script()
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		seen, dropped := map[int]bool{}, map[int]bool{}
		var want []string
		var sent, top int
		for range rapid.IntRange(1, 4).Draw(rt, "batches") {
			var batch []transport.Message
			for _, i := range rapid.SliceOfN(rapid.IntRange(1, 24), 1, 12).Draw(rt, "numbers") {
				drop := rapid.IntRange(0, min(i-1, 5)).Draw(rt, "dropped")
				for j := i - drop; j < i; j++ {
					dropped[j] = true
				}
				if !seen[i] {
					want = append(want, fmt.Sprint(i))
				}
				seen[i], top, sent = true, max(top, i), sent+1
				batch = append(batch, numbered(i, wire.Dropped, fmt.Sprint(drop)))
			}
			stream.publish(batch...)
			got := n.reach(counts{done: uint64(len(want)), duplicates: uint64(sent - len(want))}).Senders[""]
			maps.DeleteFunc(dropped, func(i int, _ bool) bool { return seen[i] })
			if tally := (inbox.SenderStatus{Received: uint64(len(seen)), Dropped: uint64(len(dropped)), Missing: uint64(top - len(seen) - len(dropped))}); got != tally {
				rt.Fatalf("the tally is %+v, want %+v", got, tally)
			}
		}
		n.wrote(want...)
	})
}

func TestIDsInARowTakeOneRangeAndFewCommits(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		const total = 3000
		stream := n.script()
		stream.publish(numbered(total / 2))
		n.ok(n.open().Handle(route(), func(context.Context, tx, inbox.Message) error { return nil }))
		n.run()
		one := n.reach(counts{done: 1}).Bytes
		var all []transport.Message
		for i := range total {
			all = append(all, numbered(i+1))
		}
		stream.publish(all...)
		if s := n.reach(counts{done: total, duplicates: 1}); s.Bytes != one {
			t.Errorf("%d IDs take %d bytes, and one took %d", total, s.Bytes, one)
		}
		if commits := n.commits.Load(); commits > total/3 {
			t.Errorf("%d messages took %d commits", total, commits)
		}
	})
}

func TestRewindPastWhatIsRememberedNeedsForce(t *testing.T) {
	for name, c := range map[string]struct {
		retention time.Duration
		message   func(int) transport.Message
	}{
		"aged event IDs": {time.Nanosecond, func(i int) transport.Message { return msg(fmt.Sprint(i), wire.Event, fmt.Sprint(i)) }},
		"evicted ranges": {0, func(i int) transport.Message { return msg(fmt.Sprint(i), wire.ID, id(1, 2*i)) }},
	} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				stream := n.script()
				n.open().SetMaxRanges(0)
				n.ok(n.Handle(route(func(r *inbox.Route) { r.Retention = c.retention }), n.record))
				n.run()
				var s inbox.RouteStatus
				for i := range 3 {
					stream.publish(c.message(i + 1))
					s = n.reach(counts{done: uint64(i + 1)})
				}
				if s.RemembersAfterSeq != 2 || !s.RemembersAfter.Equal(stream.stream[1].Time) {
					t.Fatalf("the route remembers after %d and %v, want message 2", s.RemembersAfterSeq, s.RemembersAfter)
				}
				for _, opts := range []inbox.RewindOptions{{}, {Seq: 2}, {Since: s.RemembersAfter}} {
					n.is(n.Rewind(t.Context(), "r", opts), store.ErrConflict)
				}
				n.ok(n.Rewind(t.Context(), "r", inbox.RewindOptions{Seq: 2, Force: true}))
				n.until("r", func(s inbox.RouteStatus) bool { return s.Done+s.Duplicates == 5 })
				if got := n.journal(); len(got) < 4 || got[3] != "2" {
					t.Errorf("the journal holds %q, want 2 applied again", got)
				}
			})
		})
	}
}

func TestKeysAreKeptForGoodUnlessTheRouteSaysOtherwise(t *testing.T) {
	for retention, want := range map[time.Duration]counts{0: {done: 1, duplicates: 1}, time.Nanosecond: {done: 2}} {
		t.Run(retention.String(), func(t *testing.T) {
			onEngines(t, func(_ *testing.T, n *node) {
				r := route(local, func(r *inbox.Route) { r.Versions, r.Retention, r.KeyRetention = inbox.NewestWins, 1, retention })
				n.ok(n.open().Handle(r, func(_ context.Context, _ tx, m inbox.Message) error { return m.Once("k") }))
				n.run()
				n.deliver(versioned("a", 1))
				n.reach(counts{done: 1})
				n.deliver(versioned("a", 1))
				n.reach(want)
			})
		})
	}
}
