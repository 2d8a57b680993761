package proof

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	answers "github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

var floods = flag.Int("floods", 2, "how often a flood of the stream's size passes a hub that is killed meanwhile")

// A crowd is a hub with little room, and the program that handles its route.
type crowd struct {
	t      *testing.T
	estate *estate
	// sent and handled count each sender's messages, whose payloads are their numbers.
	sent, handled map[string]int
}

// pour has a node commit so many messages of a kilobyte.
func (c *crowd) pour(name string, node *installation, count int, flags ...string) {
	var lines strings.Builder
	for range count {
		c.sent[name]++
		fmt.Fprintf(&lines, "%d %s\n", c.sent[name], strings.Repeat("x", 1000))
	}
	path := filepath.Join(c.t.TempDir(), "lines")
	must(c.t, os.WriteFile(path, []byte(lines.String()), 0o600))
	node.do(append([]string{"publish", "data", "--file", path}, flags...)...)
}

// refuseNext makes a dead letter of the next message.
func (c *crowd) refuseNext() {
	hub := c.estate.hub
	claimed, err := hub.client.Claim(c.t.Context(), "default", inbox.ClaimOptions{Wait: time.Minute})
	must(c.t, err)
	if len(claimed) == 0 {
		c.t.Fatal("no message came")
	}
	body := fmt.Sprintf(`{"lease":%q,"permanent":true}`, claimed[0].Lease)
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodPost, "http://"+hub.addr+"/v1/inbox/default/fail", strings.NewReader(body))
	must(c.t, err)
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	must(c.t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		c.t.Fatalf("the hub answers %s", reply.Status)
	}
	c.handled[claimed[0].Sender]++
}

// handleUntil fails unless each sender's messages come once and in order.
func (c *crowd) handleUntil(name string, count int) {
	c.t.Helper()
	hub := c.estate.hub
	wait.Until(c.t, fmt.Sprintf("%d messages of %s are handled", count, name), func() bool {
		for c.handled[name] < count {
			claimed, err := hub.client.Claim(c.t.Context(), "default", inbox.ClaimOptions{Max: 200, Wait: time.Second})
			must(c.t, err)
			if len(claimed) == 0 {
				return false
			}
			var done answers.Tx
			for _, m := range claimed {
				c.handled[m.Sender]++
				if number, _, _ := strings.Cut(string(m.Bytes()), " "); number != fmt.Sprint(c.handled[m.Sender]) {
					c.t.Fatalf("message %s of %s came in place of %d", number, m.Sender, c.handled[m.Sender])
				}
				done.Done = append(done.Done, m.Lease)
			}
			_, err = hub.client.Tx(c.t.Context(), done)
			must(c.t, err)
		}
		return true
	})
}

func TestACrowdedHubServesTheOthersAndLosesNothingOfThoseThatWait(t *testing.T) {
	t.Parallel()
	const streamful = 2000
	for _, engine := range []string{"sqlite", "bolt"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			e := newEstate(t, engine)
			e.flags = append(e.flags, "--receive", "claim", "--stream-size", "2MB", "--inbox-quota", "400kB")
			e.start()
			c := &crowd{t: t, estate: e, sent: map[string]int{}, handled: map[string]int{}}
			stuck, flood, calm := e.board(e.enroll("stuck")), e.board(e.enroll("flood")), e.board(e.enroll("calm"))

			c.pour("stuck", stuck, streamful, "--key", "k")
			c.refuseNext()
			wait.Until(t, "both sides name the cause", func() bool {
				return strings.Contains(e.hub.status().Inbox["default"].Held["stuck"], "dead letter") && strings.Contains(stuck.do("status"), "share")
			})

			for range *floods {
				c.pour("flood", flood, streamful)
				c.pour("calm", calm, 3, "--lane", "urgent")
				c.handleUntil("calm", c.sent["calm"])
				c.handleUntil("flood", c.sent["flood"]-streamful/2)
				e.hub.end(os.Kill)
				e.start()
			}
			c.handleUntil("flood", c.sent["flood"])
			e.hub.do("dead", "drop", "--all")
			c.handleUntil("stuck", c.sent["stuck"])
			if s := e.hub.status().Inbox["default"]; s.Removed+s.Pending+s.Dead > 0 {
				t.Errorf("the route ends at %+v", s)
			}
		})
	}
}
