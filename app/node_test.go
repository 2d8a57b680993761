package app_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

func accept(context.Context, store.Data, inbox.Message) error { return nil }

func refuse(context.Context, store.Data, inbox.Message) error {
	return inbox.Permanent(errors.New("valve\nstuck"))
}

func TestAFailedHandlersReplyIsNeverSent(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		n := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		must(t, n.Handle(inbox.Route{Name: "echo", Subject: "ping", Backoff: 1}, func(ctx context.Context, tx store.Data, m inbox.Message) error {
			if _, err := n.Enqueue(ctx, tx, outbox.Message{Subject: "pong", Data: []byte{byte(m.Attempt)}}); err != nil || m.Attempt == 3 {
				return err
			}
			return errors.New("not yet")
		}))
		w.server.Publish(transport.Message{Subject: "down.all.ping"})
		wait.Until(t, "it is done", func() bool { return n.status().Inbox["echo"].Done == 1 })
		must(t, n.Flush(wait.Context(t)))
		if got := w.server.Messages("UP"); len(got) != 1 || got[0].Subject != "up.n1.pong" || got[0].Data[0] != 3 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestALocalRouteWorksWithNoLinkAndSeesNoRollback(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		db := testdb.New(t, engine)
		n, err := app.New[store.Data](db, nil, app.Config{Name: "n1", Role: app.RoleNode})
		must(t, err)
		must(t, n.Handle(inbox.Route{Name: "local", Subject: "a.*", Local: true}, accept))
		wait.Run(t, n.Run)
		undo := errors.New("undo")
		if err := db.Update(t.Context(), func(tx store.Data) error {
			_, err := n.Enqueue(t.Context(), tx, outbox.Message{Subject: "a.b", Event: "undone"})
			return errors.Join(err, undo)
		}); !errors.Is(err, undo) {
			t.Fatal(err)
		}
		id, err := n.Publish(t.Context(), outbox.Message{Subject: "a.b", Receipt: true})
		must(t, err)
		receipt, err := n.WaitReceipt(wait.Context(t), id)
		must(t, err)
		s, err := n.Status(t.Context())
		must(t, err)
		if local := s.Inbox["local"]; receipt.State != inbox.Done || local.Done != 1 || local.Pending+local.Duplicates != 0 || s.Outbox.Pending != 1 {
			t.Errorf("got %+v and %+v", receipt, s)
		}
	})
}

func TestDeadLettersArePublishedEvenWhenTheyDoNotFit(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		n := w.start(app.Config{Name: "n1", Role: app.RoleNode, Outbox: outbox.Config{MaxMessageSize: 2000}})
		must(t, n.Handle(inbox.Route{Name: "valve", Subject: "open", DeadLetterSubject: "dead"}, refuse))
		const at = "2026-01-31T08:00:00.000Z"
		for _, data := range []string{"small", strings.Repeat("x", 3000)} {
			w.server.Publish(transport.Message{Subject: "down.n1.open", Data: []byte(data), Headers: map[string]string{"Trace": "1", "Edgepost-Time": at, "Nats-Msg-Id": data[:5]}})
		}
		wait.Until(t, "both are published", func() bool { return w.server.Count("UP") == 2 })
		got := w.server.Messages("UP")
		if h := got[0].Headers; string(got[0].Data) != "small" || h["Trace"] != "1" || h["Dead-Letter-Error"] != "valve stuck" ||
			h["Dead-Letter-Id"] != "small" || h["Dead-Letter-Subject"] != "open" || h["Dead-Letter-Route"] != "valve" || h["Edgepost-Time"] != at {
			t.Errorf("got %+v", got[0])
		}
		if len(got[1].Data) != 0 || !strings.Contains(got[1].Headers["Dead-Letter-Omitted"], "too large") || n.status().Inbox["valve"].Dead != 2 {
			t.Errorf("got %+v", got[1])
		}
	})
}

