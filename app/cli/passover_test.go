package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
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

func TestOnlyACleanRestartKeepsAHubSureThatANodeWasAway(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		flags := []string{"--nats-listen", testprog.Address(t)}
		hub.startHub(flags...)
		backup := filepath.Join(hub.dir, "backup.db")
		for _, c := range []struct {
			end        func()
			mayHaveRun int
		}{
			{func() { hub.stop() }, 0},
			{func() { hub.kill() }, 1},
			{func() {
				hub.stop()
				hub.says("", "backup", backup)
				if err := os.Rename(backup, filepath.Join(hub.data, "edgepost.db")); err != nil {
					t.Fatal(err)
				}
			}, 1},
		} {
			hub.sendUntilCertain()
			hub.says("", "publish", "p.open")
			hub.says("", "flush")
			c.end()
			hub.startHub(flags...)
			_, said := hub.enrollSaying("p", "--json")
			var got enrolled
			if err := json.Unmarshal([]byte(said), &got); err != nil || got.PassedOver != (api.PassedOver{ToNode: 1, MayHaveRun: c.mayHaveRun}) {
				t.Fatalf("want %d that may have run: %v: %s", c.mayHaveRun, err, said)
			}
		}
	})
}
