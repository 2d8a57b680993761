package cli

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// hangUp sends SIGHUP, and waits for one more line of the log with the words.
func (p *process) hangUp(words string) {
	p.t.Helper()
	if runtime.GOOS == "windows" {
		p.t.Skip("there is no SIGHUP")
	}
	before := strings.Count(p.stderr.String(), words)
	if err := p.cmd.Process.Signal(syscall.SIGHUP); err != nil {
		p.t.Fatal(err)
	}
	eventually(p.t, words, func() bool { return strings.Count(p.stderr.String(), words) > before })
}

func TestANodeTakesANewJoinFileOnSIGHUP(t *testing.T) {
	onBothEngines(t, func(t *testing.T, n1 *node) {
		hub := newNode(t, n1.engine)
		_, flags := behindProxy(t, testprog.Address(t))
		hub.startHub(flags...)
		path := hub.enroll("n1")
		n1.start("--join", path)
		n1.await("the link", func(s api.Status) bool { return s.Link.State == "up" })

		hub.says("", "fleet", "revoke", "n1")
		n1.await("the link to end", func(s api.Status) bool { return s.Link.State == "down" })
		n1.says("", "publish", "level", "4.2")
		hub.says("", "publish", "all.valve", "older than the enrolment")
		hub.says("", "flush")
		for words, flags := range map[string][]string{"is for node n2": {"n2"}, "take a restart": {"n1", "--routes", "2"}} {
			if err := os.Rename(hub.enroll(flags[0], flags[1:]...), path); err != nil {
				t.Fatal(err)
			}
			n1.hangUp(words)
			n1.says(words, "status")
		}

		hub.enroll("n1")
		n1.hangUp("msg=reloaded")
		hub.says("up.n1.level", "tail", "--count", "1")
		hub.says("", "publish", "all.valve", "open")
		n1.await("the command", func(s api.Status) bool { return s.Inbox["default"].Pending > 0 })
		if got := n1.claim("default"); len(got) != 1 || string(got[0].Bytes()) != "open" {
			t.Errorf("claimed %+v", got)
		}
		n1.says("cannot go behind this node's enrolment. It reads only what came after sequence 1", "inbox", "rewind", "--force")
		if warnings := n1.status().Warnings; len(warnings) > 0 {
			t.Errorf("got %q", warnings)
		}
		n1.stop()
	})
}

func TestAServerTakesANewCertificateOnSIGHUP(t *testing.T) {
	for name, args := range map[string]func(n *node, p testcert.Pair) (command, setting string, flags []string){
		"a hub's": func(_ *node, p testcert.Pair) (string, string, []string) {
			return "hub", "nats-cert", []string{"--nats-cert", p.Cert, "--nats-key", p.Key}
		},
		"a node's": func(_ *node, p testcert.Pair) (string, string, []string) {
			return "run", "nats-cert", []string{"--nats-cert", p.Cert, "--nats-key", p.Key}
		},
		"one with a file of its own": func(n *node, p testcert.Pair) (string, string, []string) {
			return "run", "nats-config", []string{"--nats-config", n.file("nats.conf", fmt.Sprintf("tls {cert_file: %q, key_file: %q}", p.Cert, p.Key))}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, pair, addr := newNode(t, "bolt"), testcert.New(t), testprog.Address(t)
			pair.Replace(t, time.Now().AddDate(0, 0, 3))
			command, setting, flags := args(n, pair)
			n.startAs(command, append(flags, "--nats-listen", addr)...)
			n.says("The certificate of "+setting+" expires on", "status")
			n.awaitLog("expires on")
			connect := func() error {
				c, err := nats.Connect("tls://"+addr, nats.RootCAs(pair.Cert), nats.Timeout(patience))
				c.Close()
				return err
			}

			if err := os.WriteFile(pair.Key, []byte("half a key"), 0o600); err != nil {
				t.Fatal(err)
			}
			n.hangUp("could not be reloaded")
			n.wantMetric(`edgepost_warnings{part="reload"} 1`)
			if err := connect(); err != nil || len(n.status().Warnings) != 2 {
				t.Errorf("with the old pair in use: %v, %q", err, n.status().Warnings)
			}

			expires := time.Now().AddDate(1, 0, 0)
			pair.Replace(t, expires)
			n.hangUp("msg=reloaded")
			if err := connect(); err != nil || len(n.status().Warnings) != 0 {
				t.Errorf("with the new pair in use: %v, %q", err, n.status().Warnings)
			}
			n.wantMetric(fmt.Sprintf("edgepost_certificate_expiry_timestamp_seconds{setting=%q} %g", setting, float64(expires.Unix())))
			n.says("", "publish", "all.a", "b")
			n.says("", "flush")
			n.stop()
		})
	}
}
