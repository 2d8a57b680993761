package streams

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// rig is a keeper that does not run, on a real server, with routes at given positions.
type rig struct {
	t         *testing.T
	server    *natstest.Server
	keeper    *Keeper
	positions []inbox.Position
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRig stores a message from each of the nodes, in turn.
func newRig(t *testing.T, nodes ...string) *rig {
	r := &rig{t: t, server: natstest.Start(t, natstest.Options{})}
	r.server.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}, Adjust: func(cfg *natsjs.StreamConfig) {
		cfg.Description, cfg.Discard = streamctl.Mark, natsjs.DiscardNew
	}})
	for _, node := range nodes {
		r.server.Publish(transport.Message{Subject: "up." + node + ".x"})
	}
	link, err := jetstream.Dial(r.server.URL(), jetstream.Options{Streams: []jetstream.StreamConfig{{Name: "UP"}}})
	must(t, err)
	t.Cleanup(func() { link.Close() })
	r.keeper, err = New[store.Data](testdb.New(t, "bolt"), Options{
		Link: link, Fleet: wire.Fleet{Up: "up", Down: "down"}, Logger: slog.New(slog.DiscardHandler),
		Enrolled:  func(string) bool { return true },
		Positions: func(context.Context) ([]inbox.Position, error) { return r.positions, nil },
	})
	must(t, err)
	return r
}

// at returns the position behind a message of the stream, as it was first filled.
func (r *rig) at(seq uint64) transport.Position {
	stream, err := r.server.JetStream().Stream(r.t.Context(), "UP")
	must(r.t, err)
	m, err := stream.GetMsg(r.t.Context(), seq)
	must(r.t, err)
	return transport.Position{Stream: "UP", Created: stream.CachedInfo().Created, Seq: seq, Time: m.Time}
}

// free frees all that can be, as for a full stream, and returns the sequences that are left.
func (r *rig) free() (left []uint64) {
	for busy := true; busy; {
		must(r.t, r.keeper.inTurn(r.t.Context(), func(ctl streamctl.Control) error {
			info, err := ctl.Describe(r.t.Context(), "UP")
			if err == nil {
				busy, err = r.keeper.newJob(ctl, info).free(r.t.Context(), 0)
			}
			return err
		}))
	}
	for _, m := range r.server.Messages("UP") {
		left = append(left, m.Seq)
	}
	return left
}

func (r *rig) wantLeft(want ...uint64) {
	r.t.Helper()
	if left := r.free(); !slices.Equal(left, want) {
		r.t.Errorf("the sequences %v are left, want %v", left, want)
	}
}

func TestASenderThatIsHeldBackKeepsOnlyWhatItsRouteHasYetToTake(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "b", "a", "b", "b", "a", "b", "c", "b", "a", "b")
	route := inbox.Position{Route: "r", Filter: "up.>", Stored: r.at(11)}
	held := func(route, sender string, seq uint64) inbox.Position {
		return inbox.Position{Route: route, Filter: "up." + sender + ".>", Sender: sender, Stored: r.at(seq)}
	}
	// Message 3 is the first of a's that is not taken, and 8 and 11 are their nodes' last.
	first, later := held("r", "a", 1), held("r", "a", 6)
	r.positions = []inbox.Position{route, first}
	r.wantLeft(3, 6, 8, 10, 11)
	r.positions = []inbox.Position{route, later}
	r.wantLeft(10, 11)
	r.positions = []inbox.Position{route}
	r.wantLeft()
}

func TestASweepGoesBackForWhatWasTakenSince(t *testing.T) {
	t.Parallel()
	r := newRig(t, "unread", "a", "a", "a", "b", "b", "b")
	a, late := inbox.Position{Route: "a", Filter: "up.a.>", Stored: r.at(4)}, inbox.Position{Route: "late", Filter: "up.a.>"}
	b := inbox.Position{Route: "b", Filter: "up.b.>", Stored: r.at(7)}
	r.positions = []inbox.Position{a, late}
	r.wantLeft(1, 2, 3, 4, 5, 6, 7)
	late.Stored = a.Stored
	r.positions = []inbox.Position{a, late}
	r.wantLeft(1, 4, 5, 6, 7)
	r.positions = []inbox.Position{a, late, b}
	r.wantLeft(1, 4, 7)
}

func TestAPositionFromBeforeARollbackFreesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "a", "a")
	earlier, beyond, other := r.at(2), r.at(3), r.at(2)
	earlier.Time, beyond.Seq, other.Created = earlier.Time.Add(-time.Second), 4, other.Created.Add(-time.Minute)
	for _, stored := range []transport.Position{earlier, beyond, other, {}} {
		r.positions = []inbox.Position{{Route: "r", Filter: "up.>", Stored: stored}}
		r.wantLeft(1, 2, 3)
	}
}

