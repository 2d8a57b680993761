package sqltables

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/outbox"
)

const insertTimed = `INSERT INTO edgepost_send (subject, time) VALUES ('out.t', ?)`

func TestARowIsSentWithTheTimeOfItsInsert(t *testing.T) {
	for _, older := range []bool{false, true} {
		t.Run(map[bool]string{false: "new table", true: "older table"}[older], func(t *testing.T) {
			s, untimed := newSite(t), 0
			if older {
				// A program's migration may apply the script before edgepost has added the columns.
				s.exec(`DROP TABLE edgepost_send;` + string(must(os.ReadFile("testdata/first_schema.sql"))) + Schema)
				s.exec(`INSERT INTO edgepost_send (subject) VALUES ('out.t')`)
				s.start()
				untimed++
				if at, has := s.sent(1)[0].Headers[wire.Time]; has {
					t.Errorf("a row of unknown age has the time %s", at)
				}
				s.stop()
			}
			before := time.Now().Add(-time.Millisecond)
			s.exec(`INSERT INTO edgepost_send (subject) VALUES ('out.t'), ('out.t')`)
			after := time.Now()
			const week = 7 * 24 * time.Hour
			s.exec(`UPDATE edgepost_send SET inserted_at = inserted_at - ? WHERE rowid = 1`, week.Milliseconds())
			time.Sleep(20 * time.Millisecond)
			s.start()
			got := s.sent(untimed + 2)[untimed:]
			for i, at := range []time.Time{wire.TimeOf(got[0].Headers).Add(week), wire.TimeOf(got[1].Headers)} {
				if at.Before(before) || at.After(after) {
					t.Errorf("row %d has the time %v, want %v to %v", i+1, at, before, after)
				}
			}
		})
	}
}

func TestARowMayGiveItsTime(t *testing.T) {
	s := newSite(t)
	s.exec(insertTimed, "noon") // Only edgepost adds the trigger.
	s.start()
	cases := []struct {
		given any
		want  string
	}{
		{"2026-01-31T08:00:00Z", "2026-01-31T08:00:00.000Z"}, {"2026-01-31T08:00:00.123456+02:00", "2026-01-31T06:00:00.123Z"},
		{"2026-01-31 08:00:00", "2026-01-31T08:00:00.000Z"}, {"2026-01-31 08:00:00.5-01:00", "2026-01-31T09:00:00.500Z"},
		{1769846400, "2026-01-31T08:00:00.000Z"}, {1769846400.123, "2026-01-31T08:00:00.123Z"}, {0, "1970-01-01T00:00:00.000Z"},
	}
	for _, c := range cases {
		s.exec(insertTimed, c.given)
	}
	for i, m := range s.sent(len(cases)) {
		if got := m.Headers[wire.Time]; got != cases[i].want {
			t.Errorf("%v became %q, want %s", cases[i].given, got, cases[i].want)
		}
	}
	for _, bad := range []any{"", "now", "2026-01-31", "2026-01-31 08:00", "2026-02-30T08:00:00Z", "2026-01-31T08:00:00 CET", -1, 1769846400000, []byte("x")} {
		if _, err := s.app.Exec(insertTimed, bad); err == nil || !strings.Contains(err.Error(), "edgepost_send.time must be") {
			t.Errorf("%v got %v", bad, err)
		}
	}
	if dead := must(s.node.Outbox().List(t.Context(), outbox.Query{State: outbox.Dead})).Records; len(dead) != 1 || !strings.Contains(dead[0].Error, `edgepost_send.time: "noon"`) {
		t.Errorf("the dead letters are %+v", dead)
	}
}

func TestTheTriggerLetsInJustTheTimesThatCanBeRead(t *testing.T) {
	s := newSite(t)
	s.start()
	s.stop()
	tx := must(s.app.Begin())
	defer func() { _ = tx.Rollback() }()
	accepted := 0
	for _, start := range []string{
		"2026-01-31T08:00:00", "2026-01-31 23:59:59", "2028-02-29 00:00:00", "0001-01-01T00:00:00", "9999-12-31T23:59:59",
		"2026-01-31t08:00:00", "2026-01-31  08:00:00", " 2026-01-31 08:00:00", "2026-01-31T24:00:00", "2026-01-31T8:00:00",
		"2026-01-31T08:60:00", "2026-01-31T08:00:60", "2026-02-29T08:00:00", "2026-13-01T08:00:00", "0000-06-01T00:00:00",
	} {
		for _, fraction := range []string{"", ".5", ".9999999999", ".", ",5", ".5.5", "0", "." + strings.Repeat("1", 44)} {
			for _, zone := range []string{"", "Z", "z", " ", " Z", "Z ", "+02:00", "-14:59", " +02:00", "+0200", "+02", "+15:00", "+02:60", "\x00"} {
				text := start + fraction + zone
				_, refusal := tx.Exec(insertTimed, text)
				if _, err := parseTime(text); (err == nil) != (refusal == nil) {
					t.Errorf("%q: the trigger says %v, and parseTime %v", text, refusal, err)
				}
				if refusal == nil {
					accepted++
				}
			}
		}
	}
	if accepted == 0 {
		t.Error("the trigger let nothing in")
	}
}

func TestAReceivedRowHasItsTimeAmongItsHeaders(t *testing.T) {
	s := newSite(t)
	s.start()
	s.deliver("a", wire.Time, "2026-01-31T08:00:00.000Z")
	s.untilValue(`SELECT max(json_extract(headers, '$."Edgepost-Time"')) FROM edgepost_receive`, "2026-01-31T08:00:00.000Z")
}

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2026-01-31 08:00:00", "9999-12-31T23:59:59-01:00", "1.7e9", "NaN", "253402300799"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		at, err := parseTime(text)
		if err != nil {
			return
		}
		header := wire.FormatTime(at)
		if again, ok := wire.ParseTime(header); !ok || len(header) != wire.TimeSize || again.UnixMilli() != at.UnixMilli() {
			t.Errorf("%q is %v, and is sent as %q", text, at, header)
		}
	})
}
