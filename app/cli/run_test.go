package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
)

func TestReadingsSurviveAKillAndACutLinkInOrderByteForByte(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		hub := natstest.Start(t, natstest.Options{})
		link := proxy.Start(t, hub.URL())
		link.Refuse()
		readings := make([]string, 2500)
		for i := range readings {
			readings[i] = fmt.Sprintf("{\"n\": %d, \"unit\": \"°C <\\u00b0>\"}\t%s ", i, []string{"", "\xff", "\x1b"}[i%3])
		}
		n.start("--node", "n1", "--hub", link.URL())
		n.says("Committed 2,500 messages.", "publish", "sensors.office", "--file", n.file("readings", strings.Join(readings, "\n")))
		n.says("2,500 messages pending", "status")
		n.kill()

		n.start("--hub", link.URL())
		link.CutAfter(40_000)
		link.Accept()
		for range 3 {
			stored := hub.Count("UP")
			eventually(t, "the drain to go on", func() bool { return hub.Count("UP") > stored || stored == len(readings) })
			link.Cut()
			link.CutAfter(40_000)
		}
		n.says("Nothing is pending.", "flush")

		got := hub.Messages("UP")
		if len(got) != len(readings) {
			t.Fatalf("the stream holds %d messages", len(got))
		}
		for i, m := range got {
			if string(m.Data) != readings[i] || m.Subject != "up.n1.sensors.office" {
				t.Fatalf("message %d is %q on %s", i, m.Data, m.Subject)
			}
		}
		stream, err := hub.JetStream().Stream(t.Context(), "UP")
		if err != nil {
			t.Fatal(err)
		}
		if c := stream.CachedInfo().Config; !c.AllowBatchPublish || !c.AllowDirect || c.MaxAge != 30*24*time.Hour || c.Discard != jetstream.DiscardNew {
			t.Errorf("the stream is %+v", c)
		}
	})
}

func TestSIGTERMEndsANodeCleanlyWhateverTheLinkDoes(t *testing.T) {
	for name, befall := range map[string]func(*proxy.Proxy){"up": (*proxy.Proxy).Accept, "down": (*proxy.Proxy).Refuse, "silent": (*proxy.Proxy).Blackhole} {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, n *node) {
				hub := natstest.Start(t, natstest.Options{})
				link := proxy.Start(t, hub.URL())
				n.start("--hub", link.URL())
				n.says("ep.", "publish", "a", "first")
				n.says("", "flush")
				befall(link)
				n.says("ep.", "publish", "a", "second")
				n.stop()

				n.start("--hub", hub.URL())
				n.says("", "flush")
				if got := hub.Messages("UP"); len(got) != 2 || string(got[1].Data) != "second" {
					t.Errorf("the stream holds %v", got)
				}
			})
		})
	}
}

func TestASecondNodeOnAStoreIsToldItIsLockedAndNotThatAPortIsTaken(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		n.start("--nats-listen", "127.0.0.1:0")
		log := n.stderr.String()
		httpAddr := regexp.MustCompile(`addr=(\S+)`).FindStringSubmatch(log)[1]
		natsAddr := regexp.MustCompile(`url=nats://(\S+)`).FindStringSubmatch(log)[1]
		second := spawn(t, "run", "--data", n.data, "--listen", httpAddr, "--nats-listen", natsAddr)
		if status := second.wait(patience); status != 1 || !strings.Contains(second.stderr.String(), "locked") {
			t.Errorf("the exit status is %d", status)
		}
		n.says("ep.", "publish", "a")
	})
}

func TestANodeKeepsItsNameItsEngineAndWhatItHolds(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		n.start("--node", "till-7", "--hub", "none")
		n.says("ep.", "publish", "a", "held")
		n.says("holds its messages", "status")
		n.fails("no link", "flush", "--timeout", "50ms")
		n.fails("no link", "tail")
		n.kill()
		n.fails("no node is running", "status")
		if info, err := os.Stat(n.data); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o700 {
			t.Errorf("the data folder is %v (%v)", info, err)
		}

		other := map[string]string{"sqlite": "bolt", "bolt": "sqlite"}[n.engine]
		expect(t, 2, "is a "+n.engine+" store, not "+other, "run", "--engine", other, "--hub", "none", "--listen", "127.0.0.1:0", "--data", n.data)
		n.start("--nats-listen", "none")
		n.says("no further than this machine", "status")
		n.says("up.till-7.a  held", "tail", "--count", "1")
		n.stop()
	})
}

