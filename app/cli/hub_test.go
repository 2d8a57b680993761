package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/storefile"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

// startHub runs a hub in n's folder, and returns the address of its own server.
func (n *node) startHub(flags ...string) string {
	n.t.Helper()
	n.startAs("hub", flags...)
	found := regexp.MustCompile(`takes nodes" url=nats://(\S+)`).FindStringSubmatch(n.stderr.String())
	if found == nil {
		return ""
	}
	return found[1]
}

// behindProxy returns the flags for a hub that listens on addr, and that its
// nodes reach through the proxy.
func behindProxy(t *testing.T, addr string) (*proxy.Proxy, []string) {
	p := proxy.Start(t, addr)
	return p, []string{"--nats-listen", addr, "--advertise", strings.TrimPrefix(p.URL(), "nats://")}
}

// enroll returns the path of the join file, which lands in the current folder.
func (n *node) enroll(name string, flags ...string) string {
	n.t.Helper()
	path, said := n.enrollSaying(name, flags...)
	if !strings.Contains(said, "run --join "+name+".join") {
		n.t.Fatal(said)
	}
	return path
}

func (n *node) enrollSaying(name string, flags ...string) (path, said string) {
	n.t.Helper()
	self, err := os.Executable()
	if err != nil {
		n.t.Fatal(err)
	}
	cmd := exec.Command(self, append([]string{"fleet", "enroll", name, "--data", n.data}, flags...)...)
	cmd.Dir, cmd.Env = n.dir, append(os.Environ(), asBinary+"=1")
	out, err := cmd.CombinedOutput()
	path = filepath.Join(n.dir, name+".join")
	if info, _ := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		n.t.Fatalf("%v: %s", err, out)
	}
	return path, string(out)
}

// apply is a node's program. It takes what the route has, and counts each
// subject in the node's state, in the transaction that makes the message done.
func (n *node) apply() map[string]uint64 {
	n.t.Helper()
	addr, _ := storefile.Address(filepath.Join(n.data, "edgepost.db"))
	program, err := client.New(client.Options{Addr: addr})
	if err != nil {
		n.t.Fatal(err)
	}
	defer program.Close()
	ctx := context.Background()
	leased, err := program.Claim(ctx, "default", inbox.ClaimOptions{Max: 1000})
	var tx api.Tx
	for _, m := range leased {
		tx.Set = append(tx.Set, api.Set{Key: m.Subject + "/" + string(m.Bytes()) + "/" + m.Lease, Value: []byte("1")})
		tx.Done = append(tx.Done, m.Lease)
	}
	if err == nil && len(leased) > 0 {
		_, err = program.Tx(ctx, tx)
	}
	if err != nil {
		n.t.Fatal(err)
	}
	applied := map[string]uint64{}
	for _, item := range decoded[[]struct{ Key string }](n, "state", "ls", "--limit", "0") {
		applied[item.Key[:strings.LastIndex(item.Key, "/")]]++
	}
	return applied
}

func (n *node) fleet() map[string]api.FleetNode {
	byName := map[string]api.FleetNode{}
	for _, member := range decoded[[]api.FleetNode](n, "fleet", "ls") {
		byName[member.Name] = member
	}
	return byName
}

func TestAFleetExchangesReadingsAndCommandsThroughOutagesAndKills(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		link, hubFlags := behindProxy(t, testprog.Address(t))
		hubFlags = append(hubFlags, "--receive", "claim")
		hub.startHub(hubFlags...)

		nodes, flags := map[string]*node{}, map[string][]string{}
		for _, name := range []string{"n1", "n2", "n3"} {
			nodes[name], flags[name] = newNode(t, hub.engine), []string{"--join", hub.enroll(name)}
		}
		flags["n2"] = append(flags["n2"], "--pack")
		want := map[string]map[string]uint64{"hub": {}, "n1": {}, "n2": {}, "n3": {}}
		receipts := map[string]int{hub.says("", "publish", "all.hello", "early", "--receipt"): 3}
		for name, n := range nodes {
			want[name]["hello/early"] = 1
			n.start(flags[name]...)
		}

		restart := func(name string) func() {
			return func() { nodes[name].kill(); nodes[name].start(flags[name]...) }
		}
		for round, fault := range []func(){
			link.Cut, restart("n1"), link.Refuse, restart("n2"), link.Accept,
			func() { hub.kill(); hub.startHub(hubFlags...) }, restart("n3"),
		} {
			for name, n := range nodes {
				receipts[hub.says("", "publish", name+".open", fmt.Sprint(round), "--receipt")] = 1
				want[name][fmt.Sprint("open/", round)] = 1
				n.says("", "publish", "level", fmt.Sprint(round))
				want["hub"][fmt.Sprintf("%s.level/%d", name, round)] = 1
				n.apply()
				n.claim("default") // and never finishes them, if it is killed next
			}
			fault()
		}
		for name := range nodes {
			restart(name)() // ends the leases that it holds
		}

		all := maps.Clone(nodes)
		all["hub"] = hub
		for name, n := range all {
			var got map[string]uint64
			eventually(t, name+" to apply all", func() bool { got = n.apply(); return len(got) >= len(want[name]) })
			if !maps.Equal(got, want[name]) {
				t.Errorf("%s applied %v, want %v", name, got, want[name])
			}
		}
		for id, n := range receipts {
			eventually(t, "the receipts of "+id, func() bool { return strings.Count(hub.says("", "outbox", "show", id), "done on n") == n })
		}

		nodes["n3"].kill()
		if fleet := hub.fleet(); len(fleet) != 3 || fleet["n3"].Online || fleet["n3"].Version == "" {
			t.Errorf("got %+v", fleet)
		}
		hub.says("disconnected", "fleet", "revoke", "n2")
		nodes["n2"].await("n2 to be refused", func(s api.Status) bool { return strings.Contains(s.Link.Error, "uthorization") })
		eventually(t, "n1 to be online, and n2 off the list", func() bool { fleet := hub.fleet(); return fleet["n1"].Online && len(fleet) == 2 })
		if nc, err := nats.Connect(link.URL()); err == nil {
			nc.Close()
			t.Error("the hub took a stranger")
		}
		if strings.Contains(hub.stderr.String(), "Publish Violation") {
			t.Error("a node asked for more than it may")
		}
		hub.stop()
	})
}

