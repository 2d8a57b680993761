package cli

import (
	"net/http"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
)

func TestVersionZeroCountsByEveryWayIn(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		n.start("--hub", "none", "--config", n.file("node.toml", `
			[[route]]
			name = "default"
			subject = ">"
			local = true
			versions = "newest"`))
		n.says("", "publish", "a", "--key", "k", "--version", "2")
		n.apply()

		n.says("", "publish", "a", "--key", "k", "--version", "0")
		answer, err := http.Post(n.url("/v1/tx"), "application/json", strings.NewReader(`{"publish":[{"subject":"a","key":"k","version":0}]}`))
		if err != nil {
			t.Fatal(err)
		}
		answer.Body.Close()
		stale := uint64(2)
		if n.engine == "sqlite" {
			n.otherProgram(`INSERT INTO edgepost_send(subject, key, version) VALUES ('a', 'k', 0)`)
			stale++
		}
		n.await("all to be skipped", func(s api.Status) bool {
			if got := n.claim("default"); len(got) > 0 {
				t.Fatalf("claimed %+v", got)
			}
			return s.Inbox["default"].Duplicates == stale
		})

		n.says("", "publish", "a", "--key", "k")
		n.says("", "publish", "a", "--version", "0")
		if got := n.claim("default"); len(got) != 2 {
			t.Errorf("of two with no version, these were claimed: %+v", got)
		}
	})
}
