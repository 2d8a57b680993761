package cli

import (
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/mqtttest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// retained returns what a broker keeps under prices/, as a late subscriber gets it.
func retained(t *testing.T, broker string) string {
	t.Helper()
	host, port, _ := net.SplitHostPort(broker)
	at := []string{"-h", host, "-p", port, "-q", "1"}
	// The broker sends the copies for one filter after another, so this one marks the end.
	if out, err := exec.CommandContext(t.Context(), testprog.Path(t, "mosquitto_pub"), append(at, "-r", "-t", "end", "-m", "end")...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	out, err := exec.CommandContext(t.Context(), testprog.Path(t, "mosquitto_sub"), append(at, "-v", "-t", "prices/#", "-t", "end", "-C", "3", "-W", "60")...).Output()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return strings.Join(slices.Sorted(strings.Lines(string(out))), "")
}

func TestDesiredValuesReachAHandlerAndRetainedTopicsAndDoNotComeBackIn(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		hub, broker := newNode(t, "bolt"), testprog.Address(t)
		mqtttest.Start(t, broker)
		hub.startHub("--nats-listen", "127.0.0.1:0")
		// The route default takes the node's one reader.
		n.start("--join", hub.enroll("n1", "--routes", "1"), "--mqtt-broker", "mqtt://"+broker, "--mqtt-topics", "prices/#", "--config", n.file("e.toml",
			"[[route]]\nname = 'jam'\ndesired = true\nsubject = 'jam'\n"+
				"[[route]]\nname = 'labels'\ndesired = true\nto = 'mqtt://"+broker+"'\ntopic = 'prices/{key}'\nretain = true"))
		eventually(t, "MQTT in to subscribe", func() bool { return strings.Contains(n.get("/metrics"), "\nedgepost_mqtt_up 1\n") })
		hub.says("", "shadow", "desire", "all", "--file", hub.file("p.json", `{"tea": 250, "jam": 400, "books/C++": "sold out"}`))
		n.await("the values", func(s api.Status) bool { return s.Inbox["labels"].Done == 3 && s.Inbox["jam"].Pending == 1 })

		hub.says("", "shadow", "desire", "all", "jam", "--rm")
		hub.says("", "publish", "n1.jam", "a command")
		n.await("the removal and the command", func(s api.Status) bool {
			jam := s.Inbox["jam"]
			return s.Inbox["labels"].Done == 4 && jam.Pending+jam.Duplicates == 2 && s.Inbox["default"].Pending == 1
		})
		if got := n.claim("jam"); len(got) != 1 || got[0].Key != "jam" || got[0].Data == nil || *got[0].Data != "null" {
			t.Errorf("the handler got %+v", got)
		}
		if got := retained(t, broker); got != "end end\nprices/books/C%2B%2B \"sold out\"\nprices/tea 250\n" {
			t.Errorf("the broker retains:\n%s", got)
		}
		eventually(t, "MQTT in to leave the values out", func() bool { return strings.Contains(n.get("/metrics"), `skipped_total{cause="own"} 4`) })
		n.wantMetric("edgepost_mqtt_taken_total 0")

		n.says("gets all its desired values again", "inbox", "rewind", "labels")
		n.await("the values again", func(s api.Status) bool { return s.Inbox["labels"].Done == 6 })
	})
}
