package cli

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// localRoute takes a node's own messages, so that it needs no hub. Its next line is the fifth.
const localRoute = "[[route]]\nname = 'default'\nsubject = '>'\nlocal = true\n"

const logSource = "[[source]]\nname = 'logger'\nsubject = 'all.log'\n"

// hook is a webhook that keeps the bodies that it gets.
type hook struct {
	url string

	mu     sync.Mutex
	bodies []string
}

func newHook(t *testing.T) *hook {
	h := &hook{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // One that is cut short fails the comparison.
		h.mu.Lock()
		defer h.mu.Unlock()
		h.bodies = append(h.bodies, r.Header.Get("X-Site")+string(body))
	}))
	t.Cleanup(server.Close)
	h.url = server.URL
	return h
}

// want holds all that the hook has got against the sorted bodies.
func (h *hook) want(t *testing.T, bodies ...string) {
	t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	if got := slices.Sorted(slices.Values(h.bodies)); !slices.Equal(got, bodies) {
		t.Errorf("the webhook got %q, want %q", got, bodies)
	}
}

func (n *node) awaitDone(count uint64) {
	n.t.Helper()
	n.await("the route to be done", func(s api.Status) bool { return s.Inbox["default"].Done == count })
}

func TestAMalformedDestinationOrSourceIsRefusedBeforeAnythingIsCreated(t *testing.T) {
	t.Parallel()
	n, closed := newNode(t, "bolt"), testprog.Address(t)
	flags := []string{"--data", n.data, "--listen", "127.0.0.1:0", "--nats-listen", "127.0.0.1:0"}
	for text, want := range map[string]string{
		"to = 'ftp://u:hunter2@ADDR'":                                  "e.toml:1: to: the scheme ftp:// is unknown: use postgres://, postgresql://, http://",
		"to = 'host=ADDR password=hunter2'":                            "e.toml:1: to: it does not start with a scheme",
		"to = 'postgres://u:hunter2@127.0.0.1:port/x'":                 "e.toml:1: to: ",
		"to = 'https://127.0.0.1:port/hunter2'":                        "e.toml:1: to: ",
		"to = 'mqtt://u:hunter2@127.0.0.1:port'":                       "e.toml:1: to: ",
		localRoute + "to = 'postgres://ADDR'\nretain = false":          "e.toml:6: retain: to names PostgreSQL, which has no such key",
		localRoute + "to = 'postgres://ADDR'\nsql = 'SELECT @nothing'": "e.toml:6: sql: ",
		localRoute + "to = 'http://ADDR'\nheaders.'A: hunter2' = 'b'":  "e.toml:6: headers: ",
		localRoute + "topic = 'a/#'\nto = 'mqtt://ADDR'":               "e.toml:5: topic: ",
		logSource + "from = 'ftp://u:hunter2@ADDR'":                    "e.toml:4: from: the scheme ftp:// is unknown: use a path",
		logSource + "from = 'a.csv'\nseparator = ';'":                  "e.toml:5: separator: ",
	} {
		path := n.file("e.toml", strings.ReplaceAll(text, "ADDR", closed))
		for _, command := range []string{"config", "run", "hub"} {
			said := expect(t, 2, want, append([]string{command, "--config", path}, flags...)...)
			if strings.Contains(said, "hunter2") {
				t.Errorf("a secret shows in: %s", said)
			}
		}
	}
	expect(t, 2, "--to: the scheme ftp://", append([]string{"hub", "--to", "ftp://" + closed}, flags...)...)
	if _, err := os.Stat(n.data); err == nil {
		t.Error("the data folder was created")
	}
}

func TestALogFileReachesAWebhookThroughANodeAndAHub(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		hook, hub := newHook(t), newNode(t, n.engine)
		addr := hub.startHub("--nats-listen", "127.0.0.1:0", "--to", hook.url+"/hunter2",
			"--config", hub.file("hub.toml", "[[route]]\nname = 'default'\nsubject = '*.log'\nheaders.X-Site = 'a:'"))
		n.file("pump.csv", "level;unit\n4;m\n")
		n.start("--hub", "nats://"+addr, "--config", n.file("e.toml", "[[source]]\nname = 'logger'\nfrom = '*.csv'\nsubject = 'log'\nformat = 'csv'\nlane = 'urgent'"))
		hub.awaitDone(1)
		hook.want(t, `a:{"level":"4","unit":"m"}`)

		n.says("Source logger reads "+filepath.Join(n.dir, "*.csv"), "status")
		n.wantMetric(`edgepost_source_taken_total{source="logger"} 1`)
		n.wantMetric(`edgepost_outbox_sent_total{lane="urgent"} 1`)
		hub.says("Route default delivers to "+hook.url+".\n", "status")
	})
}

