package docs_test

import (
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func walkHub(t *testing.T, r *reader) {
	l := newLaptop(t)
	name, spare := l.nats, newPort(t)
	l.swaps = append(l.swaps, "--nats-listen :4222", "--nats-listen 127.0.0.1:0", "hub.example.com:4222", name.addr, "spare.example.net:4222", spare.addr)
	// stopHub also takes the addresses away, so that no node calls a port which was given up.
	stopHub := func(stop func()) {
		name.server.Store(nil)
		spare.server.Store(nil)
		stop()
	}
	onHub, onNode, _ := strings.Cut(r.next("sh"), "# on the node")
	l.follow(onHub)
	firstHub := l.stopLatest
	l.follow(onNode + "edgepost publish level 4.2\nedgepost flush")
	expect(t, l.follow(r.next("sh")), `Saved .* to hub\.db`)
	l.sh("edgepost fleet enroll pump-2")
	stopHub(firstHub)

	status := l.follow(r.next("sh"))
	restoredHub := l.stopLatest
	expect(t, status, regexp.MustCompile(`[\d-]+ [\d:]+ UTC`).ReplaceAllLiteralString(regexp.QuoteMeta(r.next("")), `[\d-]+ [\d:]+ UTC`))
	expect(t, l.sh("edgepost tail --data restored --count 1"), `up\.pump-1\.level +4\.2`)

	l.start("edgepost run --join pump-2.join --data pump-2", `Authorization Violation`, "EDGEPOST_LISTEN=127.0.0.1:0")
	list, shown := r.next("sh"), r.next("")
	wait.Until(t, "pump-1 is back", func() bool { return regexp.MustCompile(`pump-1 +online`).MatchString(l.follow(list)) })
	expect(t, l.follow(list), regexp.MustCompile(` +`).ReplaceAllString(strings.NewReplacer(" 4 ", ` \d+ `, " 1s ", ` \w+ `).Replace(shown), " +"))
	l.stopLatest()
	stopHub(restoredHub)

	// From here on only the spare address leads to a hub.
	l.nats = spare
	var program sync.WaitGroup
	t.Cleanup(program.Wait)
	program.Go(l.takeOneCommand)
	expect(t, l.follow(r.next("sh")), `done on pump-1`)
	stopHub(l.stopLatest)
}
