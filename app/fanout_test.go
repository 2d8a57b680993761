package app_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// claimValves claims the next messages of the route valve.
func (n *node) claimValves(count int) (taken []inbox.Message) {
	n.t.Helper()
	for len(taken) < count {
		msgs, err := n.Inbox().Claim(n.t.Context(), "valve", inbox.ClaimOptions{Max: count - len(taken), Wait: wait.Patience})
		must(n.t, err)
		taken = append(taken, msgs...)
	}
	return taken
}

func (n *node) wantUnanswered(id string, want ...string) {
	n.t.Helper()
	if got, err := n.Unanswered(n.t.Context(), id, nil); err != nil || got == nil || !slices.Equal(got, want) {
		n.t.Errorf("%q have not answered, want %q: %v", got, want, err)
	}
}

func (n *node) pendingSubjects() (subjects []string) {
	n.t.Helper()
	page, err := n.Outbox().List(n.t.Context(), outbox.Query{State: outbox.Pending})
	must(n.t, err)
	for _, rec := range page.Records {
		subjects = append(subjects, rec.Lane+":"+rec.Subject)
	}
	return subjects
}

func TestAMessageToAGroupReachesEachMemberInOrderAndIsAnsweredByEach(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		must(t, hub.addToGroup("north", "n1", "n2"))
		hub.publish(outbox.Message{Subject: "n1.valve", Data: []byte("first")})
		id := hub.publish(outbox.Message{Subject: "north.valve", Data: []byte("second"), Event: "e", Receipt: true})
		hub.publish(outbox.Message{Subject: "n1.valve", Data: []byte("third")})
		hub.wantUnanswered(id, "n1", "n2")
		must(t, hub.addToGroup("north", "n3"))

		n1, n2 := w.start(app.Config{Name: "n1", Role: app.RoleNode}), w.start(app.Config{Name: "n2", Role: app.RoleNode})
		must(t, n1.Inbox().Register(inbox.Route{Name: "valve", Subject: "valve"}))
		must(t, n2.Inbox().Register(inbox.Route{Name: "valve", Subject: "valve"}))
		for _, want := range []string{"first", "second", "third"} {
			m := n1.claimValves(1)[0]
			if string(m.Data) != want {
				t.Errorf("n1 got %s in place of %s", m.Data, want)
			}
			must(t, n1.commit(func(ctx context.Context, tx store.Data) error { return n1.Inbox().Done(ctx, tx, m.Lease) }))
		}
		done, dead := app.Receipt{Node: "n1", Route: "valve", State: inbox.Done}, app.Receipt{Node: "n2", Route: "valve", State: inbox.Dead, Error: "stuck"}
		hub.wantReceipts(id, done)
		hub.wantUnanswered(id, "n2")
		soon, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if r, err := hub.WaitReceipt(soon, id); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with one answer of two, the wait gave %+v, %v", r, err)
		}

		must(t, n2.Inbox().Fail(t.Context(), n2.claimValves(1)[0].Lease, inbox.Permanent(errors.New("stuck"))))
		if r, err := hub.WaitReceipt(t.Context(), id); r != dead || err != nil {
			t.Errorf("the wait gave %+v, %v", r, err)
		}
		hub.wantReceipts(id, done, dead)
		hub.wantUnanswered(id)
		var subjects []string
		for _, m := range w.server.Messages("DOWN") {
			subjects = append(subjects, m.Subject)
		}
		if want := []string{"down.n1.valve", "down.n1.valve", "down.n2.valve", "down.n1.valve"}; !slices.Equal(subjects, want) {
			t.Errorf("the stream has %q", subjects)
		}
		if err := hub.addToGroup("n2"); !errors.Is(err, store.ErrConflict) || !strings.Contains(err.Error(), "name of a node, so") {
			t.Errorf("a group with the name of a node that has reported gives %v", err)
		}
	})
}

func TestAWaitForAGroupEndsWhenAReceiptCannotCome(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		hub := unlinkedHub(t, testdb.New(t, engine), app.Config{})
		must(t, hub.addToGroup("north", "n1", "n2"))
		ask := outbox.Message{Subject: "north.valve", Receipt: true}
		unasked, parked, left := hub.publish(outbox.Message{Subject: "north.valve"}), hub.publish(ask), hub.publish(ask)
		must(t, hub.Outbox().Park(t.Context(), parked))
		must(t, hub.removeFromGroup("north", "n2"))
		hub.wantUnanswered(left, "n1")
		for id, says := range map[string]string{unasked: "asked for no receipts", parked: "is dead here", left: "n2 has left the fleet"} {
			if _, err := hub.WaitReceipt(t.Context(), id); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
	})
}

