package sqltables

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

const received = `SELECT group_concat(data, ' ' ORDER BY seq) FROM edgepost_receive`

func TestARowShowsItsMessageOnce(t *testing.T) {
	s := newSite(t)
	s.start()
	s.deliver(`{"n":1}`, wire.Event, "e1")
	s.deliver(`a repeat`, wire.Event, "e1")
	s.deliver("\xff\x00", "Trace", "t")
	s.deliver("")
	s.untilValue(`SELECT group_concat(quote(data), ' ' ORDER BY seq) FROM edgepost_receive`, `'{"n":1}' X'FF00' ''`)
	s.untilValue(`SELECT concat_ws(' ', route, id, subject, quote(expires_at), quote(error)) FROM edgepost_receive WHERE seq = 1`,
		"default e1 in.x NULL NULL")
	s.untilValue(`SELECT group_concat(headers, ' ' ORDER BY seq) FROM edgepost_receive WHERE seq > 1`, `{"Trace":"t"} {}`)
}

func TestWhatTheApplicationDoesWhileEdgepostIsOffCounts(t *testing.T) {
	s := newSite(t)
	s.start()
	for _, data := range []string{"kept", "undone", "done", "failed"} {
		s.deliver(data)
	}
	s.untilValue(received, "kept undone done failed")
	s.stop()
	s.exec(`BEGIN IMMEDIATE; DELETE FROM edgepost_receive WHERE data = 'undone'; ROLLBACK;
		DELETE FROM edgepost_receive WHERE data = 'done';
		UPDATE edgepost_receive SET error = 'no such sku' WHERE data = 'failed'`)
	s.untilValue(received, "kept undone")
	s.start()
	s.until("both are settled", func() bool { r := s.routeStatus(); return r.Done == 1 && r.Dead == 1 && r.Processing == 2 })
	dead := must(s.node.Inbox().List(t.Context(), "default", inbox.ListOptions{Dead: true}))[0]
	if dead.Errors[0] != "no such sku" {
		t.Errorf("the dead letter's errors are %q", dead.Errors)
	}

	s.exec(`DELETE FROM edgepost_receive`)
	s.untilValue(`SELECT count(*) FROM edgepost_leases`, "0")
	if err := s.node.Inbox().RetryDead(t.Context(), "default", dead.Seq); err != nil {
		t.Fatal(err)
	}
	s.untilValue(`SELECT group_concat(seq || data) FROM edgepost_receive`, "5failed")
}

func TestEachMessageIsAppliedOnceInOrderAcrossRestarts(t *testing.T) {
	const n = 300
	s := newSite(t)
	s.route.Concurrency = 20
	s.exec(`CREATE TABLE applied (n INTEGER)`)
	var want []string
	for i := range n {
		want = append(want, strconv.Itoa(i))
		s.deliver(want[i])
	}
	s.start()
	restarts := 0
	s.until("all are done", func() bool {
		s.exec(`BEGIN IMMEDIATE; INSERT INTO applied SELECT data FROM edgepost_receive ORDER BY seq; DELETE FROM edgepost_receive; COMMIT`)
		if must(strconv.Atoi(s.value(`SELECT count(*) FROM applied`))) > 50*(restarts+1) {
			restarts++
			s.stop()
			s.start()
		}
		return s.routeStatus().Done == n
	})
	if got := s.value(`SELECT group_concat(n, ' ' ORDER BY rowid) FROM applied`); got != strings.Join(want, " ") {
		t.Errorf("applied %s", got)
	}
}

func TestTheNextMessageOfAKeyWaitsForTheRowBefore(t *testing.T) {
	s := newSite(t)
	s.deliver("a1", wire.Key, "a")
	s.deliver("a2", wire.Key, "a")
	s.deliver("b1", wire.Key, "b")
	s.start()
	s.untilValue(received, "a1 b1")
	s.exec(`DELETE FROM edgepost_receive WHERE data = 'a1'`)
	s.untilValue(received, "b1 a2")
}

func TestDroppingTheTableLosesNothingAndReusesNoSeq(t *testing.T) {
	s := newSite(t)
	s.start()
	s.deliver("old")
	s.untilValue(received, "old")
	s.stop()
	s.exec(`DROP TABLE edgepost_receive`)
	s.start()
	s.deliver("new")
	s.untilValue(`SELECT group_concat(seq || data) FROM edgepost_receive`, "2new")
	s.until("the old one is a dead letter", func() bool { r := s.routeStatus(); return r.Dead == 1 && r.Done == 0 })
}

