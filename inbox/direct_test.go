package inbox_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func direct(r *inbox.Route) { r.Direct = true }

func (n *node) tryPut(messages ...transport.Message) (stored int, err error) {
	ctx := context.Background()
	err = n.db.Update(ctx, func(t tx) (err error) {
		stored, err = n.Put(ctx, t, "r", messages)
		return err
	})
	return stored, err
}

func (n *node) put(messages ...transport.Message) {
	n.t.Helper()
	if stored, err := n.tryPut(messages...); stored != len(messages) {
		n.t.Fatalf("%d of %d messages were put: %v", stored, len(messages), err)
	}
}

// claimOnly claims all that is free to run, which must be one message with this payload.
func (n *node) claimOnly(want string) (lease string) {
	n.t.Helper()
	got, err := n.Claim(context.Background(), "r", inbox.ClaimOptions{Max: 10})
	if err != nil || len(got) != 1 || string(got[0].Data) != want {
		n.t.Fatalf("the claim gave %v, %v; want only %s", got, err, want)
	}
	return got[0].Lease
}

func TestADirectRouteTakesOnlyWhatIsPutIntoIt(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.script()
		n.ok(n.open().Handle(route(direct), n.record))
		n.ok(n.Register(inbox.Route{Name: "own", Subject: "s.own", Local: true}))
		if n.Wants("s.x") {
			t.Error("the route wants the node's own messages")
		}
		n.deliver(on("s.own", msg("enqueued")))
		n.put(on("s.own", keyed("put", "k")))
		n.run()
		if s := n.reach(counts{done: 1}); s.Bytes != 0 || n.status("own").Pending != 1 {
			t.Errorf("the route keeps %d bytes, and the local one has %+v", s.Bytes, n.status("own"))
		}
		n.wrote("put")
		n.is(n.db.Update(t.Context(), func(t tx) error { _, err := n.Put(context.Background(), t, "own", nil); return err }), store.ErrConflict)
		n.is(n.Register(inbox.Route{Name: "both", Subject: ">", Direct: true, Ordered: true}), store.ErrInvalid)
	})
}

func TestAMessageThatIsPutReplacesItsKeysEarlierOneInEveryPhase(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		ctx := t.Context()
		n.ok(n.open().Register(route(direct, func(r *inbox.Route) { r.Backoff, r.MaxBackoff = time.Hour, time.Hour })))
		n.put(keyed("fresh", "k"), keyed("retried", "k"))
		n.ok(n.Fail(ctx, n.claimOnly("retried"), errBoom))
		n.put(keyed("dead", "k"))
		n.ok(n.Fail(ctx, n.claimOnly("dead"), inbox.Permanent(errBoom)))
		n.reach(counts{dead: 1, duplicates: 2})

		n.put(keyed("leased", "k"))
		lease := n.claimOnly("leased")
		n.put(keyed("waiting", "k"), keyed("other", "j"))
		n.ok(n.done(n.claimOnly("other")))
		n.put(keyed("last", "k"))
		n.ok(n.Fail(ctx, lease, inbox.Permanent(errBoom)))
		n.ok(n.done(n.claimOnly("last")))
		n.reach(counts{done: 2, duplicates: 5})
	})
}

func TestAMessageThatFailsInABatchGivesWayToOneThatWasPutMeanwhile(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		resume := make(chan struct{})
		c := calls{answer: func(batch []string) error {
			if batch[0] != "old" {
				return nil
			}
			<-resume
			return inbox.FailedAt(0, inbox.Permanent(errBoom))
		}}
		n.ok(n.open().HandleBatch(route(direct), c.handle))
		n.put(keyed("old", "k"))
		n.run()
		n.reach(counts{processing: 1})
		n.put(keyed("new", "k"))
		close(resume)
		n.reach(counts{done: 1, duplicates: 1})
	})
}

func TestTwoSpellingsOfAUUIDAreTwoKeysOfADirectRoute(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		const uuid = "123e4567-e89b-12d3-a456-426614174000"
		n.ok(n.open().Register(route(direct, oneTry)))
		n.put(keyed("lower", uuid))
		n.ok(n.Fail(t.Context(), n.claimOnly("lower"), errBoom))
		n.put(keyed("upper", strings.ToUpper(uuid)))
		n.ok(n.done(n.claimOnly("upper")))
		n.reach(counts{done: 1, dead: 1})
	})
}

func TestPutStopsAtTheBacklogAndTheQuotaButADeadLetterMakesRoomForItsSuccessor(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.cfg.Quota = 10_000
		n.ok(n.open().Register(route(direct, oneTry, func(r *inbox.Route) { r.MaxBacklog = 1 })))
		large := strings.Repeat("x", 6000)
		if stored, err := n.tryPut(keyed(large, "k"), keyed("second", "j")); stored != 1 || err != nil {
			t.Fatalf("%d were put, with the error %v", stored, err)
		}
		_, err := n.tryPut(keyed("second", "j"))
		n.is(err, store.ErrFull)
		n.ok(n.Fail(t.Context(), n.claimOnly(large), errBoom))
		_, err = n.tryPut(keyed(large, "j"))
		n.is(err, store.ErrFull)
		n.put(keyed(large+"y", "k"))
		n.reach(counts{pending: 1, duplicates: 1})
	})
}
