package inbox_test

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// asking is numbered for a message that asks for a receipt.
func asking(n int, headers ...string) transport.Message {
	return numbered(n, append(headers, wire.Receipt, "1")...)
}

// noteReceipts writes each receipt to the journal, as its message's number and
// its outcome.
func (n *node) noteReceipts() *node {
	n.OnReceipt(func(_ context.Context, tx tx, r inbox.Receipt) error {
		if (r.Err == nil) != (r.Outcome == inbox.Done) {
			return n.write(tx, fmt.Sprintf("%s with the error %v", r.Outcome, r.Err))
		}
		return n.write(tx, r.MessageID[strings.LastIndex(r.MessageID, ".")+1:]+" "+string(r.Outcome))
	})
	return n
}

func succeed(context.Context, tx, inbox.Message) error { return nil }

func TestARepeatSharesTheOutcomeOfItsEvent(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		stream := n.script()
		var settled atomic.Int64
		start := func() {
			n.open().noteReceipts().OnSettle(func(context.Context, tx, inbox.Settlement) error {
				settled.Add(1)
				return nil
			})
			n.ok(n.Register(route()))
			n.run()
		}
		start()
		stream.publish(numbered(1, wire.Event, "e"), asking(2, wire.Event, "e"), numbered(3, wire.Event, "e"))
		n.reach(counts{pending: 1, duplicates: 2})
		n.wrote()

		start()
		n.ok(n.Fail(t.Context(), n.claim(patience, "1")[0].Lease, inbox.Permanent(errBoom)))
		stream.publish(asking(4, wire.Event, "e"))
		n.reach(counts{dead: 1, duplicates: 3})
		n.wrote("2 dead", "4 dead")

		n.ok(n.RetryDead(t.Context(), "r", 1))
		n.ok(n.done(n.claim(patience, "1")[0].Lease))
		stream.publish(asking(5, wire.Event, "e"), asking(5, wire.Event, "e"))
		n.reach(counts{done: 1, duplicates: 5})
		n.ok(n.Rewind(t.Context(), "r", inbox.RewindOptions{}))
		s := n.reach(counts{done: 1, duplicates: 11})
		n.wrote("2 dead", "4 dead", "2 done", "4 done", "5 done")
		if settled.Load() != 2 || s.Bytes != s.MemoryBytes {
			t.Errorf("OnSettle was called %d times, want 2; the status is %+v", settled.Load(), s)
		}
	})
}

func TestARepeatOfAnEventThatWasNeverAppliedIsNotDone(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().noteReceipts().Handle(route(local), succeed))
		n.deliver(asking(1, wire.Event, "late", wire.TTL, "0s"), msg("rotten", wire.Event, "rotten"), asking(2, wire.Event, "rotten"))
		n.damage(func(key, value []byte) bool { return key == nil && bytes.Contains(value, []byte("rotten")) })
		n.run()
		n.reach(counts{dead: 2, duplicates: 1})
		n.deliver(asking(3, wire.Event, "late"), asking(4, wire.Event, "rotten"))
		n.dropAll(inbox.DeadOptions{}, 2)
		n.deliver(asking(5, wire.Event, "late"), asking(6, wire.Event, "rotten"))
		n.wrote("1 expired", "2 dead", "3 expired", "4 dead", "5 dead", "6 dead")
		if s := n.status("r"); s.Bytes != s.MemoryBytes {
			t.Errorf("an empty route holds more than its memory: %+v", s)
		}
	})
}

func TestARebuiltLedgerGivesNoNewEventTheOutcomeOfAnOldOne(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		start := func() {
			n.ok(n.open().noteReceipts().Handle(route(local), succeed))
			n.run()
		}
		start()
		n.deliver(msg("", wire.Event, "applied"))
		n.reach(counts{done: 1})
		n.damage(func(key, _ []byte) bool { return len(key) > 1 && key[0] == layout.Inbox && key[1] == 'r' })
		start()
		n.deliver(msg("", wire.Event, "late", wire.TTL, "0s"))
		n.reach(counts{dead: 1})
		n.deliver(asking(1, wire.Event, "late"), asking(2, wire.Event, "applied"))
		n.wrote("1 expired", "2 done")
	})
}

func TestRepeatsPastTheLimitAreTurnedAwayOldestFirst(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		n.ok(n.open().noteReceipts().Handle(route(local), succeed))
		want := []string{"2 dead", "3 dead", "1 done"}
		var all []transport.Message
		for i := 1; i <= 103; i++ {
			all = append(all, asking(i, wire.Event, "e"))
			if i > 3 {
				want = append(want, strconv.Itoa(i)+" done")
			}
		}
		n.deliver(all...)
		n.run()
		n.reach(counts{done: 1, duplicates: 102})
		n.wrote(want...)
	})
}

