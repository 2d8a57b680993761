package httpapi

import (
	"fmt"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/outbox"
)

func TestAHubDoesNotTakeALocalMessagesSubjectForANodesName(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt")
	r.opts.Hub, r.cfg.Role = hubOf(t, r.engine), app.RoleHub
	r.cfg.Outbox.Lanes = []outbox.Lane{{Name: "here", Local: true}}
	r.withBroker().start().run(step{call: "POST /v1/publish/jobs.a", status: 201, has: "not enrolled"})
	if a := r.run(step{call: "POST /v1/publish/jobs.a?lane=here", status: 201}); strings.Contains(a.body, "warnings") {
		t.Errorf("the answer is %s", a.body)
	}
}

func TestATransactionThatSettlesAMessageMayUseTheRoomKeptInALocalRoute(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt")
	r.cfg.Outbox.Lanes = []outbox.Lane{{Name: outbox.DefaultLane, Local: true, Quota: 80_000}}
	r.start().publish("jobs.a", "small")
	r.publish("jobs.a", strings.Repeat("x", 68_000))
	next := fmt.Sprintf(`"publish":[{"subject":"jobs.b","data":%q}]`, strings.Repeat("x", 5000))
	r.run(
		step{call: postTx, body: "{" + next + "}", status: 507, has: "the route is full"},
		step{call: postTx, body: fmt.Sprintf(`{"done":[%q],%s}`, r.claim("jobs", "&max=1").Lease, next), status: 200},
	)
}
