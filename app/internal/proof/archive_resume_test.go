package proof

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/daemon"
	"github.com/edgepost/edgepost/app/internal/idempotency"
	"github.com/edgepost/edgepost/app/internal/state"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// keyKinds start the keys that docs/reference/formats.md lists.
const keyKinds = "ol os oa od ob ok om omp og ir ie ip it il ic io id iq ih ig im ia is rm rq rt ra fk fe fm sm ka kq kt nmqtt nname"

// carryOn checks each thing that fill left, and puts it to use.
func (s *site[Tx]) carryOn() {
	s.db = s.open()
	get(s.db.Check(s.Context()))
	s.withData(s.wantEveryKind)
	s.want("the name", get(daemon.RememberName(s.Context(), s.db, "", "other", quiet)), "hub")

	s.boot(s.link, 0)
	f := s.resumeState()
	s.resumeFleet(f)
	if met := s.offerRetained(); met.Skipped != 1 {
		s.Errorf("the retained MQTT message was not recognised: %+v", met)
	}
	stop := wait.Run(s, s.node.Run)
	s.resumeOutbox(f)
	s.resumeInbox(f)
	s.resumeTables()
	stop()
	get(s.db.Check(s.Context()))
}

func (s *site[Tx]) want(what string, got, want any) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func (s *site[Tx]) wantEveryKind(d store.Data) {
	for kind := range strings.FieldsSeq(keyKinds) {
		found := false
		for _, err := range d.Keys().Scan([]byte(kind), layout.End([]byte(kind))) {
			found = err == nil
		}
		s.want("a key starts with "+kind, found, true)
	}
	for _, log := range []uint16{0, 1, layout.MaxLanes - 2, layout.MaxLanes - 1} {
		if get(d.Log(log).Last()) == 0 {
			s.Errorf("log %d is empty", log)
		}
	}
}

func (s *site[Tx]) resumeState() (f facts) {
	s.withData(func(d store.Data) {
		must(s, json.Unmarshal(get(state.In(d).Get("facts")).Value, &f))
		s.want("a deleted key gets a new version", get(state.In(d).Set("deleted", nil)) > 1, true)
		answer := get(get(idempotency.Open(d.Keys(), 24*time.Hour, 1e6)).Recall(d.Keys(), archivedRequest))
		s.want("the idempotent answer", string(answer), "answer")
	})
	return f
}

func (s *site[Tx]) resumeFleet(f facts) {
	hub := s.fleetHub()
	s.want("the hub's authority", get(hub.Credential(s.Context(), false)).CA, f.Authority)
	if all := s.node.Fleet(); len(all) != 1 || all[0].Name != "n1" || hub.Enrolled()["n1"].IsZero() || all[0].LastContact.IsZero() {
		s.Errorf("the fleet is %+v, want n1, enrolled and heard from", all)
	}
	s.want("the receipts", get(s.node.Receipts(s.Context(), f.Answered)), []app.Receipt{{Node: "n1", Route: "valve", State: inbox.Done}})
}

func (s *site[Tx]) resumeOutbox(f facts) {
	ctx, out := s.Context(), s.node.Outbox()
	st := get(out.Status(ctx))
	s.want("paused, dead, replaced, missing", []any{st.Paused, st.Dead, st.Dropped.Replaced, len(st.Missing) > 0}, []any{true, uint64(2), uint64(1), true})
	s.want("the message with every field", get(out.Lookup(ctx, f.Full)).Message, fullMessage)

	s.publish("fresh", outbox.Message{Lane: "readings", Key: "well", KeepLatest: true})
	must(s, out.RetryDead(ctx, f.Dead))
	must(s, out.Resume(ctx))
	// This broker is new, so the history goes again too.
	want := map[string]int{"answered": 2, "history": 1, "retried": 1, "parked": 1, "blocked": 1, "full": 1, "fresh": 1, "urgent": 1, "retained": 1}
	s.until("all are sent", func(st app.Status) bool { return st.Outbox.Pending+st.Outbox.Unconfirmed+st.Outbox.Dead == 0 })
	got, order := map[string]int{}, []string{}
	for _, m := range s.broker.Messages("DOWN") {
		got[string(m.Data)]++
		order = append(order, string(m.Data))
	}
	if !maps.Equal(got, want) || slices.Index(order, "parked") > slices.Index(order, "blocked") {
		s.Errorf("the stream has %v, want %v with parked before blocked", order, want)
	}
}

func (s *site[Tx]) resumeInbox(f facts) {
	ctx, in := s.Context(), s.node.Inbox()
	s.arrive("orders", "same ID", "Nats-Msg-Id", f.Applied)
	s.arrive("orders", "same event", "Edgepost-Event", "order-2")
	s.arrive("orders", "first")
	s.arrive("orders", "new")
	s.step("1")
	s.step("2")
	s.until("each guard has skipped its repeat", func(st app.Status) bool {
		orders, steps := st.Inbox["orders"], st.Inbox["steps"]
		return orders.Done == 3 && orders.Duplicates == 3 && orders.Senders["n1"].Received == 1 && steps.Done == 3 && steps.Duplicates == 1
	})

	dead := get(in.List(ctx, "jobs", inbox.ListOptions{Dead: true}))
	if len(dead) != 1 || !slices.Equal(dead[0].Errors, []string{"jammed"}) {
		s.Fatalf("the dead letters are %+v", dead)
	}
	must(s, in.RetryDead(ctx, "jobs", dead[0].Seq))
	var jobs []string
	for range 5 {
		m := s.claim()
		jobs = append(jobs, string(m.Data))
		must(s, s.db.Update(ctx, func(tx Tx) error { return in.Done(ctx, tx, m.Lease) }))
	}
	s.want("the jobs", slices.Sorted(slices.Values(jobs)), []string{"behind", "dead", "failed", "leased", "timed"})
	s.want("a key keeps its order", slices.Index(jobs, "dead") < slices.Index(jobs, "behind"), true)

	must(s, s.db.Update(ctx, func(tx Tx) error {
		return in.Done(ctx, tx, get(in.Handed(tx, "handed"))[0].Lease)
	}))
}

func (s *site[Tx]) resumeTables() {
	if s.sql == nil {
		return
	}
	defer wait.Run(s, s.tables.Run)()
	var data string
	must(s, s.sql.SQL().QueryRow(`DELETE FROM edgepost_receive RETURNING data`).Scan(&data))
	s.want("the received row", data, "row")
	s.until("both rows are dealt with", func(st app.Status) bool {
		sent := s.broker.Messages("DOWN")
		return st.Inbox["rows"].Done == 1 && string(sent[len(sent)-1].Data) == "row"
	})
}
