package docs_test

// The walks of the first steps, and of the guides to operating a node.

import (
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
)

func walkGettingStarted(t *testing.T, r *reader) {
	testprog.Path(t, "curl")
	l := newLaptop(t)
	expect(t, l.follow(r.next("sh")), messageID, `n1 is offline`, `1 message pending`)
	// The node must stop before its hub does, although it started first.
	defer l.stopLatest()
	expect(t, l.follow(r.next("sh")), `up\.n1\.sensors\.level +4\.2`)

	// The command waits in its own terminal while the next block handles it.
	command := r.next("sh")
	var terminal sync.WaitGroup
	defer terminal.Wait()
	terminal.Go(func() {
		stdout, stderr, err := l.try(command)
		if err != nil || !strings.Contains(stdout, "done on n1") {
			t.Errorf("%v, from:\n%s%s%s", err, command, stdout, stderr)
		}
	})
	l.follow(r.next("sh"))
}

func walkOtherLanguages(t *testing.T, r *reader) {
	expect(t, newLaptop(t).follow(r.next("sh")), `sensors\.level +4\.2`, `sensors\.level +4\.3`)
}

func walkMeteredLink(t *testing.T, r *reader) {
	out := newLaptop(t).follow(r.next("sh"))
	expect(t, out, `1 message pending`, `budget of 50`, `up\.n1\.sensors\.level +4\.2`)
	expect(t, out, `gathered for 5m`, `up\.n1\.alarms\.fire +hall`)
}

func walkDisk(t *testing.T, r *reader) {
	l := newLaptop(t)
	l.write("node.toml", r.next("toml"))
	out := l.follow(r.next("sh"))
	expect(t, out, `default +1 +0 +0 +0 +0\n`)
	expect(t, out, `readings +[1-9][\d,]* +0 +0 +0 +[1-9]`)
}

func walkDeadLetters(t *testing.T, r *reader) {
	testprog.Path(t, "curl")
	l := newLaptop(t)
	l.follow(linkedN1)
	expect(t, l.follow(r.next("sh")), `default:1 +in +valve +stuck`, `Data +open`, `default:1 is pending again`)
}

func walkFailures(t *testing.T, r *reader) {
	out := newLaptop(t).follow(r.next("sh"))
	expect(t, out, `(?m)^`+regexp.QuoteMeta(r.next("")))
}

func walkBackup(t *testing.T, r *reader) {
	l := newLaptop(t)
	expect(t, l.follow(r.next("sh")), `Saved .* to monday\.db`, `The store is intact`)
	l.sh("edgepost publish orders.created jam")
	l.stopLatest()

	restore := r.next("sh")
	holdsOnlyTheFirstOrder := func() {
		expect(t, l.follow("edgepost run --hub none\nedgepost status"), `has 1 message pending`)
		l.stopLatest()
	}
	l.follow(restore)
	holdsOnlyTheFirstOrder()

	expect(t, l.follow(r.next("sh")), `repaired\.db\. Nothing was lost`)
	l.follow("rm -r old\n" + strings.ReplaceAll(restore, "monday.db", "repaired.db"))
	holdsOnlyTheFirstOrder()
}