func TestWhatWouldBreakAFleetsLayoutIsRefused(t *testing.T) {
	t.Parallel()
	for word, c := range map[string]struct {
		cfg app.Config
		m   outbox.Message
	}{
		"every node":      {cfg: app.Config{Name: "all", Role: app.RoleNode}},
		`role "edge"`:     {cfg: app.Config{Name: "n", Role: "edge"}},
		"give the node a": {app.Config{Name: "n"}, outbox.Message{Subject: "a", Receipt: true}},
		"reserved":        {app.Config{Name: "n", Role: app.RoleNode}, outbox.Message{Subject: "_edgepost.receipt"}},
		"for themselves":  {app.Config{Name: "n", Role: app.RoleHub}, outbox.Message{Subject: "n1._edgepost.receipt"}},
		"all.reboot":      {app.Config{Name: "n", Role: app.RoleHub}, outbox.Message{Subject: "reboot"}},
	} {
		n, err := app.New[store.Data](testdb.New(t, "bolt"), nil, c.cfg)
		if err == nil {
			_, err = n.Publish(t.Context(), c.m)
		}
		if !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want ErrInvalid with %q", err, word)
		}
	}
}

func TestAMessageThatALocalRouteRefusesLeavesNoTraceIfTheCallerCommits(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		db := testdb.New(t, engine)
		n, err := app.New[store.Data](db, nil, app.Config{Name: "n1", Inbox: inbox.Config{Quota: 100_000}})
		must(t, err)
		for _, name := range []string{"first", "second"} {
			must(t, n.Inbox().Register(inbox.Route{Name: name, Subject: ">", Local: true}))
		}
		var taken uint64
		for _, c := range []struct {
			size int
			want error
		}{{200_000, store.ErrTooLarge}, {30_000, nil}, {30_000, store.ErrFull}, {1000, nil}} {
			must(t, db.Update(t.Context(), func(tx store.Data) error {
				if _, err := n.Enqueue(t.Context(), tx, outbox.Message{Subject: "a", Data: make([]byte, c.size)}); !errors.Is(err, c.want) {
					t.Errorf("%d bytes: got %v, want %v", c.size, err, c.want)
				}
				return nil
			}))
			if c.want == nil {
				taken++
			}
			s, err := n.Status(t.Context())
			must(t, err)
			if got := [3]uint64{s.Outbox.Pending, s.Inbox["first"].Pending, s.Inbox["second"].Pending}; got != [3]uint64{taken, taken, taken} {
				t.Errorf("after %d bytes the outbox and the routes hold %v, want %d each", c.size, got, taken)
			}
		}
	})
}

func TestVersionZeroIsSkippedOnlyBehindAHigherOne(t *testing.T) {
	eachEngine(t, func(t *testing.T, w *world) {
		hub := w.start(app.Config{Name: "hub", Role: app.RoleHub})
		n1 := w.start(app.Config{Name: "n1", Role: app.RoleNode})
		for i, version := range []uint64{0, 0, 1, 2, 0} {
			n1.publish(outbox.Message{Subject: "a", Data: []byte{'a' + byte(i)}, Key: "k", Version: version, VersionZero: true})
		}
		n1.publish(outbox.Message{Subject: "a", Data: []byte("f"), Key: "k"})
		for name, versions := range map[string]inbox.Versions{"newest": inbox.NewestWins, "strict": inbox.Strict} {
			applied := make(chan byte, 10)
			must(t, hub.HandleOutside(inbox.Route{Name: name, Subject: ">", Versions: versions}, func(_ context.Context, m inbox.Message) error {
				applied <- m.Data[0]
				return nil
			}))
			wait.Until(t, "all are settled", func() bool { s := hub.status().Inbox[name]; return s.Done+s.Duplicates == 6 })
			var got []byte
			for len(applied) > 0 {
				got = append(got, <-applied)
			}
			// A strict route puts no message without a version in order.
			slices.Sort(got)
			if string(got) != "abcdf" {
				t.Errorf("route %s applied %s", name, got)
			}
		}
	})
}

func TestAMessageThatTwoLocalRoutesHaveRoomForIsTaken(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		n, err := app.New[store.Data](testdb.New(t, engine), nil, app.Config{Name: "n1", Inbox: inbox.Config{Quota: 100_000}})
		must(t, err)
		for _, name := range []string{"first", "second"} {
			must(t, n.Inbox().Register(inbox.Route{Name: name, Subject: ">", Local: true}))
		}
		_, err = n.Publish(t.Context(), outbox.Message{Subject: "a", Data: make([]byte, 45_000)})
		must(t, err)
	})
}
