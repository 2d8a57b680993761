package sqltables

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/transport"
)

func (s *site) insertNumbers(from, to int) {
	s.Helper()
	s.exec(`WITH RECURSIVE n(i) AS (SELECT ? UNION ALL SELECT i + 1 FROM n WHERE i < ?)
		INSERT INTO edgepost_send (subject, data) SELECT 'out.n', i FROM n`, from, to)
}

func wantNumbers(t testing.TB, got []transport.Delivery) {
	t.Helper()
	for i, m := range got {
		if string(m.Data) != strconv.Itoa(i+1) {
			t.Fatalf("message %d holds %q", i+1, m.Data)
		}
	}
}

func TestEveryColumnReachesTheStream(t *testing.T) {
	s := newSite(t)
	s.start()
	s.exec(`INSERT INTO edgepost_send (subject, data, event, key, version, headers, lane, ttl) VALUES
		('out.full', x'00ff', 'e1', 'order-9', 3, '{"Trace":"é 1"}', 'default', '1d2h'),
		('out.bare', NULL, NULL, NULL, NULL, NULL, NULL, 90.5)`)
	s.exec(`INSERT INTO edgepost_send (subject, data) VALUES ('out.text', 'café'), ('out.text', 21.5)`)
	got := s.sent(4)
	for i, want := range []string{"\x00\xff", "", "café", "21.5"} {
		if string(got[i].Data) != want {
			t.Errorf("message %d holds %q, want %q", i, got[i].Data, want)
		}
	}
	for name, want := range map[string]string{wire.Event: "e1", wire.Key: "order-9", wire.Version: "3", "Trace": "é 1"} {
		if got[0].Headers[name] != want {
			t.Errorf("header %s is %q, want %q", name, got[0].Headers[name], want)
		}
	}
	for i, want := range []time.Duration{26 * time.Hour, 90500 * time.Millisecond} {
		if ttl := must(time.ParseDuration(got[i].Headers[wire.TTL])); ttl > want || ttl < want-time.Minute {
			t.Errorf("message %d has %v left of %v", i, ttl, want)
		}
	}
	if a, b := got[2].Headers[wire.Event], got[3].Headers[wire.Event]; a == "" || a == b || got[1].Headers[wire.Event] != "" {
		t.Errorf("events are %q and %q by default, and %q for NULL", a, b, got[1].Headers[wire.Event])
	}
}

func TestRowsKeepTheirOrderThroughDrainsAndRestarts(t *testing.T) {
	s := newSite(t)
	s.insertNumbers(1, 1500)
	s.start()
	for i := 1501; i < 1600; i += 10 {
		s.insertNumbers(i, i+4)
		s.untilValue(`SELECT count(*) FROM edgepost_send`, "0")
		s.insertNumbers(i+5, i+9)
		if i == 1551 {
			s.stop()
			s.start()
		}
	}
	wantNumbers(t, s.sent(1600))
}

func TestARowThatCannotBeDeletedIsNotEnqueued(t *testing.T) {
	s := newSite(t)
	s.exec(`CREATE TRIGGER hold BEFORE DELETE ON edgepost_send BEGIN SELECT RAISE(ABORT, 'held'); END`)
	s.insertNumbers(1, 3)
	s.start()
	s.until("it stalls", func() bool { return strings.Contains(must(s.tables.Status(t.Context())).Stalled, "held") })
	if c := must(s.node.Status(t.Context())).Outbox; c.Pending+c.Sent != 0 {
		t.Fatalf("the outbox has %+v", c.Counts)
	}
	s.exec(`DROP TRIGGER hold`)
	wantNumbers(t, s.sent(3))
}

