package proof

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	answers "github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

var (
	nodeProgram = flag.String("node-binary", "", "the absolute path of another release, to run the nodes of the restore scenarios")
	oldCommands = flag.Int("old-commands", 20, "commands to all that are older than an enrolment, in the restore scenarios")
)

// An estate is a hub that keeps its address through all that befalls its folder.
type estate struct {
	t     *testing.T
	hub   *installation
	url   string
	flags []string
	ends  int
}

func newEstate(t *testing.T, engine string) *estate {
	addr := testprog.Address(t)
	return &estate{t: t, hub: newInstallation(t, ""), url: "tls://" + addr, flags: []string{"hub", "--engine", engine, "--nats-listen", addr, "--advertise", addr}}
}

func (e *estate) start() { e.hub.start(e.flags...) }

// enroll returns the path of the join file.
func (e *estate) enroll(name string) string {
	e.hub.do("fleet", "enroll", name)
	join := filepath.Join(e.t.TempDir(), "join")
	must(e.t, os.Rename(filepath.Join(e.hub.data, name+".join"), join))
	return join
}

// board starts a node on an empty store.
func (e *estate) board(join string) *installation {
	node := newInstallation(e.t, *nodeProgram)
	node.start("run", "--join", join, "--hub", e.url)
	return node
}

func (e *estate) publish(m outbox.Message) {
	_, err := e.hub.client.Publish(e.t.Context(), m, "")
	must(e.t, err)
}

func (e *estate) send(subject, data string) {
	e.publish(outbox.Message{Subject: subject, Data: []byte(data)})
}

func (e *estate) awaitSent() {
	wait.Until(e.t, "the hub has sent all", func() bool { return e.hub.status().Outbox.Pending == 0 })
}

// wantRuns checks what a node runs from here on. Two new commands end the list,
// since nothing that the hub sends again comes after them.
func (e *estate) wantRuns(name string, node *installation, want ...string) {
	e.t.Helper()
	e.ends++
	own, all := fmt.Sprint("end of own ", e.ends), fmt.Sprint("end of all ", e.ends)
	e.send(name+".end", own)
	e.send("all.end", all)
	got := slices.DeleteFunc(node.handleUntil(own, all), func(data string) bool { return strings.HasPrefix(data, "end of all") })
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		e.t.Errorf("node %s ran %q, want %q", name, got, want)
	}
}

func (e *estate) backup() string {
	path := filepath.Join(e.t.TempDir(), "backup.db")
	e.hub.do("backup", path)
	return path
}

// putBack kills the hub, and leaves it the backup as its store.
func (e *estate) putBack(backup string) {
	e.hub.end(os.Kill)
	old, err := filepath.Glob(filepath.Join(e.hub.data, "edgepost.db*"))
	must(e.t, err)
	for _, path := range old {
		must(e.t, os.Remove(path))
	}
	must(e.t, os.Rename(backup, filepath.Join(e.hub.data, "edgepost.db")))
}

func (e *estate) loseStreams() {
	e.hub.end(os.Kill)
	must(e.t, os.RemoveAll(filepath.Join(e.hub.data, "nats")))
}

func TestARestoredHubRunsNoOldCommandAndNoLateOne(t *testing.T) {
	t.Parallel()
	faults := []struct {
		name, engine string
		restored     bool
		befall       func(*estate)
	}{
		{"only the backup is left", "sqlite", true, func(e *estate) { e.putBack(e.backup()); e.loseStreams() }},
		{"the backup is put beside the streams", "bolt", true, func(e *estate) { e.putBack(e.backup()) }},
		{"the streams are lost", "bolt", false, (*estate).loseStreams},
	}
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			e := newEstate(t, fault.engine)
			e.start()
			offJoin, steadyJoin := e.enroll("off"), e.enroll("steady")
			oldBoard, steady := e.board(e.enroll("p")), e.board(steadyJoin)
			e.publish(outbox.Message{Subject: "off.valve", Data: []byte("in time"), TTL: time.Hour})
			var toAll []string
			for i := range *oldCommands {
				toAll = append(toAll, fmt.Sprint("price ", i))
				e.send("all.price", toAll[i])
			}
			e.send("p.valve", "open")
			e.wantRuns("p", oldBoard, append(toAll, "open")...)
			e.wantRuns("steady", steady, toAll...)
			oldBoard.end(os.Kill)
			steady.end(os.Interrupt)

			e.hub.do("outbox", "pause")
			e.send("p.valve", "pending at the enrolment")
			newJoin := e.enroll("p")
			e.hub.do("outbox", "resume")
			e.send("p.valve", "close")
			e.send("all.price", "newest")
			const ttl = time.Second
			e.publish(outbox.Message{Subject: "off.valve", Data: []byte("late"), TTL: ttl})
			e.awaitSent()
			time.Sleep(ttl) // An idle hub does not save this running time.

			fault.befall(e)
			e.start()
			if said := strings.Contains(e.hub.log(), "restored from a backup"); said != fault.restored {
				t.Errorf("the log tells of a restore: %v", said)
			}
			newBoard, off := e.board(newJoin), e.board(offJoin)
			e.wantRuns("p", newBoard, "close", "newest")
			e.wantRuns("off", off, append(toAll, "in time", "newest")...)
			if n := off.status().Inbox["default"].Expired; n != 1 {
				t.Errorf("%d commands are counted as expired, want 1", n)
			}
			steady.start("run", "--join", steadyJoin)
			e.wantRuns("steady", steady, "newest")

			e.hub.do("outbox", "replay", "--since", "1h")
			e.awaitSent()
			e.wantRuns("p", newBoard)
		})
	}
}