func TestADeadLetterThatTurnsOutToBeARepeatGetsItsEventsReceipt(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().noteReceipts().Handle(route(local, func(r *inbox.Route) { r.EventID = inbox.JSONField("id") }), succeed))
		n.run()
		n.deliver(msg(`{"id":"e"}`), asking(1, "Id", "e"))
		n.reach(counts{done: 1, dead: 1})
		n.ok(n.open().noteReceipts().Handle(route(local, func(r *inbox.Route) { r.EventID = inbox.Header("Id") }), succeed))
		n.ok(n.RetryDead(t.Context(), "r", 2))
		n.reach(counts{done: 1, duplicates: 1})
		n.wrote("1 dead", "1 done")
	})
}

func TestRepeatsOfADeadLetterThatTurnsOutToBeARepeatAreLetGo(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.ok(n.open().noteReceipts().Handle(route(local, func(r *inbox.Route) { r.EventID = inbox.JSONField("id") }), succeed))
		n.run()
		n.deliver(msg(`{"id":"e"}`), msg("unreadable", "Id", "e", wire.Event, "x"), asking(1, wire.Event, "x"))
		n.reach(counts{done: 1, dead: 1, duplicates: 1})
		n.ok(n.open().noteReceipts().Handle(route(local, func(r *inbox.Route) { r.EventID = inbox.Header("Id") }), succeed))
		n.ok(n.RetryDead(t.Context(), "r", 2))
		if s := n.reach(counts{done: 1, duplicates: 2}); s.Bytes != s.MemoryBytes {
			t.Errorf("an empty route holds more than its memory: %+v", s)
		}
	})
}

func TestAVersionThatWasPassedOverIsNotDone(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		step := func(number, version int, headers ...string) transport.Message {
			return asking(number, append(headers, wire.Key, "a", wire.Version, strconv.Itoa(version))...)
		}
		n.ok(n.open().noteReceipts().Handle(route(local, strict), succeed))
		n.run()
		n.deliver(step(1, 1), step(2, 4), step(3, 5, wire.TTL, "0s"))
		n.reach(counts{done: 1, pending: 2, waiting: 2})
		n.ok(n.StepOver(t.Context(), "r", "n1", "a"))
		n.reach(counts{done: 2, dead: 1})
		for version := range 6 {
			n.deliver(step(10+version, version))
		}
		n.reach(counts{done: 2, dead: 1, duplicates: 6})
		n.wrote("1 done", "2 done", "3 expired", "10 dead", "11 done", "12 dead", "13 dead", "14 done", "15 dead")
	})
}

func TestADamagedMessageGetsAReceiptOnlyUnderItsOwnID(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		n.ok(n.open().noteReceipts().Handle(route(local), succeed))
		n.deliver(asking(1, "Note", "rotten"), asking(2))
		n.damageAt(func(key, value []byte) int {
			if key != nil {
				return -1
			}
			if at := bytes.Index(value, []byte(id(1, 2))); at >= 0 {
				return at + len(id(1, 2)) - 1
			}
			return bytes.Index(value, []byte("rotten"))
		})
		n.run()
		n.reach(counts{dead: 2})
		n.wrote("1 dead")
	})
}

func TestReceiptsThatDoNotFitOneTransactionGoInSeveral(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		stream := n.script()
		// Like an outbox with room for three, which is sent between transactions.
		var last tx
		var held int
		n.open().OnReceipt(func(_ context.Context, tx tx, _ inbox.Receipt) error {
			if tx != last {
				last, held = tx, 0
			}
			held++
			if held > 3 {
				return store.ErrFull
			}
			return nil
		})
		n.ok(n.noteReceipts().Handle(route(), succeed))
		n.run()
		stream.publish(numbered(100, wire.Event, "e"))
		n.reach(counts{done: 1})
		var all []transport.Message
		var want []string
		for i := range 8 {
			all = append(all, asking(i+1, wire.TTL, "0s"), asking(i+11, wire.Event, "e"))
			want = append(want, fmt.Sprint(i+1, " expired"), fmt.Sprint(i+11, " done"))
		}
		stream.publish(all...)
		n.reach(counts{done: 1, dead: 8, duplicates: 8})
		n.wroteInAnyOrder(want)
	})
}
