package enrol

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// awaitAbsence returns once the hub has noted that the user is away.
func (r *rig) awaitAbsence(user string) {
	r.t.Helper()
	floor, err := r.floor(r.t.Context(), r.server)
	must(r.t, err)
	wait.Until(r.t, "the hub has seen the user leave", func() bool { return !r.gate.absences.of(user, floor.Created).since.IsZero() })
}

// unasked sends a command that asks for no receipt.
func (r *rig) unasked(subject string) string {
	r.t.Helper()
	id, err := r.node.Publish(r.t.Context(), outbox.Message{Subject: subject})
	must(r.t, err)
	must(r.t, r.node.Flush(wait.Context(r.t)))
	return id
}

// wantPassedOver enrols p. reasons has the error of each command's receipt, or nothing if it must have none.
func (r *rig) wantPassedOver(want api.PassedOver, reasons map[string]string) {
	r.t.Helper()
	admitted, err := r.Enroll(r.t.Context(), r.server, "p", 0)
	if err != nil || admitted.PassedOver != want {
		r.t.Fatalf("got %+v, want %+v: %v", admitted.PassedOver, want, err)
	}
	for id, reason := range reasons {
		var want []app.Receipt
		if reason != "" {
			want = append(want, app.Receipt{Node: "p", Route: "_enrolment", State: inbox.Dead, Error: reason})
		}
		if got, err := r.node.Receipts(r.t.Context(), id); err != nil || !slices.Equal(got, want) {
			r.t.Errorf("command %s has %+v, want %+v: %v", id, got, want, err)
		}
	}
}

func (r *rig) awaitTaken(n *app.Node[store.Data], commands uint64) {
	r.t.Helper()
	wait.Until(r.t, "each route has handled the commands", func() bool {
		s, err := n.Status(r.t.Context())
		must(r.t, err)
		for _, route := range s.Inbox {
			if route.Done != commands {
				return false
			}
		}
		return len(r.node.Fleet()) > 0
	})
}

func TestAnEnrolmentTellsUnreadCommandsFromThoseThatWereOrMayBeRun(t *testing.T) {
	r := startHub(t)
	earlier := r.unasked("all.earlier")
	j := r.enroll("p")
	link := proxy.Start(t, j.URLs[0])
	j.URLs = []string{link.URL()}
	n, _ := r.join(j)
	read, readByAll := r.unasked("p.read"), r.unasked("all.read")
	r.awaitTaken(n, 2)
	r.node.Taken(t.Context(), "p")
	unreported := r.unasked("p.unreported")
	r.awaitTaken(n, 3)
	link.Refuse()
	r.awaitAbsence("p")

	unread, unreadByAll, others := r.command("p.unread"), r.unasked("all.unread"), r.unasked("pp.other")
	must(t, r.node.Outbox().Pause(t.Context()))
	pending, err := r.node.Publish(t.Context(), outbox.Message{Subject: "p.pending"})
	must(t, err)
	r.wantPassedOver(api.PassedOver{ToNode: 3, ToAll: 1, MayHaveRun: 1}, map[string]string{
		earlier: "", read: "", readByAll: "", others: "", unreported: maybeRun, unread: notRun, unreadByAll: notRun, pending: notRun,
	})
	must(t, r.node.Outbox().Resume(t.Context()))
	must(t, r.node.Flush(wait.Context(t)))
	r.wantPassedOver(api.PassedOver{}, nil)
}

func TestANodeThatIsOnlineIsAskedHowFarItHasRead(t *testing.T) {
	r := startHub(t)
	n, _ := r.join(r.enroll("p"))
	id := r.unasked("p.open")
	r.awaitTaken(n, 1)
	r.wantPassedOver(api.PassedOver{}, map[string]string{id: ""})
}

func TestACommandThatExistedWhileTheNodeWasConnectedIsNeverCalledUnread(t *testing.T) {
	r := startHub(t)
	nc, _ := r.connect(r.enroll("p"))
	replayed := r.unasked("p.open")
	must(t, r.node.Outbox().Pause(t.Context()))
	late, err := r.node.Publish(t.Context(), outbox.Message{Subject: "p.late"})
	must(t, err)
	nc.Close()
	r.awaitAbsence("p")
	_, err = r.node.Outbox().Replay(t.Context(), outbox.Query{First: replayed, Last: replayed})
	must(t, err)
	must(t, r.node.Outbox().Resume(t.Context()))
	must(t, r.node.Flush(wait.Context(t)))
	r.wantPassedOver(api.PassedOver{ToNode: 2, MayHaveRun: 2}, map[string]string{replayed: maybeRun, late: maybeRun})
}

func TestAClientWithNoLoginMayHaveBeenAnyNode(t *testing.T) {
	r := startHub(t, func(o *Options) { o.URLs = nil })
	r.awaitAbsence("p")
	nc, err := nats.Connect(r.url)
	must(t, err)
	during := r.unasked("p.during")
	nc.Close()
	r.awaitAbsence(anonymous)
	after, toAll := r.unasked("p.after"), r.unasked("all.after")
	r.wantPassedOver(api.PassedOver{ToNode: 2, MayHaveRun: 1}, map[string]string{during: maybeRun, after: notRun, toAll: ""})
}

func TestAnEnrolmentAfterARevocationCountsFromTheRevokedOne(t *testing.T) {
	r := startHub(t)
	earlier := r.unasked("all.earlier")
	n, _ := r.join(r.enroll("p"))
	read := r.unasked("p.read")
	r.awaitTaken(n, 1)
	r.node.Taken(t.Context(), "p")
	must(t, r.Revoke(t.Context(), "p"))
	must(t, r.node.Forget(t.Context(), "p"))
	r.awaitAbsence("p")
	unread, toAll := r.unasked("p.unread"), r.unasked("all.unread")
	r.wantPassedOver(api.PassedOver{ToNode: 1, ToAll: 1}, map[string]string{earlier: "", read: "", unread: notRun, toAll: notRun})
}

func TestAnEnrolmentLooksAtTheLatestCommandsAndSaysThatThereAreMore(t *testing.T) {
	r := startHub(t)
	r.enroll("p")
	r.awaitAbsence("p")
	sent := make([]string, maxSearched+1)
	must(t, r.db.Update(t.Context(), func(tx store.Data) (err error) {
		for i := 0; i < len(sent) && err == nil; i++ {
			sent[i], err = r.node.Enqueue(t.Context(), tx, outbox.Message{Subject: fmt.Sprint("p.valve.", i%10)})
		}
		return err
	}))
	must(t, r.node.Flush(wait.Context(t)))
	r.wantPassedOver(api.PassedOver{ToNode: maxSearched, Partial: true}, map[string]string{sent[0]: "", sent[1]: notRun, sent[maxSearched]: notRun})
}
