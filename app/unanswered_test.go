package app_test

import (
	"slices"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func TestACommandAwaitsTheNodesThatTheHubKnewAtItsCommit(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		start := func(name string) *node {
			n := w.start(app.Config{Name: name, Role: app.RoleNode})
			wait.Until(t, name+" has reported", func() bool {
				return slices.ContainsFunc(hub.Fleet(), func(m app.Member) bool { return m.Name == name })
			})
			return n
		}
		must(t, start("quick").Handle(inbox.Route{Name: "valve", Subject: ">"}, accept))
		start("silent")
		start("gone").stop()
		enrolled := map[string]time.Time{"off": time.Now()}
		toAll := hub.publish(outbox.Message{Subject: "all.open", Receipt: true})
		toOne := hub.publish(outbox.Message{Subject: "late.open", Receipt: true})
		unasked := hub.publish(outbox.Message{Subject: "all.open"})
		start("late")
		enrolled["new"], enrolled["silent"] = time.Now(), time.Now()
		hub.wantReceipts(toAll, app.Receipt{Node: "quick", Route: "valve", State: inbox.Done})
		wait.Until(t, "gone has said goodbye", func() bool { return !hub.Fleet()[0].Online })
		must(t, hub.Forget(t.Context(), "gone"))

		for id, want := range map[string][]string{toAll: {"off", "silent"}, toOne: {"late"}, unasked: nil} {
			if got, err := hub.Unanswered(t.Context(), id, enrolled); err != nil || !slices.Equal(got, want) {
				t.Errorf("got %q, want %q: %v", got, want, err)
			}
		}
	})
}

func TestANodesOwnReceiptTakesThePlaceOfOneGivenInItsName(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		id := hub.publish(outbox.Message{Subject: "all.open", Receipt: true})
		passOver := func(name string) (given bool) {
			must(t, hub.db.Update(t.Context(), func(tx store.Data) (err error) {
				given, err = hub.PassOver(tx.Keys(), id, name, "replaced")
				return err
			}))
			return given
		}
		if !passOver("n1") || !passOver("n11") || passOver("n1") {
			t.Error("a node does not get just one receipt")
		}
		other := app.Receipt{Node: "n11", Route: "_enrolment", State: inbox.Dead, Error: "replaced"}
		must(t, w.start(app.Config{Name: "n1", Role: app.RoleNode}).Handle(inbox.Route{Name: "valve", Subject: ">"}, accept))
		hub.wantReceipts(id, app.Receipt{Node: "n1", Route: "valve", State: inbox.Done}, other)
	})
}

func TestAHubLearnsHowFarANodesRoutesHaveRead(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		must(t, n1.Handle(inbox.Route{Name: "valve", Subject: "valve"}, accept))
		hub.until("n1 has reported", func(m app.Member) bool { return m.Online })
		commandThenWant := func(seq uint64, then func()) {
			id := hub.publish(outbox.Message{Subject: "n1.valve", Receipt: true})
			hub.wantReceipts(id, app.Receipt{Node: "n1", Route: "valve", State: inbox.Done})
			then()
			taken := hub.Taken(t.Context(), "n1")
			i := slices.IndexFunc(taken, func(p inbox.Position) bool { return p.Filter == "down.n1.valve" })
			if len(taken) != 2 || i < 0 || taken[i].Stored.Seq != seq || taken[i].Stored.Time.IsZero() {
				t.Errorf("after command %d: %+v", seq, taken)
			}
		}
		commandThenWant(1, func() {})
		commandThenWant(2, n1.stop)
	})
}
