package shadow_test

import (
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func TestAHubThatMayNotSignalToANodeSaysSo(t *testing.T) {
	t.Parallel()
	const config = `no_auth_user: anyone
		authorization { users: [{user: anyone, password: secret, permissions: {publish: {deny: "_INBOX_n1.>"}}}] }`
	w := &world{t, "bolt", natstest.Start(t, natstest.Options{Config: config})}
	hub, n2 := w.start("hub"), w.start("n2")
	w.start("n1")
	const cause = `the hub cannot reach it: permission denied: the server does not let this user publish to "_INBOX_n1.down.values"`
	hub.awaitDrift(`[{"node":"n1","stalled":"` + strings.ReplaceAll(cause, `"`, `\"`) + `"}]`)
	if stalled := hub.status().Desired.Stalled; stalled != "" {
		t.Errorf("a hub with no values is stalled: %s", stalled)
	}
	hub.desire("all", values{"a": "1"})
	n2.awaitDesired(values{"a": "1"})
	wait.Until(t, "the status names the node", func() bool { return hub.status().Desired.Stalled == "node n1: "+cause })
}

func TestANodeLogsOnceThatItsReportsWaitForASilentHub(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "bolt")
	early, late, idle := w.start("early"), w.start("late"), w.start("idle")
	early.report(values{"a": "1"})
	for _, m := range []*machine{early, late, idle} {
		wait.Until(t, "the link is up", func() bool { return m.node.Link().State().Up })
		m.shadow.GiveUpOnHub()
	}
	late.report(values{"a": "1"})
	const stalled, goOn = "the hub does not answer", "reported values go on"
	wait.Until(t, "both tell", func() bool { return early.log.Count(stalled) > 0 && late.log.Count(stalled) > 0 })
	late.report(values{"a": "2"})
	w.start("hub").awaitReported("late", values{"a": "2"})
	wait.Until(t, "the end is told", func() bool { return late.log.Count(goOn) == 1 })
	if late.log.Count(stalled) != 1 || idle.log.Count("reported values") != 0 {
		t.Errorf("the logs are\n%s\nand\n%s", late.log.String(), idle.log.String())
	}
}
