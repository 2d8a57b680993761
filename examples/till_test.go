package examples_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

func TestThePythonTillSendsAndReceivesWhetherOrNotTheNodeRuns(t *testing.T) {
	t.Parallel()
	python, db := testprog.Path(t, "python3"), filepath.Join(t.TempDir(), "till.db")
	till := func(args ...string) string {
		return run(t, "", python, append([]string{"python/till.py", db}, args...)...)
	}
	n := startNode(t, "--db", db, "--receive", "sql")

	n.deliver("deliveries", `{"sku": "tea", "count": 10}`)
	same(t, till("restock"), "restocked tea, 10 left\n")
	same(t, till("sell", "tea"), "sold tea, 9 left\n")
	n.expect(`orders.created {"sku": "tea"}`)

	n.deliver("deliveries", `nonsense`)
	n.deliver("deliveries", `{"sku": "jam", "count": 2}`)
	until(t, "both are rows", func() bool { r := n.status().Inbox["default"]; return r.Done == 1 && r.Processing == 2 })
	n.kill()
	same(t, till("restock"), "refused a message\nrestocked jam, 2 left\n")
	same(t, till("sell", "jam"), "sold jam, 1 left\n")
	n.start()
	n.expect(`orders.created {"sku": "tea"}`, `orders.created {"sku": "jam"}`)
	until(t, "all are settled", func() bool { r := n.status().Inbox["default"]; return r.Done == 2 && r.Dead == 1 && r.Processing == 0 })
}

func TestTheShellTillSendsAndReceivesWithCurl(t *testing.T) {
	t.Parallel()
	testprog.Path(t, "curl")
	n := startNode(t)
	till := func(args ...string) string {
		return run(t, "", "env", append([]string{"EDGEPOST_URL=http://" + n.address, "sh", "curl/till.sh"}, args...)...)
	}
	same(t, till("sell", "9"), till("sell", "9"))
	n.deliver("notices", "close early")
	if out := till("receive"); !strings.Contains(out, "close early") {
		t.Errorf("the till said %s", out)
	}
	n.expect(`orders.created {"order":9}`, "notices.read ok")
	if r := n.status().Inbox["default"]; r.Done != 1 {
		t.Errorf("the route has %+v", r)
	}
}