func TestPublishWaitsForAReceipt(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		n := newNode(t, hub.engine)
		n.start("--node", "n1", "--hub", "nats://"+hub.startHub("--nats-listen", "127.0.0.1:0"))
		n.fails("only a hub", "fleet", "ls")
		hub.fails("no receipt has come yet", "publish", "n9.open", "--wait", "--timeout", "100ms")

		waiting := spawn(t, "publish", "n1.open", "--wait", "--data", hub.data)
		eventually(t, "the command", func() bool { return len(n.apply()) == 1 })
		if status := waiting.wait(patience); status != 0 || !strings.HasSuffix(waiting.stdout.String(), "\ndone on n1, in route default\n") {
			t.Errorf("status %d: %s", status, &waiting.stdout)
		}
	})
}

func TestAHubBesideAServerOfOnesOwnNeedsOnlyThePrintedPermissions(t *testing.T) {
	onBothEngines(t, func(t *testing.T, hub *node) {
		layout := []string{"--up-prefix", "site.in", "--down-prefix", "site.out", "--up-stream", "IN", "--down-stream", "OUT"}
		permissions := expect(t, 0, `"name":"IN"`, append([]string{"fleet", "permissions", "n1"}, layout...)...)
		server := natstest.Start(t, natstest.Options{
			Config: "authorization { users: [\n{user: hub, password: h}\n{user: n1, password: s3cret\n" + permissions + "}\n]}",
			Client: []nats.Option{nats.UserInfo("hub", "h")},
		})
		hub.startHub(append(layout, "--nats", strings.Replace(server.URL(), "//", "//hub:h@", 1))...)
		join := hub.enroll("n1", "--user", "n1", "--password-file", hub.file("password", "s3cret\r\n"))
		if text, _ := os.ReadFile(join); strings.Contains(string(text), "hub:h") {
			t.Errorf("the hub's login is in %s", text)
		}

		n := newNode(t, hub.engine)
		n.start("--join", join)
		n.says("", "publish", "level", "1")
		id := hub.says("", "publish", "n1.open", "--receipt")
		eventually(t, "the receipt", func() bool { n.apply(); return strings.Contains(hub.says("", "outbox", "show", id), "done on n1") })
		eventually(t, "n1 to be online", func() bool { return hub.fleet()["n1"].Online })
		n.says("Nothing is pending", "flush")
		var subjects []string
		for _, m := range server.Messages("IN") {
			subjects = append(subjects, m.Subject)
		}
		slices.Sort(subjects)
		if !slices.Equal(subjects, []string{"site.in.n1._edgepost.receipt", "site.in.n1.level"}) {
			t.Errorf("the stream has %q", subjects)
		}
		hub.fails("remove its user", "fleet", "revoke", "n1")
	})
}

func TestSettingsThatDoNotFitAFleetAreRefused(t *testing.T) {
	t.Parallel()
	n := newNode(t, "sqlite")
	for words, args := range map[string][]string{
		"a setting of a node":     {"hub", "--join", "x"},
		"a setting of a hub":      {"run", "--nats", "nats://127.0.0.1:1"},
		"must be above zero":      {"hub", "--node-share", "0"},
		"larger than stream-size": {"hub", "--node-share", "2MB", "--stream-size", "1MB"},
		"beside a cluster":        {"hub", "--stream-replicas", "3"},
		"the join file settles":   {"run", "--join", "x", "--up-prefix", "a"},
		"needs a hub to unpack":   {"run", "--pack"},
		"--timeout limits --wait": {"publish", "a", "--timeout", "1s"},
	} {
		expect(t, 2, words, append(args, "--data", n.data)...)
	}
	expect(t, 2, "not a whole join file", "run", "--join", n.file("cut.join", `{"edgepost_join":1,"pass`), "--data", n.data)
	expect(t, 2, "a later release", "run", "--join", n.file("new.join", "\ufeff{\"edgepost_join\":\r\n2}"), "--data", n.data)
}