func TestTheApplicationCannotMakeOrRenumberARow(t *testing.T) {
	s := newSite(t)
	s.start()
	s.deliver("a")
	s.untilValue(received, "a")
	for _, query := range []string{
		`UPDATE edgepost_receive SET seq = 9`,
		`INSERT INTO edgepost_receive (route, id, subject, data, headers) VALUES ('default', 'i', 's', '', '{}')`,
	} {
		if _, err := s.app.Exec(query); err == nil || !strings.Contains(err.Error(), "edgepost_receive") {
			t.Errorf("%s: got %v", query, err)
		}
	}
}

// untilAnHourIsLeft waits until n rows expire in about an hour by the local clock.
func (s *site) untilAnHourIsLeft(n int) {
	s.Helper()
	s.untilValue(fmt.Sprintf(`SELECT count(*) FROM edgepost_receive WHERE expires_at - unixepoch() - %d BETWEEN 3400 AND 3601`,
		s.skew.Load()/1e9), strconv.Itoa(n))
}

func TestExpiresAtFollowsTheLocalClockAndIsZeroWhileUnknown(t *testing.T) {
	const year = 365 * 24 * time.Hour
	s := newSite(t)
	s.skew.Store(int64(-20 * year))
	s.exec(`CREATE TABLE first (at); CREATE TRIGGER note AFTER INSERT ON edgepost_receive
		BEGIN INSERT INTO first VALUES (NEW.expires_at); END`)
	s.deliver("a", wire.TTL, "1h")
	s.deliver("b", wire.TTL, "1h")
	s.start()
	s.untilAnHourIsLeft(2)
	s.untilValue(`SELECT count(*) FROM first WHERE abs(at - (SELECT max(expires_at) FROM edgepost_receive)) < 100`, "2")
	s.skew.Store(int64(3 * year))
	s.untilAnHourIsLeft(2)

	s.stop()
	s.server.Stop()
	s.start()
	if got := s.value(`SELECT group_concat(expires_at) FROM edgepost_receive`); got != "0,0" {
		t.Fatalf("with no broker to tell the time, expires_at is %s", got)
	}
	s.server.Restart()
	s.untilAnHourIsLeft(2)
}

func TestALocalRoutesRowsExpireToo(t *testing.T) {
	s := newSite(t)
	s.route = inbox.Route{Name: "own", Subject: "out.>", Local: true}
	s.start()
	must(s.node.Publish(t.Context(), outbox.Message{Subject: "out.a", TTL: time.Hour}))
	s.untilAnHourIsLeft(1)
}

func TestAnExpiredRowIsTakenBackAndBlocksNothing(t *testing.T) {
	s := newSite(t)
	s.start()
	s.deliver("first")
	s.untilValue(received, "first")
	s.deliver("stale", wire.TTL, "5s", wire.Key, "a")
	s.deliver("next", wire.Key, "a")
	s.untilValue(received, "first stale")
	s.untilValue(received, "first next")
	if r := s.routeStatus(); r.Expired != 1 || r.Done != 0 {
		t.Errorf("the route has %+v", r)
	}
}

func TestARowOfARemovedRouteHoldsUpNoOther(t *testing.T) {
	s := newSite(t)
	s.start()
	s.deliver("old")
	s.untilValue(received, "old")
	s.stop()
	s.exec(`DELETE FROM edgepost_receive`)
	s.route.Name = "renamed"
	s.start()
	s.untilValue(received, "old")
	s.exec(`DELETE FROM edgepost_receive`)
	s.until("the new route's row is settled", func() bool { return s.routeStatus().Done == 1 })

	// The application's work on the first row still counts.
	s.stop()
	s.route.Name = "default"
	s.start()
	s.until("the old route's row is settled", func() bool { return s.routeStatus().Done == 1 })
}

func TestAHugeErrorMakesADeadLetterLikeAnyOther(t *testing.T) {
	s := newSite(t)
	s.cfg.Inbox.Quota = 1_000_000
	s.start()
	s.deliver("a")
	s.untilValue(received, "a")
	s.exec(`UPDATE edgepost_receive SET error = 'trace ' || hex(zeroblob(2000000))`)
	s.until("it is settled", func() bool { return s.routeStatus().Dead == 1 })
}
