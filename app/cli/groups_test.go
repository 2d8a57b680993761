package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
)

func TestAHubWarnsOfANodeThatHasAGroupsName(t *testing.T) {
	t.Parallel()
	hub, n := newNode(t, "bolt"), newNode(t, "bolt")
	hub.startHub("--nats", natstest.Start(t, natstest.Options{}).URL())
	join := hub.enroll("north")
	hub.fails("keeps its access", "fleet", "revoke", "north")
	hub.says("", "fleet", "group", "add", "north")
	n.start("--join", join)
	hub.awaitLog("a node has the name of a group")
	warned := func(s api.Status) bool {
		return slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, "Node north has the name of a group") })
	}
	hub.await("the status to warn", warned)
	hub.wantMetric(`edgepost_warnings{part="groups"} 1`)
	n.stop()
	hub.await("the warning to end", func(s api.Status) bool { return !warned(s) })
}

func TestOutboxShowAccountsForEachMemberThatWillNeverAnswer(t *testing.T) {
	t.Parallel()
	hub := newNode(t, "bolt")
	hub.startHub("--nats-listen", "127.0.0.1:0")
	hub.says("", "outbox", "pause")
	hub.enroll("t3", "--group", "north")
	hub.says("", "fleet", "group", "add", "north", "t1", "t2")
	hub.says("", "fleet", "group", "add", "coast", "t1")
	id := strings.TrimSpace(hub.says("", "publish", "north.price", "--key", "tea", "--keep-latest", "--receipt"))
	hub.says("", "publish", "coast.price", "--key", "tea", "--keep-latest")
	hub.says("", "fleet", "revoke", "t3")
	for _, line := range []string{"Never sent to t1.\n", "t3 left the fleet without an answer.\n", "1 node yet to answer: t2\n"} {
		if said := hub.says("", "outbox", "show", id) + "\n"; !strings.Contains(said, line) {
			t.Errorf("no %q in:\n%s", line, said)
		}
	}
}