func TestTheEmbeddedServerAndTheAPIAskForTheirTokensAndShowNone(t *testing.T) {
	t.Parallel()
	n := newNode(t, "sqlite")
	config := n.file("edgepost.toml", "api-token = 'hunter2'\nnats-token = 'hunter3'\nnats-listen = '127.0.0.1:0'\nlog-level = 'debug'")
	n.start("--config", config)
	shown := n.fails("token", "status") + n.says("", "status", "--config", config) + n.says("api-token", "config", "--config", config)
	url := regexp.MustCompile(`nats://[\d.]+:\d+`).FindString(shown)
	if conn, err := nats.Connect(url); err == nil {
		conn.Close()
		t.Error("a client got in with no token")
	}
	conn, err := nats.Connect(url, nats.Token("hunter3"))
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	n.stop()
	shown += n.stderr.String()

	hub := natstest.Start(t, natstest.Options{Config: "authorization { token: right }", Client: []nats.Option{nats.Token("right")}})
	secretURL := strings.Replace(hub.URL(), "://", "://hunter4@", 1)
	n.start("--hub", secretURL, "--log-level", "debug")
	n.await("a refusal", func(s api.Status) bool { return strings.Contains(strings.ToLower(s.Link.Error), "authorization") })
	shown += n.says("offline", "status") + n.stderr.String() + n.says("", "config", "--hub", secretURL) + expect(t, 2, "unexpected", "run", secretURL)
	if strings.Contains(shown, "hunter") {
		t.Errorf("a secret shows in:\n%s", shown)
	}
}

func TestExitStatusesTellDoneFromFailedFromWrongUsage(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	nobody := "unix:" + filepath.Join(n.dir, "s")
	expect(t, 0, "Commands:", "--help")
	expect(t, 0, "(default: 1GB)", "help", "run")
	expect(t, 0, "store format 1", "version")
	expect(t, 0, "edgepost_send", "schema")
	expect(t, 0, `quota = "1500MB"  # --quota`, "config", "--quota", "1.5 GB")
	expect(t, 1, "no node is listening", "status", "--addr", nobody)
	expect(t, 1, "not found", "check", "--data", n.data)
	expect(t, 2, "must start with nats:", "run", "--data", t.TempDir(), "--hub", "http://"+nobody, "--listen", nobody)
	expect(t, 2, "needs a token", "run", "--data", t.TempDir(), "--hub", "none", "--listen", "0.0.0.0:0")
	expect(t, 2, "needs the sqlite engine", "run", "--data", n.data, "--engine", "bolt", "--receive", "sql", "--hub", "none", "--listen", nobody)
	expect(t, 2, "Commands:")
	expect(t, 2, "unexpected argument", "frobnicate")
	expect(t, 2, "needs a value", "config", "--data", "--auto-salvage")
	expect(t, 2, "needs a value", "config", "--node")
	expect(t, 2, "1GB or 1GiB", "config", "--quota", "1G")
	expect(t, 2, "bad.toml:2: qouta", "config", "--config", n.file("bad.toml", "\nqouta = 1"))
	expect(t, 2, "choose one", "publish", "a", "data", "--file", "-", "--addr", nobody)
	expect(t, 2, "--event", "publish", "a", "--file", "-", "--event", "e", "--addr", nobody)
	expect(t, 2, "--all", "outbox", "replay", "--addr", nobody)
	expect(t, 2, "--string", "state", "set", "k", "text", "--addr", nobody)
}

func TestTheDemoEndsAsPromised(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n *node) {
		story := expect(t, 0, "4 orders stored, 4 SMS sent, 1 duplicate dropped", "demo", "--engine", n.engine)
		if !strings.Contains(story, "3 messages pending, and its link is down") {
			t.Errorf("there was no outage in:\n%s", story)
		}
	})
}