func TestARestoredHubSaysSoAndNamesWhomItRefuses(t *testing.T) {
	t.Parallel()
	e := newEstate(t, "sqlite")
	e.start()
	e.enroll("replaced")
	before := time.Now().Truncate(time.Second)
	backup := e.backup()
	after := time.Now()
	replaced, added := e.enroll("replaced"), e.enroll("added")
	e.putBack(backup)
	e.loseStreams()
	e.start()

	notice := e.hub.status().Restored
	_, date, _ := strings.Cut(notice, "a backup of ")
	date, _, _ = strings.Cut(date, " UTC")
	if taken, err := time.Parse(time.DateTime, date); err != nil || taken.Before(before) || taken.After(after) {
		t.Errorf("the backup is of %v, and the status says: %s", before, notice)
	}
	if shown := e.hub.do("status"); !strings.Contains(shown, "revoked since are let in again") {
		t.Errorf("the status is:\n%s", shown)
	}

	e.board(replaced)
	e.board(added)
	var list []struct{ Refused answers.Refusal }
	wait.Until(t, "both have tried twice", func() bool {
		refused, err := e.hub.client.Refused(t.Context())
		must(t, err)
		return len(refused.Names) == 2 && refused.Names[0].Count > 1 && refused.Names[1].Count > 1
	})
	e.hub.decode(&list, "fleet", "ls", "--refused")
	if len(list) != 2 || list[0].Refused.Reason != answers.OtherLogin || list[1].Refused.Name != "added" || list[1].Refused.Reason != answers.NotEnrolled {
		t.Errorf("the fleet is %+v", list)
	}
	shown := e.hub.do("fleet", "ls") + e.hub.do("status")
	for _, want := range []string{"  not enrolled\n", "  an outdated join file", "(not enrolled): added", "wrong password): replaced"} {
		if !strings.Contains(shown, want) {
			t.Errorf("%q is not in:\n%s", want, shown)
		}
	}
	if n := strings.Count(e.hub.log(), "added"); n != 1 {
		t.Errorf("the log names the node %d times", n)
	}

	e.hub.end(os.Kill)
	e.start()
	if notice := e.hub.status().Restored; notice != "" || strings.Contains(e.hub.log(), "restored") {
		t.Errorf("an ordinary restart tells of a restore: %s", notice)
	}
}

// The backups hold, in this order: the enrolments of off and p; the commands
// "open" to p, "old price" to all and, with a TTL of 5 seconds, "late" to off; the
// second enrolment of p; and "close" to p.
func TestABackupOfAnEarlierReleaseIsRestoredAsSafely(t *testing.T) {
	testdb.Each(t, func(t *testing.T, engine string) {
		archived := func(name string) string {
			return expand(t, filepath.Join(archiveDir, "hub-backup-1", engine+"."+name+".gz"))
		}
		e := newEstate(t, engine)
		e.putBack(archived("db"))
		e.start()
		if notice := e.hub.status().Restored; !strings.Contains(notice, "it holds no date") {
			t.Errorf("the status says %q", notice)
		}
		e.awaitSent()
		e.hub.end(os.Interrupt)
		e.start()
		if notice := e.hub.status().Restored; notice != "" {
			t.Errorf("after a restart the status says %q", notice)
		}
		e.wantRuns("p", e.board(archived("p.join")), "close")
		e.wantRuns("off", e.board(archived("off.join")), "old price")
	})
}

func TestAHubBesideAnothersServerWithholdsOldCommandsAndCountsThem(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t, natstest.Options{})
	e := &estate{t: t, hub: newInstallation(t, ""), url: server.URL(), flags: []string{"hub", "--nats", server.URL()}}
	e.start()
	offJoin := e.enroll("off")
	e.send("p.valve", "open")
	e.send("off.valve", "open")
	e.send("all.price", "old")
	e.awaitSent()
	e.hub.do("outbox", "pause")
	e.send("all.price", "never sent before")
	newJoin := e.enroll("p")
	e.hub.do("outbox", "resume")
	e.awaitSent()

	e.putBack(e.backup())
	server.DeleteStream("DOWN")
	e.start()
	e.wantRuns("p", e.board(newJoin), "never sent before")
	e.wantRuns("off", e.board(offJoin), "open", "never sent before")
	if shown := e.hub.do("status"); !strings.Contains(shown, "was enrolled after them: 2.") {
		t.Errorf("the status is:\n%s", shown)
	}
}