func TestARouteThatStaysAwayIsWaitedForUntilReleasedAndThenCountsWhatItMissed(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "a", "a")
	start := r.at(1)
	r.positions = []inbox.Position{{Route: "r", Filter: "up.>", Stored: r.at(3)}, {Route: "away", Filter: "up.>", Stored: start, Absent: true}}
	var log strings.Builder
	r.keeper.opts.Logger, r.keeper.began = slog.New(slog.NewTextHandler(&log, nil)), time.Now().Add(-time.Hour)
	r.wantLeft(2, 3)
	for range 2 {
		must(t, r.keeper.Resize(t.Context(), "UP", 1e9)) // It ends with a look at the stream.
	}
	if n := strings.Count(log.String(), "stream release UP away"); n != 1 {
		t.Errorf("the log gives the remedy %d times", n)
	}
	for route, want := range map[string]error{"r": store.ErrConflict, "other": store.ErrNotFound, "away": nil} {
		if err := r.keeper.Release(t.Context(), "UP", route); !errors.Is(err, want) {
			t.Errorf("release from %s: %v", route, err)
		}
	}
	r.positions[1].Stored = r.at(2) // It came back, read on, and is away again.
	r.wantLeft(3)
	r.positions[1].Stored = start
	r.wantLeft()

	session, err := r.keeper.RoutesLink().Session(t.Context())
	must(t, err)
	errSeen := errors.New("seen")
	for name, want := range map[string]uint64{"hub~away~0": 2, "hub~r~0": 0} {
		err := session.Read(t.Context(), transport.Query{Name: name, Filter: "up.>", After: start}, func(b transport.Batch) error {
			if b.Removed != want {
				t.Errorf("%s is told of %d removed, want %d", name, b.Removed, want)
			}
			return errSeen
		})
		if !errors.Is(err, errSeen) {
			t.Fatal(err)
		}
	}
}

func TestASweepSparesAnEarlierFindForARouteThatWasRewoundSince(t *testing.T) {
	t.Parallel()
	r := newRig(t, "unread", "a", "b")
	a, b := inbox.Position{Route: "a", Filter: "up.a.>", Stored: r.at(3)}, inbox.Position{Route: "b", Filter: "up.b.>", Stored: r.at(3)}
	r.positions = []inbox.Position{a, b}
	r.wantLeft(1, 2, 3)

	r.server.Publish(transport.Message{Subject: "up.a.x"})
	r.server.Publish(transport.Message{Subject: "up.b.x"})
	a.Stored, b.Stored = transport.Position{}, r.at(5)
	r.positions = []inbox.Position{a, b}
	r.wantLeft(1, 2, 4, 5)
	a.Stored = r.at(5)
	r.positions = []inbox.Position{a, b}
	r.wantLeft(1, 4, 5)
}

func TestASweepForgetsWhatItFoundBeforeARollback(t *testing.T) {
	t.Parallel()
	r := newRig(t, "unread")
	snapshot := r.server.Snapshot()
	r.server.Publish(transport.Message{Subject: "up.a.x"})
	r.positions = []inbox.Position{{Route: "a", Filter: "up.a.>", Stored: r.at(2)}}
	r.wantLeft(1, 2)

	lost, err := r.keeper.opts.Link.Session(t.Context())
	must(t, err)
	r.server.Restore(snapshot)
	wait.Until(t, "the link is back", func() bool {
		s, err := r.keeper.opts.Link.Session(t.Context())
		return err == nil && s != lost
	})
	r.server.Publish(transport.Message{Subject: "up.unread.x"})
	r.server.Publish(transport.Message{Subject: "up.a.x"})
	r.positions[0].Stored = r.at(3)
	r.wantLeft(1, 2, 3)
}

func TestFreeingANodeAgainReadsOnlyWhatMayBeTakenSince(t *testing.T) {
	t.Parallel()
	r := newRig(t, slices.Repeat([]string{"a"}, 300)...)
	for range 3 {
		r.server.Publish(transport.Message{Subject: "up.a.alarm"})
	}
	r.server.Publish(transport.Message{Subject: "up.a.receipt"})
	free := func(alarmsAt, receiptsAt uint64) (sent int64) {
		r.positions = []inbox.Position{
			{Route: "alarms", Filter: "up.*.alarm", Stored: r.at(alarmsAt)}, {Route: "receipts", Filter: "up.*.receipt", Stored: r.at(receiptsAt)},
		}
		before, err := r.server.NATS().Varz(nil)
		must(t, err)
		must(t, r.keeper.FreeNode(t.Context(), "a"))
		after, err := r.server.NATS().Varz(nil)
		must(t, err)
		return after.OutMsgs - before.OutMsgs
	}
	free(300, 304)
	last := r.server.Publish(transport.Message{Subject: "up.b.x"})
	if sent := free(303, last); sent > 100 || r.server.Count("UP") != 302 {
		t.Errorf("the server sent %d messages, and %d are left", sent, r.server.Count("UP"))
	}
}