func TestADestinationThatIsOutOfOrderStopsNeitherTheStartNorTheStop(t *testing.T) {
	t.Parallel()
	// It completes connections, and never answers.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	n, closed, pair := newNode(t, "bolt"), testprog.Address(t), testcert.New(t)
	pair.Replace(t, time.Now().Add(time.Hour))
	var file strings.Builder
	for name, keys := range map[string]string{
		"refused":  fmt.Sprintf("to = 'postgres://u:hunter2@%s/db'", closed),
		"password": fmt.Sprintf("to = 'mqtt://u@%s'\npassword-file = 'absent.txt'", closed),
		"ca":       fmt.Sprintf("to = 'https://%s/hunter2'\nca = 'absent.pem'\ncert = '%s'\nkey = '%s'", closed, pair.Cert, pair.Key),
		"postgres": fmt.Sprintf("to = 'postgres://u@%s/db'", silent.Addr()),
		"webhook":  fmt.Sprintf("to = 'http://%s/?hunter2'", silent.Addr()),
		"mqtt":     fmt.Sprintf("to = 'mqtt://%s'", silent.Addr()),
	} {
		fmt.Fprintf(&file, "[[route]]\nname = '%s'\nsubject = '>'\nlocal = true\n%s\n", name, keys)
	}
	n.start("--hub", "none", "--config", n.file("e.toml", file.String()))
	n.says("", "publish", "a", "1")
	for route, cause := range map[string]string{"refused": "refused", "password": "absent.txt", "ca": "absent.pem"} {
		n.await("the stall of "+route, func(s api.Status) bool { return strings.Contains(s.Inbox[route].Stalled, cause) })
		n.await("a warning of "+route, func(s api.Status) bool {
			return strings.Contains(strings.Join(s.Warnings, "\n"), "route "+route+" is unavailable")
		})
		n.awaitLog(cause)
		n.wantMetric(`edgepost_warnings{part="destination ` + route + `"} 1`)
	}
	shown := n.says("The certificate of route.ca.cert expires", "status") + n.get("/v1/status") + n.get("/metrics")

	answer, err := http.Post(n.url("/v1/inbox/webhook/claim"), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	if body, _ := io.ReadAll(answer.Body); answer.StatusCode != http.StatusConflict || !strings.Contains(string(body), "delivers to http://") {
		t.Errorf("a claim gets %s: %s", answer.Status, body)
	}
	n.stop()
	if shown += n.stderr.String(); strings.Contains(shown, "hunter2") {
		t.Errorf("a secret shows in:\n%s", shown)
	}
}

func TestARouteLosesNothingWhenItChangesHowItDelivers(t *testing.T) {
	t.Parallel()
	n, hook := newNode(t, "sqlite"), newHook(t)
	restart := func(flags ...string) {
		if n.process != nil {
			n.kill()
		}
		n.start(append(flags, "--hub", "none", "--config", n.file("e.toml", localRoute))...)
	}
	restart("--receive", "sql")
	n.says("", "publish", "a", "handed over")
	n.await("a row", func(s api.Status) bool { return s.Inbox["default"].Processing == 1 })

	restart("--to", "http://"+testprog.Address(t))
	n.says("", "publish", "a", "leased")
	n.await("the outage", func(s api.Status) bool { return s.Inbox["default"].Stalled != "" })

	restart()
	if got := n.claim("default"); len(got) != 1 {
		t.Fatalf("claimed %+v", got)
	}
	n.says("", "publish", "a", "pending")

	restart("--to", hook.url)
	n.awaitDone(2)
	hook.want(t, "leased", "pending")
	n.says("Route default no longer delivers to edgepost_receive, which holds 1 ", "status")
	n.otherProgram("UPDATE edgepost_receive SET error = 'moved' WHERE route = 'default'")
	n.await("a dead letter", func(s api.Status) bool { return s.Inbox["default"].Dead == 1 && len(s.Warnings) == 0 })
	n.says("", "dead", "retry", "--all", "--route", "default")
	n.awaitDone(3)
	hook.want(t, "handed over", "leased", "pending")
}