// invalidValues lists, by column, values that SQL can tell are wrong.
var invalidValues = map[string][]string{
	"subject": {`NULL`, `''`, `'a b'`, `'a' || char(10)`, `'a.*'`, `'a.>'`, `'a..b'`, `'.a'`, `'a.'`, `x'61'`, `'_edgepost'`, `'_edgepost.a'`, `hex(zeroblob(513))`, `1e18`},
	"data":    {`zeroblob(1048577)`, `9e999`, `-9e999`},
	"event":   {`' a'`, `'a' || char(13)`, `x'61'`, `hex(zeroblob(513))`, `9007199254740992.0`, `99999999999999984.0`, `1e17`, `123456789012345678.0`, `-1e21`, `'1.8000000000001e+15'`},
	"key":     {`'a '`, `'a' || char(10) || 'b'`, `hex(zeroblob(513))`, `9007199254740994.0`, `'1.8000000000001e+15'`},
	"version": {`-1`, `1.5`, `'one'`, `1`},
	"headers": {`'{'`, `''`, `'[]'`, `'{"a":1}'`, `'{"a":null}'`, `'{"NATS-Msg-Id":"1"}'`, `'{"a b":"1"}'`, `'{"a":"1\n2"}'`,
		`'{"a":"' || hex(zeroblob(600000)) || '"}'`},
	"lane": {`'a b'`},
	"ttl":  {`-1`, `'soon'`, `'-5s'`, `''`, `hex(zeroblob(513)) || 's'`},
}

func insertOf(column, value string) string {
	if column == "subject" {
		return "INSERT OR IGNORE INTO edgepost_send (subject) VALUES (" + value + ")"
	}
	return fmt.Sprintf("INSERT OR IGNORE INTO edgepost_send (subject, %s) VALUES ('out.a', %s)", column, value)
}

func TestAnInvalidRowFailsItsInsertNamingTheColumn(t *testing.T) {
	s := newSite(t)
	for column, values := range invalidValues {
		for _, value := range values {
			if _, err := s.app.Exec(insertOf(column, value)); err == nil || !strings.Contains(err.Error(), "edgepost_send."+column) {
				t.Errorf("%s = %s: got %v", column, value, err)
			}
		}
	}
	if n := s.value(`SELECT count(*) FROM edgepost_send`); n != "0" {
		t.Errorf("%s rows were kept", n)
	}
}

func TestTheSystemsSQLiteAppliesTheSchemaTwiceSendsAndReceives(t *testing.T) {
	testprog.Path(t, "sqlite3")
	s := newSite(t)
	s.path += "2"
	shell := func(script string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "sqlite3", "-bail", "-cmd", ".timeout 30000", s.path)
		cmd.Stdin = strings.NewReader("PRAGMA synchronous = NORMAL;\n" + script + ";")
		out, err := cmd.CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	run := func(script string) string {
		t.Helper()
		out, err := shell(script)
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return out
	}
	run(Schema + Schema + `PRAGMA user_version = 7; CREATE TABLE own (a); INSERT INTO own VALUES ('mine');
		INSERT INTO edgepost_send (subject, data) VALUES ('out.a', 1)`)
	for column, values := range invalidValues {
		for _, value := range values {
			if out, err := shell(insertOf(column, value)); err == nil || !strings.Contains(out, "edgepost_send."+column) {
				t.Errorf("%s = %s: got %v: %s", column, value, err, out)
			}
		}
	}
	s.start()
	run(Schema + `BEGIN IMMEDIATE; INSERT INTO edgepost_send (subject, data) VALUES ('out.a', 'undone'); ROLLBACK;
		INSERT INTO edgepost_send (subject, data, headers, ttl) VALUES ('out.é', 2, '{"A-b":"c d"}', '7 days')`)
	wantNumbers(t, s.sent(2))
	s.deliver("good")
	s.deliver("bad")
	s.until("both are rows", func() bool { return run(`SELECT data FROM edgepost_receive ORDER BY seq`) == "good\nbad" })
	run(`DELETE FROM edgepost_receive WHERE data = 'good'; UPDATE edgepost_receive SET error = 'no'`)
	s.until("both are settled", func() bool { r := s.routeStatus(); return r.Done == 1 && r.Dead == 1 })
	if got := run(`PRAGMA user_version; SELECT a FROM own; PRAGMA integrity_check`); got != "7\nmine\nok" {
		t.Errorf("the application's own data reads %q", got)
	}
}

