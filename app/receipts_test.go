package app_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func (n *node) wantReceipts(id string, want ...app.Receipt) {
	n.t.Helper()
	var got []app.Receipt
	defer func() {
		if n.t.Failed() {
			n.t.Logf("got %+v, want %+v", got, want)
		}
	}()
	wait.Until(n.t, "the receipts have come", func() bool {
		var err error
		got, err = n.Receipts(n.t.Context(), id)
		must(n.t, err)
		return slices.Equal(got, want)
	})
}

func TestEachNodeThatTakesAMessageAnswersIt(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		id := hub.publish(outbox.Message{Subject: "all.open", Receipt: true})
		hub.publish(outbox.Message{Subject: "all.open"})

		route := inbox.Route{Name: "valve", Subject: ">"}
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode, Outbox: outbox.Config{Allow: []string{"readings"}}})
		must(t, n1.Handle(route, accept))
		n2 := w.start(app.Config{Name: "n2", Role: app.RoleNode})
		must(t, n2.Inbox().Register(route))
		done := app.Receipt{Node: "n1", Route: "valve", State: inbox.Done}
		claim := func() inbox.Message {
			msgs, err := n2.Inbox().Claim(t.Context(), "valve", inbox.ClaimOptions{Wait: wait.Patience})
			must(t, err)
			return msgs[0]
		}
		m := claim()
		must(t, n2.Inbox().Fail(t.Context(), m.Lease, inbox.Permanent(errors.New("stuck"))))
		hub.wantReceipts(id, done, app.Receipt{Node: "n2", Route: "valve", State: inbox.Dead, Error: "stuck"})

		must(t, n2.Inbox().RetryDead(t.Context(), "valve", m.Seq))
		for range 2 {
			lease := claim().Lease
			must(t, n2.db.Update(t.Context(), func(tx store.Data) error { return n2.Inbox().Done(t.Context(), tx, lease) }))
		}
		hub.wantReceipts(id, done, app.Receipt{Node: "n2", Route: "valve", State: inbox.Done})
		if n, routes := w.server.Count("UP"), hub.status().Inbox; n != 3 || len(routes) != 0 {
			t.Errorf("%d receipts were sent, and the hub shows the routes %v", n, routes)
		}
	})
}

func TestAProgramsOwnSettleHookLeavesReceiptsWorking(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		id := hub.publish(outbox.Message{Subject: "n1.open", Receipt: true})

		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		var called atomic.Bool
		n1.Inbox().OnSettle(func(context.Context, store.Data, inbox.Settlement) error {
			called.Store(true)
			return nil
		})
		must(t, n1.Handle(inbox.Route{Name: "valve", Subject: ">"}, accept))
		hub.wantReceipts(id, app.Receipt{Node: "n1", Route: "valve", State: inbox.Done})
		if !called.Load() {
			t.Error("the program's hook was not called")
		}
	})
}

func TestACommandThatExpiredWhileTheNodeWasOffIsAnsweredAndNotRun(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		const ttl = 1500 * time.Millisecond
		wait.Until(t, "the hub is linked", func() bool { return hub.status().Link.State == "up" })
		id := hub.publish(outbox.Message{Subject: "n1.open", Receipt: true, TTL: ttl})
		must(t, hub.Flush(wait.Context(t)))
		time.Sleep(ttl)

		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		must(t, n1.Handle(inbox.Route{Name: "valve", Subject: "open"}, accept))
		if r, err := hub.WaitReceipt(wait.Context(t), id); err != nil || r.State != inbox.Expired || n1.status().Inbox["valve"].Done != 0 {
			t.Errorf("got %+v, %v", r, err)
		}
	})
}

func TestAHubAnswersANodeAndBelievesOnlyTheSubject(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		must(t, hub.Handle(inbox.Route{Name: "all", Subject: ">"}, accept))
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		n1.wantReceipts(n1.publish(outbox.Message{Subject: "reading", Receipt: true}), app.Receipt{Node: "hub", Route: "all", State: inbox.Done})

		id := hub.publish(outbox.Message{Subject: "n1.open", Receipt: true})
		for _, data := range []string{"{", `{"id":"` + id + `","node":"n1","route":"r","state":"done"}`} {
			w.server.Publish(transport.Message{Subject: "up.n2._edgepost.receipt", Data: []byte(data), Headers: map[string]string{"Edgepost-From": "n1"}})
		}
		hub.wantReceipts(id, app.Receipt{Node: "n2", Route: "r", State: inbox.Done})
		if done := hub.status().Inbox["all"].Done; done != 1 {
			t.Errorf("the hub's own route took %d messages", done)
		}
	})
}

func TestWaitingForAReceiptThatCannotComeFails(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		must(t, hub.Outbox().Pause(t.Context()))
		for want, m := range map[error]outbox.Message{
			store.ErrConflict: {Subject: "n1.a", Receipt: true, TTL: time.Millisecond},
			store.ErrInvalid:  {Subject: "n1.a"},
		} {
			if _, err := hub.WaitReceipt(wait.Context(t), hub.publish(m)); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	})
}

func TestAUsersLaneNamedReceiptsHoldsNoReceipt(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		lanes := []outbox.Lane{{Name: "receipts", Subjects: []string{"sales.>"}}, {Name: "edgepost-receipts"}}
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode, Outbox: outbox.Config{Lanes: lanes, Linger: time.Hour}})
		must(t, n1.Handle(inbox.Route{Name: "valve", Subject: ">"}, accept))
		hub.wantReceipts(hub.publish(outbox.Message{Subject: "n1.open", Receipt: true}), app.Receipt{Node: "n1", Route: "valve", State: inbox.Done})

		sale, err := n1.Outbox().Lookup(t.Context(), n1.publish(outbox.Message{Subject: "sales.new"}))
		if err != nil || sale.Lane != "receipts" {
			t.Errorf("the sale went to lane %q: %v", sale.Lane, err)
		}
	})
}

func TestAMessageThatRepeatsAnEventGetsTheOutcomeOfTheFirst(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		must(t, n1.Handle(inbox.Route{Name: "valve", Subject: "open"}, accept))
		must(t, n1.Handle(inbox.Route{Name: "pump", Subject: "start"}, refuse))
		for range 2 {
			open := hub.publish(outbox.Message{Subject: "n1.open", Event: "e1", Receipt: true})
			hub.wantReceipts(open, app.Receipt{Node: "n1", Route: "valve", State: inbox.Done})
			start, err := hub.WaitReceipt(wait.Context(t), hub.publish(outbox.Message{Subject: "n1.start", Event: "e2", Receipt: true}))
			if err != nil || start.State != inbox.Dead || !strings.Contains(start.Error, "valve stuck") {
				t.Errorf("got %+v, %v", start, err)
			}
		}
		if done, sent := n1.status().Inbox["valve"].Done, w.server.Count("UP"); done != 1 || sent != 4 {
			t.Errorf("the event was applied %d times, and %d receipts were sent", done, sent)
		}
	})
}
