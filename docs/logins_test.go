package docs_test

// The walks of the pages about NATS logins and permissions.

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func walkFleet(t *testing.T, r *reader) {
	l := newLaptop(t)
	l.swaps = append(l.swaps, "--nats-listen :4222", "--nats-listen 127.0.0.1:0", "hub.example.com:4222", l.nats.addr)
	var program sync.WaitGroup
	t.Cleanup(program.Wait)
	program.Go(l.takeOneCommand)
	out := l.follow(r.next("sh"))
	expect(t, out, `Wrote pump-1\.join`, `up\.pump-1\.level +4\.2`, `done on pump-1`, `pump-1 +online`)
	program.Wait()
	heading, _, _ := strings.Cut(r.next(""), "\n")
	expect(t, out, `(?m)^`+strings.Join(strings.Fields(heading), " +")+`$`)

	expect(t, l.follow(r.next("sh")), `Group north has 1 member`, `ep\.\w+\.\d+-\d+`, `north +2 +pump-1, pump-3`)

	login := l.follow(r.next("sh") + "env")
	variable := func(name string) string { return strings.Join(find(`(?m)^NATS_`+name+`=(.*)`, login), "") }
	expect(t, variable("URL"), "^tls://"+l.nats.addr+"$")
	conn, err := nats.Connect(variable("URL"), nats.UserInfo(variable("USER"), variable("PASSWORD")),
		nats.RootCAs(filepath.Join(l.dir, variable("CA"))), nats.Timeout(wait.Patience))
	check(t, err)
	defer conn.Close()
	first, err := conn.Request("$JS.API.STREAM.MSG.GET.UP", []byte(`{"seq":1}`), wait.Patience)
	check(t, err)
	expect(t, string(first.Data), `up\.pump-1\.level`)

	besideACluster(t, r.next("sh"))
}

// takeOneCommand is the program on a node, which may not have started yet.
func (l *laptop) takeOneCommand() {
	for tries := 1; backoff.Sleep(l.t.Context(), backoff.Delay(tries, 5*time.Millisecond, 100*time.Millisecond)); tries++ {
		claimed, _ := l.call(http.MethodPost, "/v1/inbox/default/claim?wait=10s", "")
		if leases := find(`"lease":"([^"]+)"`, claimed); len(leases) > 0 {
			if _, err := l.call(http.MethodPost, "/v1/inbox/default/done", fmt.Sprintf(`{"lease":%q}`, leases[0])); err != nil {
				l.t.Error(err)
			}
			return
		}
	}
}

func besideACluster(t *testing.T, commands string) {
	c := newCluster(t)
	l := newLaptop(t)
	addr := strings.TrimPrefix(c.URL(), "nats://")
	l.swaps = append(l.swaps, "n1:4222", addr, "n2:4222", addr, "--stream-replicas 3", "--stream-replicas 1")
	l.write("ca.pem", c.ca)
	l.write("hub.creds", c.creds(jwt.Permissions{}))
	l.write("pump-1.creds", c.creds(l.permissions("pump-1")))
	expect(t, l.follow(commands), `permissions: \{`, `Wrote pump-1\.join`)
	expect(t, l.follow("edgepost run --join pump-1.join\nedgepost publish level 4.2\n"+tailHub), `up\.pump-1\.level +4\.2`)
}

func (l *laptop) permissions(node string) jwt.Permissions {
	var plan struct {
		Permissions struct{ Publish, Subscribe jwt.Permission }
	}
	check(l.t, json.Unmarshal([]byte(l.sh("edgepost fleet permissions --json "+node)), &plan))
	return jwt.Permissions{Pub: plan.Permissions.Publish, Sub: plan.Permissions.Subscribe}
}

func walkPacking(t *testing.T, r *reader) {
	granted := slices.DeleteFunc(newLaptop(t).permissions("n1").Pub.Allow, func(subject string) bool {
		return !strings.Contains(strings.ToLower(subject), "pack")
	})
	expectShown(t, strings.Join(granted, "\n"), r.next(""))
}

func walkLink(t *testing.T, r *reader) {
	c := newCluster(t)
	c.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}, Adjust: func(s *jetstream.StreamConfig) { s.AllowDirect = true }})
	c.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
	c.Publish(transport.Message{Subject: "down.n1.ping", Data: []byte("hello")})

	subjects := r.next("")
	opts := leastPrivilege()
	opts.NATS = []nats.Option{nats.UserCredentialBytes([]byte(c.creds(jwt.Permissions{
		Pub: jwt.Permission{Allow: strings.Fields(subjects + strings.ReplaceAll(subjects, "n1-a", "n1-b"))},
		Sub: jwt.Permission{Allow: []string{"_INBOX_n1.>"}},
	})))}
	link := must(jetstream.Dial(c.URL(), opts))
	t.Cleanup(func() { link.Close() })
	node := newNode(t, link, app.Config{})
	check(t, node.Handle(inbox.Route{Name: "echo", Subject: "down.n1.>"}, forwardTo(node, "up.n1.pong")))
	wait.Run(t, node.Run)
	wait.Until(t, "the reply is in the stream", func() bool { return c.Count("UP") == 1 })
}
