package inbox_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func TestHandOverCanSettleItsOwnAndEarlierMessages(t *testing.T) {
	for name, isLocal := range map[string]bool{"local": true, "linked": false} {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(t *testing.T, n *node) {
				stream, r := n.script(), route(func(r *inbox.Route) { r.Local, r.Concurrency = isLocal, 2 })
				n.ok(n.open().HandOver(r, func(ctx context.Context, tx tx, m inbox.Message) error {
					err := errors.Join(m.Once(string(m.Data)), n.record(ctx, tx, m))
					switch string(m.Data) {
					case "keep":
						return err
					case "dead":
						return errors.Join(err, n.Settle(ctx, tx, m.Lease, inbox.Dead, errBoom))
					case "undone":
						return errors.Join(err, n.Done(ctx, tx, m.Lease), errBoom)
					}
					all, listErr := n.Handed(tx, "r")
					for _, h := range all {
						err = errors.Join(err, n.Done(ctx, tx, h.Lease))
					}
					return errors.Join(err, listErr)
				}))
				send := map[bool]func(...transport.Message){true: n.deliver, false: stream.publish}[isLocal]
				send(keyed("a1", "a"), keyed("keep", "a"), keyed("a3", "a"), msg("dead"), msg("undone"), msg("all"))
				n.run()
				n.reach(counts{done: 4, dead: 2})
				n.wrote("a1", "keep", "dead", "all", "a3")
				n.dropAll(inbox.DeadOptions{}, 2)
				if s := n.open().status("r"); s.Damaged != 0 || s.Bytes != s.MemoryBytes || len(n.handed()) != 0 {
					t.Errorf("after a restart the status is %+v", s)
				}
			})
		})
	}
}

func TestOnSettleCanSettleAnotherMessageOfItsRoute(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		var claimed []inbox.Message
		n.script().publish(msg("a"), msg("b"))
		n.open().OnSettle(func(ctx context.Context, tx tx, s inbox.Settlement) error {
			if string(s.Message.Data) == "b" {
				return nil
			}
			return n.Done(ctx, tx, claimed[1].Lease)
		})
		n.ok(n.Register(route()))
		n.run()
		claimed = n.claim(patience, "a", "b")
		n.ok(n.done(claimed[0].Lease))
		n.reach(counts{done: 2})
	})
}

func TestCallsInsideAHandlerWorkOrAreRefused(t *testing.T) {
	onEngines(t, func(t *testing.T, n *node) {
		n.script().publish(msg("a"))
		n.ok(n.open().Register(inbox.Route{Name: "pulled", Subject: "t"}))
		n.ok(n.HandOver(route(), func(ctx context.Context, tx tx, m inbox.Message) error {
			_, claimErr := n.Claim(ctx, "pulled", inbox.ClaimOptions{Wait: time.Hour})
			_, _, retryErr := n.RetryAllDead(ctx, "r", inbox.DeadOptions{})
			_, dropErr := n.DropAllDead(ctx, "r", inbox.DeadOptions{})
			for name, err := range map[string]error{
				"Claim": claimErr, "RetryAllDead": retryErr, "DropAllDead": dropErr, "Fail": n.Fail(ctx, m.Lease, errBoom),
				"RetryDead": n.RetryDead(ctx, "r", 1), "DropDead": n.DropDead(ctx, "r", 1),
				"StepOver": n.StepOver(ctx, "r", "", "k"), "Rewind": n.Rewind(ctx, "r", inbox.RewindOptions{}),
			} {
				if !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), "transaction") {
					t.Errorf("%s gave the error %v", name, err)
				}
			}
			_, statusErr := n.Status(ctx)
			_, listErr := n.List(ctx, "r", inbox.ListOptions{})
			_, lookupErr := n.Lookup(ctx, "r", m.Seq)
			return errors.Join(statusErr, listErr, lookupErr, n.Done(ctx, tx, m.Lease))
		}))
		n.run()
		n.reach(counts{done: 1})
	})
}

func TestARouteSaysWhenItWaitsForHandOversOrAnothersHandler(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		says := func(cause string) {
			n.until("r", func(s inbox.RouteStatus) bool { return strings.Contains(s.Stalled, cause) })
		}
		release := make(chan struct{})
		defer close(release)
		n.ok(n.open().HandOver(route(local, func(r *inbox.Route) { r.Concurrency = 1 }), succeed))
		n.ok(n.Handle(inbox.Route{Name: "slow", Subject: "slow", Local: true, Timeout: 1}, func(context.Context, tx, inbox.Message) error {
			<-release
			return nil
		}))
		n.run()
		n.deliver(msg("a"), msg("b"))
		says("handed over and not settled")
		n.deliver(on("slow", msg("")))
		says("route slow is past its timeout")
	})
}