func TestWhatSQLCannotTellBecomesADeadLetterAndBlocksNothing(t *testing.T) {
	s := newSite(t)
	s.cfg.Outbox.Allow, s.cfg.Outbox.Quota = []string{"out.>"}, 100_000
	s.exec(`INSERT INTO edgepost_send (subject, data, lane, ttl) VALUES
		('out.a', 1, NULL, NULL), ('out.a', 'lane', 'nowhere', NULL), ('typo.a', 'allowed', NULL, NULL),
		('out.a', 'ttl', NULL, '5 bananas'), ('out.a', 'headers', NULL, NULL), ('out.a', 'subject', NULL, NULL),
		('out.a', 'quota' || hex(zeroblob(100000)), NULL, NULL), ('out.a', 2, NULL, NULL);
		UPDATE edgepost_send SET headers = '{broken' WHERE data = 'headers';
		UPDATE edgepost_send SET subject = NULL WHERE data = 'subject'`)
	s.start()
	wantNumbers(t, s.sent(2))
	dead := must(s.node.Outbox().List(t.Context(), outbox.Query{State: outbox.Dead})).Records
	if len(dead) != 6 {
		t.Fatalf("there are %d dead letters, want 6", len(dead))
	}
	for _, d := range dead {
		if cause := strings.TrimRight(string(d.Data), "0"); cause == "" || !strings.Contains(d.Error, cause) {
			t.Errorf("the dead letter %q has the error %q", cause, d.Error)
		}
	}
}

func TestRowsWaitWhileTheQuotaIsFull(t *testing.T) {
	s := newSite(t)
	s.cfg.Outbox.Quota = 20_000
	s.server.Stop()
	s.insertNumbers(1, 600)
	s.start()
	s.until("it stalls", func() bool { return strings.Contains(must(s.tables.Status(t.Context())).Stalled, "full") })
	waiting, out := must(s.tables.Status(t.Context())).Waiting, must(s.node.Status(t.Context())).Outbox
	if waiting == 0 || out.Pending == 0 || uint64(waiting)+out.Pending != 600 {
		t.Fatalf("%d rows wait, and the outbox has %+v", waiting, out.Counts)
	}
	s.server.Restart()
	wantNumbers(t, s.sent(600))
}

func TestAnInsertPastALimitFailsWhileEdgepostIsOff(t *testing.T) {
	s := newSite(t)
	s.opts.MaxWaiting, s.opts.MaxWaitingBytes = 5, 1000
	s.start()
	s.stop()
	wantFull := func(data string) {
		t.Helper()
		_, err := s.app.Exec(`INSERT INTO edgepost_send (subject, data) VALUES ('out.n', ?)`, data)
		if err == nil || !strings.Contains(err.Error(), "edgepost_send is full") {
			t.Fatalf("got %v", err)
		}
	}
	s.insertNumbers(1, 2)
	wantFull(strings.Repeat("x", 1000))
	s.insertNumbers(3, 5)
	wantFull("x")
	s.start()
	s.sent(5)
	s.insertNumbers(6, 10)
	wantNumbers(t, s.sent(10))
}

func TestAnUpdateCannotMakeARowTooLarge(t *testing.T) {
	s := newSite(t)
	s.insertNumbers(1, 1)
	for _, column := range []string{"data", "headers"} {
		_, err := s.app.Exec(`UPDATE edgepost_send SET ` + column + ` = zeroblob(1048577)`)
		if err == nil || !strings.Contains(err.Error(), "edgepost_send."+column) {
			t.Errorf("%s: got %v", column, err)
		}
	}
}

func TestNoValueThatAnUpdateLeavesStopsTheTable(t *testing.T) {
	s := newSite(t)
	s.cfg.Outbox.Allow = []string{"out.>"}
	rows := 0
	for _, column := range []string{"subject", "event", "key", "version", "headers", "lane", "ttl"} {
		for _, value := range []string{`x'ff00'`, `'a' || char(0, 10)`, `hex(zeroblob(100000))`, `9e999`, `-9223372036854775808`} {
			s.exec(`INSERT INTO edgepost_send (subject) VALUES ('out.a');
				UPDATE edgepost_send SET ` + column + ` = ` + value + ` WHERE rowid = last_insert_rowid()`)
			rows++
		}
	}
	s.start()
	s.until("each row is sent or dead", func() bool {
		c := must(s.node.Status(t.Context())).Outbox
		return s.value(`SELECT count(*) FROM edgepost_send`) == "0" && c.Pending == 0 && s.server.Count("OUT")+int(c.Dead) == rows
	})
}
