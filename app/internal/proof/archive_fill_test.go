package proof

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/daemon"
	"github.com/edgepost/edgepost/app/internal/idempotency"
	"github.com/edgepost/edgepost/app/internal/state"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// facts are what was random when a store was filled. They are its HTTP state.
type facts struct {
	// Answered, Full and Dead are IDs in the outbox, and Applied one in the inbox.
	Answered, Full, Dead, Applied string
	Authority                     string
}

var (
	archivedRequest = idempotency.Request{Key: "order-1", Digest: [32]byte{1}}
	// fullMessage sets every field.
	fullMessage = outbox.Message{
		Subject: "n1.full", Data: []byte("full"), Headers: map[string]string{"Unit": "kPa"}, Event: "e1", Key: "tank", Version: 7,
		Lane: "readings", TTL: 1000 * time.Hour, KeepLatest: true, Receipt: true,
	}
)

// fill writes every kind of record, by the calls that a program would make.
func (s *site[Tx]) fill() {
	s.boot(s.link, -1)
	s.loseAMessage()

	var f facts
	s.boot(s.link, 0)
	stop := wait.Run(s, s.node.Run)
	s.fillFleet(&f)
	s.fillInbox()
	s.fillOutbox(&f)
	s.offerRetained()
	stop()

	// After a restart with no link, a message that can expire waits for the time.
	s.boot(nil, 0)
	stop = wait.Run(s, s.node.Run)
	must(s, s.node.Inbox().Fail(s.Context(), s.claim().Lease, inbox.RetryAfter(time.Hour, errors.New("busy"))))
	s.claim()
	stop()
	if s.sql != nil {
		get(s.sql.SQL().Exec(`INSERT INTO edgepost_send (subject, data) VALUES ('n1.row', 'row')`))
	}
	get(daemon.RememberName(s.Context(), s.db, "hub", "", quiet))
	s.withData(func(d store.Data) {
		get(state.In(d).Set("facts", get(json.Marshal(f))))
		get(state.In(d).Set("deleted", []byte("x")))
		must(s, state.In(d).Delete("deleted"))
		get(get(idempotency.Open(d.Keys(), 24*time.Hour, 1e6)).Keep(d.Keys(), archivedRequest, []byte("answer")))
	})
}

func (s *site[Tx]) publish(name string, m outbox.Message) string {
	m.Subject, m.Data = "n1."+name, []byte(name)
	return get(s.node.Publish(s.Context(), m))
}

// loseAMessage has the broker lose one that is no longer in history.
func (s *site[Tx]) loseAMessage() {
	defer wait.Run(s, s.node.Run)()
	s.publish("lost", outbox.Message{})
	s.until("it has left the store", func(st app.Status) bool {
		return st.Outbox.Sent == 1 && st.Outbox.Unconfirmed+st.Outbox.History == 0
	})
	s.broker.DeleteStream("DOWN")
	s.broker.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
	s.publish("sent", outbox.Message{})
	s.until("the loss shows, and nothing is left", func(st app.Status) bool {
		return len(st.Outbox.Missing) == 1 && st.Outbox.Pending+st.Outbox.Unconfirmed+st.Outbox.History == 0
	})
}

func (s *site[Tx]) fillFleet(f *facts) {
	hub := s.fleetHub()
	get(hub.Enroll(s.Context(), s.link, "n1", 0))
	f.Authority = get(hub.Credential(s.Context(), false)).CA

	n1 := get(app.New[store.Data](testdb.New(s, "bolt"), s.dial(), app.Config{Name: "n1", Role: app.RoleNode, Logger: quiet}))
	must(s, n1.Handle(inbox.Route{Name: "valve", Subject: "answered"}, func(context.Context, store.Data, inbox.Message) error { return nil }))
	defer wait.Run(s, n1.Run)()
	f.Applied = get(n1.Publish(s.Context(), outbox.Message{Subject: "orders", Data: []byte("first")}))
	f.Answered = s.publish("answered", outbox.Message{Receipt: true})
	get(s.node.WaitReceipt(wait.Context(s), f.Answered))
	s.until("n1 has reported", func(st app.Status) bool { return len(s.node.Fleet()) == 1 && st.Inbox["orders"].Done == 1 })
}

func (s *site[Tx]) fillInbox() {
	s.arrive("orders", "second", "Edgepost-Event", "order-2")
	s.step("1")
	s.step("3")
	s.arrive("handed", "handed")
	s.arrive("rows", "row")
	s.arrive("jobs", "dead", "Edgepost-Key", "door")
	must(s, s.node.Inbox().Fail(s.Context(), s.claim().Lease, inbox.Permanent(errors.New("jammed"))))
	s.arrive("jobs", "behind", "Edgepost-Key", "door")
	s.arrive("jobs", "timed", "Edgepost-TTL", "876000h")
	s.arrive("jobs", "failed")
	s.arrive("jobs", "leased")
	if s.sql != nil {
		defer wait.Run(s, s.tables.Run)()
	}
	s.until("all are stored", func(st app.Status) bool {
		in := st.Inbox
		return in["orders"].Done == 2 && in["steps"].Done == 1 && in["steps"].Waiting == 1 && in["jobs"].Pending == 4 &&
			in["handed"].Processing == 1 && (s.sql == nil || in["rows"].Processing == 1)
	})
}

func (s *site[Tx]) fillOutbox(f *facts) {
	ctx, out := s.Context(), s.node.Outbox()
	must(s, out.Pause(ctx))
	f.Dead = s.publish("parked", outbox.Message{Key: "a"})
	s.publish("blocked", outbox.Message{Key: "a"})
	retried := s.publish("retried", outbox.Message{})
	s.publish("history", outbox.Message{})
	must(s, out.Park(ctx, f.Dead))
	must(s, out.Park(ctx, retried))
	must(s, out.Resume(ctx))
	s.until("the rest are history", func(st app.Status) bool { return st.Outbox.Pending+st.Outbox.Unconfirmed == 0 })

	must(s, out.Pause(ctx))
	must(s, out.RetryDead(ctx, retried))
	get(out.Replay(ctx, outbox.Query{First: f.Answered, Last: f.Answered}))
	s.publish("replaced", outbox.Message{Lane: "readings", Key: fullMessage.Key, KeepLatest: true})
	f.Full = get(s.node.Publish(ctx, fullMessage))
	s.publish("stale", outbox.Message{Lane: "readings", Key: "well", KeepLatest: true})
	s.publish("urgent", outbox.Message{Lane: outbox.UrgentLane})
}
