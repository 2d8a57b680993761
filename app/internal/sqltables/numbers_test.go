package sqltables

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

func TestDataOfEveryTypeArrivesExactly(t *testing.T) {
	s := newSite(t)
	s.start()
	tenth := 0.1
	cases := []struct {
		bound any
		want  string
	}{
		{58.0, "58"}, {21e6, "21000000"}, {1800000000000101.0, "1800000000000101"}, {tenth + 0.2, "0.30000000000000004"},
		{0.00005, "0.00005"}, {1e21, "1e+21"}, {int64(1<<63 - 1), "9223372036854775807"}, {true, "1"},
		{"58.0", "58.0"}, {"007", "007"}, {[]byte("1.50"), "1.50"},
	}
	for _, c := range cases {
		s.exec(`INSERT INTO edgepost_send (subject, data) VALUES ('out.n', ?)`, c.bound)
	}
	for i, m := range s.sent(len(cases)) {
		if string(m.Data) != cases[i].want {
			t.Errorf("%#v arrived as %q", cases[i].bound, m.Data)
		}
	}
}

func TestEventsKeysAndVersionsOfEveryTypeArriveExactly(t *testing.T) {
	s := newSite(t)
	s.start()
	cases := []struct {
		id, version any
		want        string
	}{
		{int64(1<<63 - 1), int64(1<<63 - 1), "9223372036854775807 9223372036854775807"},
		{"18446744073709551617", "4", "18446744073709551617 4"},
		{42.0, 4.0, "42.0 4"},
		{1800000000000101.0, 1800000000000101.0, "1800000000000101.0 1800000000000101"},
		{"1700000000.123456", "4.0", "1700000000.123456 4"},
		{"20260102150405123.7", 1, "20260102150405123.7 1"},
		{"1700000000123456789.0", 1, "1700000000123456789.0 1"},
		{"1e500", true, "1e500 1"},
		{"1.5e+3x", 1, "1.5e+3x 1"},
	}
	for _, c := range cases {
		s.exec(`INSERT INTO edgepost_send (subject, event, key, version, ttl) VALUES ('out.n', ?1, ?1, ?2, ?3)`, c.id, c.version, 3600.0)
	}
	for i, m := range s.sent(len(cases)) {
		if got := m.Headers[wire.Event] + " " + m.Headers[wire.Version]; got != cases[i].want || m.Headers[wire.Key] != m.Headers[wire.Event] {
			t.Errorf("%#v arrived as %v", cases[i], m.Headers)
		}
	}
}

func TestTheSystemsSQLiteKeepsNeighbouringDoublesApartOrRefusesThem(t *testing.T) {
	s := newSite(t)
	kept := 0
	for i := range 5 {
		insert := fmt.Sprintf(`INSERT INTO edgepost_send (subject, event) VALUES ('out.n', 1800000000000101.0 + %d)`, i)
		out, err := exec.CommandContext(t.Context(), testprog.Path(t, "sqlite3"), s.path, insert).CombinedOutput()
		if err == nil {
			kept++
		} else if !strings.Contains(string(out), "edgepost_send.event is a floating-point number") {
			t.Fatalf("%v: %s", err, out)
		}
	}
	if got := s.value(`SELECT count(DISTINCT event) FROM edgepost_send`); got != fmt.Sprint(kept) {
		t.Errorf("%d rows were kept, with %s events", kept, got)
	}
}

func TestTablesOfTheFirstReleaseKeepTheirRowsAndGainTheChecks(t *testing.T) {
	s := newSite(t)
	s.exec(`DROP TABLE edgepost_send;` + string(must(os.ReadFile("testdata/first_schema.sql"))))
	const insertRounded = `INSERT INTO edgepost_send (subject, event, data) VALUES ('out.n', '1.8000000000001e+15', ?)`
	s.exec(insertRounded, 1.0)
	s.exec(insertRounded, 2.0)
	s.exec(`INSERT INTO edgepost_send (subject, event, key, version, data) VALUES
		('out.n', NULL, '1.8000000000001e+15', 1, 'whose?'), ('out.n', 42.0, NULL, NULL, 3)`)
	s.start()
	got := s.sent(3)
	wantNumbers(t, got)
	for i, want := range []string{"", "", "42.0"} {
		if got[i].Headers[wire.Event] != want {
			t.Errorf("message %d has the event %q, want %q", i+1, got[i].Headers[wire.Event], want)
		}
	}
	dead := must(s.node.Outbox().List(t.Context(), outbox.Query{State: outbox.Dead})).Records
	if len(dead) != 1 || !strings.Contains(dead[0].Error, "has lost digits") {
		t.Errorf("the dead letters are %+v", dead)
	}
	if _, err := s.app.Exec(insertRounded, 4); err == nil {
		t.Error("a rounded event is still taken")
	}
}

func TestARowIsSettledByASeqOfAnyType(t *testing.T) {
	s := newSite(t)
	s.start()
	for _, data := range []string{"a", "b", "c"} {
		s.deliver(data)
	}
	s.untilValue(received, "a b c")
	s.exec(`DELETE FROM edgepost_receive WHERE seq IN (?, ?)`, 1.0, "2")
	s.exec(`UPDATE edgepost_receive SET error = ? WHERE seq = ?`, []byte{0xff, 0}, 3.0)
	s.until("all are settled", func() bool { r := s.routeStatus(); return r.Done == 2 && r.Dead == 1 })
}
