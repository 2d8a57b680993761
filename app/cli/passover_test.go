package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// sendUntilCertain publishes to p and enrols it, until the hub has noted that p is away.
func (n *node) sendUntilCertain() {
	n.t.Helper()
	eventually(n.t, "a command that p cannot have read", func() bool {
		id := n.says("", "publish", "p.probe")
		n.enroll("p")
		return strings.Contains(n.says("", "outbox", "show", id), "so it has not run it")
	})
}

func TestEnrollingAgainEndsAWaitAndSaysWhatItPassesOver(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		hub.startHub("--nats-listen", testprog.Address(t))
		hub.enroll("q")
		hub.sendUntilCertain()
		waiting := spawn(t, "publish", "p.open", "--wait", "--data", hub.data)
		eventually(t, "the command", func() bool { return strings.HasSuffix(waiting.stdout.String(), "\n") })
		toAll := hub.says("", "publish", "all.open", "--receipt")
		hub.enroll("later")
		hub.says("No receipt has come yet.\n2 nodes yet to answer: p, q", "outbox", "show", toAll)

		if _, said := hub.enrollSaying("p"); !strings.Contains(said, "This passes over 2 commands: 1 to p, and 1 to all.") || !strings.Contains(said, "has run none") {
			t.Error(said)
		}
		if status := waiting.wait(patience); status != 1 || !strings.Contains(waiting.stderr.String(), "dead on p, in route _enrolment: passed over") {
			t.Errorf("status %d: %s", status, &waiting.stderr)
		}
		hub.awaitLog("node=p to_node=1 to_all=1 may_have_run=0")
		if m := decoded[api.Standing](hub, "outbox", "show", toAll); len(m.Receipts) != 1 || !slices.Equal(m.Unanswered, []string{"q"}) {
			t.Errorf("got %+v", m)
		}
		hub.says("", "fleet", "revoke", "q")
		if text := hub.get("/v1/messages/" + toAll); !strings.Contains(text, `"unanswered":[]`) {
			t.Error(text)
		}
	})
}

func TestAHubIsSureOnlyOfWhatHappenedSinceItsStart(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		flags := []string{"--nats-listen", testprog.Address(t)}
		hub.startHub(flags...)
		// A start after a clean stop looks just like one on a copy of the folder, which
		// may be from before the node came back and ran the command.
		for _, end := range []func(){func() { hub.stop() }, func() { hub.kill() }} {
			hub.sendUntilCertain()
			hub.says("", "publish", "p.open")
			hub.says("", "flush")
			end()
			hub.startHub(flags...)
			_, said := hub.enrollSaying("p", "--json")
			var got enrolled
			if err := json.Unmarshal([]byte(said), &got); err != nil || got.PassedOver != (api.PassedOver{ToNode: 1, MayHaveRun: 1}) {
				t.Fatalf("want one that may have run: %v: %s", err, said)
			}
		}
	})
}