func TestLanesAndLocalRoutesGoByAGroupsOwnSubjectAlsoAfterARestart(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		path := filepath.Join(t.TempDir(), "store")
		db, err := testdb.Open(engine, path)
		must(t, err)
		must(t, unlinkedHub(t, db, app.Config{}).addToGroup("north", "n1", "n2"))
		must(t, db.Close())
		db, err = testdb.Open(engine, path)
		must(t, err)
		defer db.Close()

		hub := unlinkedHub(t, db, app.Config{Outbox: outbox.Config{
			Allow: []string{"north.>"},
			Lanes: []outbox.Lane{{Name: "here", Subjects: []string{"*.note"}, Local: true}, {Name: "slow", Subjects: []string{"north.>"}}},
		}})
		must(t, hub.Inbox().Register(inbox.Route{Name: "valve", Subject: ">", Local: true}))
		id := hub.publish(outbox.Message{Subject: "north.valve"})
		hub.publish(outbox.Message{Subject: "north.note"})
		if got := hub.pendingSubjects(); !slices.Equal(got, []string{"slow:n1.valve", "slow:n2.valve"}) {
			t.Errorf("the outbox has %q", got)
		}
		if local := hub.claimValves(2); local[0].Subject != "north.valve" || local[0].MessageID+"-2" != id || local[1].Subject != "north.note" {
			t.Errorf("for %s the local route got %+v", id, local)
		}
	})
}

func TestNothingIsSentOnAGroupsOwnSubject(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		hub := unlinkedHub(t, testdb.New(t, engine), app.Config{})
		must(t, hub.addToGroup("north"))
		m := outbox.Message{Subject: "north.valve"}
		_, refusal := hub.Publish(t.Context(), m)
		if !errors.Is(refusal, store.ErrInvalid) || !strings.Contains(refusal.Error(), "north has no members") {
			t.Fatalf("a message to an empty group gives %v", refusal)
		}
		var id string
		must(t, hub.commit(func(ctx context.Context, tx store.Data) (err error) {
			id, err = hub.Outbox().EnqueueDead(ctx, tx, m, refusal)
			return err
		}))
		must(t, hub.addToGroup("north", "n1"))
		if err := hub.Outbox().RetryDead(t.Context(), id); err == nil || !strings.Contains(err.Error(), "publish it again") {
			t.Errorf("the retry gives %v", err)
		}
		if retried, refused, err := hub.Outbox().RetryAllDead(t.Context()); retried != 0 || refused != 1 || err != nil || hub.pendingSubjects() != nil {
			t.Errorf("%d were retried and %d refused: %v", retried, refused, err)
		}
	})
}

// BenchmarkEnqueueOnAHub has a hub with no group, one with a group that the message is not
// for, and groups of two sizes. Each commit has 100 messages to a node, or one to the group.
func BenchmarkEnqueueOnAHub(b *testing.B) {
	for _, engine := range []string{"sqlite", "bolt"} {
		for _, c := range []struct {
			to                string
			members, messages int
		}{{"n1", 0, 100}, {"n1", 1, 100}, {"north", 200, 1}, {"north", 2000, 1}, {"north", 10_000, 1}} {
			b.Run(fmt.Sprintf("%s/%s/%d", engine, c.to, c.members), func(b *testing.B) {
				db := testdb.New(b, engine)
				hub, err := app.New[store.Data](db, nil, app.Config{Name: "hub", Role: app.RoleHub})
				must(b, err)
				if c.members > 0 {
					must(b, db.Update(b.Context(), func(tx store.Data) error {
						return hub.AddToGroup(b.Context(), tx, "north", numbered("m", c.members)...)
					}))
				}
				m := outbox.Message{Subject: c.to + ".valve", Data: []byte("open"), Receipt: c.to == "north"}
				for b.Loop() {
					must(b, db.Update(b.Context(), func(tx store.Data) (err error) {
						for i := 0; err == nil && i < c.messages; i++ {
							_, err = hub.Enqueue(b.Context(), tx, m)
						}
						return err
					}))
				}
			})
		}
	}
}
