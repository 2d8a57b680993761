package cli

import (
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
)

func TestDeadLettersAreRetriedAndDroppedInBulk(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		n.start("--hub", "none", "--config", n.file("node.toml", `
			[[route]]
			name = "a"
			subject = "a.>"
			local = true

			[[route]]
			name = "b"
			subject = "b.>"
			local = true

			[[route]]
			name = "unreadable"
			subject = "c.>"
			local = true
			key-field = "k"
			version-field = "v"
			versions = "newest"`))
		for _, subject := range []string{"a.1", "a.2", "b.1"} {
			n.says("", "publish", subject, "--ttl", "1ms")
		}
		n.says("", "publish", "c.1", `{"k":"k","v":"first"}`)
		n.says("", "outbox", "park", n.says("", "publish", "out.1"))
		n.says("", "outbox", "park", n.says("", "publish", "out.2"))
		n.await("the messages to die", func(s api.Status) bool {
			n.claim("a")
			n.claim("b")
			n.claim("unreadable")
			return s.Inbox["a"].Dead == 2 && s.Inbox["b"].Dead == 1 && s.Inbox["unreadable"].Dead == 1
		})

		for words, args := range map[string][]string{
			"or --all":       {},
			"choose one":     {"--all", "a:1"},
			"narrow --all":   {"--expired"},
			"route is empty": {"--all", "--route", ""},
		} {
			expect(t, 2, words, append([]string{"dead", "drop", "--data", n.data}, args...)...)
		}
		n.fails("nobody", "dead", "drop", "--all", "--route", "nobody")

		n.says("Retried 2 dead letters.", "dead", "retry", "--all", "--route", "a")
		if got := n.claim("a"); len(got) != 2 {
			t.Errorf("claimed %+v", got)
		}
		n.says("Dropped 1 dead letter.", "dead", "drop", "--all", "--expired")
		n.fails("1 dead letter cannot be retried", "dead", "retry", "--all", "--direction", "in")
		n.says("Dropped 3 dead letters.", "dead", "drop", "--all")
		if left := decoded[[]api.DeadLetter](n, "dead", "ls"); len(left) > 0 {
			t.Errorf("got %+v", left)
		}
	})
}
