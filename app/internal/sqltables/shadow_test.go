package sqltables

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/shadow"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// newShadowSite returns a site whose node has a shadow and a hub. Desire sets the
// values of a JSON object there.
func newShadowSite(t *testing.T) (s *site, desire func(object string)) {
	s = newSite(t)
	s.cfg.Role = app.RoleNode
	s.server.CreateStream(natstest.Stream{Name: "UP", Subjects: []string{"up.>"}})
	s.server.CreateStream(natstest.Stream{Name: "DOWN", Subjects: []string{"down.>"}})
	db, link := testdb.New(t, "bolt"), must(jetstream.Dial(s.server.URL(), jetstream.Options{}))
	t.Cleanup(func() { _ = link.Close() })
	hub := must(app.New[store.Data](db, link, app.Config{Name: "hub", Role: app.RoleHub, Logger: slog.New(slog.DiscardHandler)}))
	values := must(shadow.New(hub))
	wait.Run(t, hub.Run)
	return s, func(object string) {
		t.Helper()
		var all map[string]json.RawMessage
		err := json.Unmarshal([]byte(object), &all)
		if err == nil {
			err = db.Update(t.Context(), func(tx store.Data) error { return values.DesireAll(t.Context(), tx, "n1", all) })
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// reported waits until edgepost_report is empty, and returns the node's reported values as JSON.
func (s *site) reported() string {
	s.Helper()
	s.untilValue(`SELECT count(*) FROM edgepost_report`, "0")
	return s.reportedNow()
}

func (s *site) reportedNow() string {
	s.Helper()
	var out strings.Builder
	err := s.tables.db.View(s.Context(), func(tx *sql.Tx) error {
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(must(s.tables.shadow.Read(tx, shadow.Query{})).Reported)
	})
	if err != nil {
		s.Fatal(err)
	}
	return strings.TrimSpace(out.String())
}

func (s *site) refuses(statement, want string) {
	s.Helper()
	if _, err := s.app.Exec(statement); err == nil || !strings.Contains(err.Error(), want) {
		s.Errorf("%.100s: got %v, want %q", statement, err, want)
	}
}

const allDesired = `SELECT group_concat(key || '=' || quote(value), ' ') FROM (SELECT * FROM edgepost_desired ORDER BY key)`

func TestDesiredValuesHaveSQLsOwnTypesAndACopyIsReportedUnchanged(t *testing.T) {
	s, desire := newShadowSite(t)
	s.start()
	const values = `{"a":250,"b":"open","c":{"x":[1,"<"]},"d":21.50,"e":true,"f":false,"g":"007","h":"[1]","i":12345678901234567890,"j":1e999,"k":""}`
	desire(values)
	s.untilValue(allDesired, `a=250 b='open' c='{"x":[1,"<"]}' d=21.5 e=1 f=0 g='007' h='[1]' i='12345678901234567890' j='1e999' k=''`)
	s.exec(`INSERT INTO edgepost_report SELECT * FROM edgepost_desired`)
	if got := s.reported(); got != values {
		t.Errorf("the copy is reported as %s", got)
	}

	s.exec(`INSERT INTO edgepost_report SELECT key, NULL FROM edgepost_desired;
		INSERT INTO edgepost_report VALUES ('a', 250.0), ('e', 0), ('f', 2), ('g', 7)`)
	if got := s.reported(); got != `{"a":250,"e":false,"f":2,"g":7}` {
		t.Errorf("other values are reported as %s", got)
	}

	s.exec(`INSERT INTO edgepost_report VALUES ('a', '251'), ('b', '"open"'), ('e', 'true'), ('f', 'null'), ('g', '1.10')`)
	if got := s.reported(); got != `{"a":251,"b":"open","e":true,"f":"null","g":"1.10"}` {
		t.Errorf("JSON texts are reported as %s", got)
	}
}

func TestEachKindOfSQLValueIsReportedAsTheObviousJSON(t *testing.T) {
	s, _ := newShadowSite(t)
	s.start()
	s.exec(`INSERT INTO edgepost_report VALUES ('a', 'shut'), ('a', 'open'), ('b', ' {"a": 1}'), ('c', 21.5), ('d', '007'), ('e', 9007199254740993),
		('f', 'true'), ('g', CAST('true' AS BLOB)), ('h', '[warn] <hot>'), ('i', 'null'), ('j', NULL), ('k', CAST(x'41ff' AS TEXT)), ('é', ''), (42, 1)`)
	s.exec(`INSERT INTO edgepost_report VALUES ('c', 22.5) ON CONFLICT (key) DO UPDATE SET value = excluded.value`)
	want := `{"42":1,"a":"open","b":{"a":1},"c":22.5,"d":"007","e":9007199254740993,"f":"true","g":true,"h":"[warn] <hot>","i":"null","k":"A` + "\uFFFD" + `","é":""}`
	if got := s.reported(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTheDesiredTableChangesWithTheValuesOrNeitherDoes(t *testing.T) {
	s, desire := newShadowSite(t)
	s.exec(`CREATE TRIGGER veto AFTER UPDATE ON edgepost_desired WHEN NEW.value < 0 BEGIN SELECT RAISE(ABORT, 'no negative price'); END`)
	s.start()
	desire(`{"a":1,"b":2,"c":3}`)
	s.untilValue(allDesired, "a=1 b=2 c=3")
	desire(`{"a":null,"b":-2}`)
	s.until("the node is stalled", func() bool {
		return strings.Contains(must(s.tables.shadow.Status(t.Context())).Desired.Stalled, "no negative price")
	})
	if got, keys := s.value(allDesired), must(s.tables.shadow.Status(t.Context())).Desired.Keys; got != "a=1 b=2 c=3" || keys != 3 {
		t.Errorf("the table has %s, and the node %d values", got, keys)
	}
	desire(`{"b":4}`)
	s.untilValue(allDesired, "b=4 c=3")
	for _, statement := range []string{`INSERT INTO edgepost_desired VALUES ('x', 1)`, `UPDATE edgepost_desired SET value = 9`, `DELETE FROM edgepost_desired`} {
		s.refuses(statement, "only the hub sets edgepost_desired")
	}
}

func TestTheDesiredTableHealsAtAStart(t *testing.T) {
	s, desire := newShadowSite(t)
	s.start()
	desire(`{"a":1,"b":2,"c":"x"}`)
	s.untilValue(allDesired, "a=1 b=2 c='x'")
	for _, harm := range []string{
		`DROP TABLE edgepost_desired`,
		`UPDATE edgepost_desired SET value = 1.0 WHERE key = 'a'`,
		`UPDATE edgepost_desired SET value = x'01' WHERE key = 'b'; INSERT INTO edgepost_desired VALUES ('z', 1), (x'61', 1), ('', NULL)`,
	} {
		s.stop()
		s.exec(`UPDATE edgepost_shadow SET writing = 1;` + harm)
		s.start()
		s.untilValue(allDesired, "a=1 b=2 c='x'")
	}
	before := s.commits()
	if version := before(); s.tables.heal(t.Context()) != nil || before() != version {
		t.Error("a table that is equal was written")
	}
}

func TestAMalformedReportFailsItsInsertAndNamesTheColumn(t *testing.T) {
	s := newSite(t)
	for row, want := range map[string]string{
		`NULL, 1`:                             "key must be text",
		`'', 1`:                               "key must be text",
		`x'61', 1`:                            "key must be text",
		`printf('%.255c', 'a') || 'é', 1`:     "key must be text of 1 to 256 bytes",
		`'a' || char(10), 1`:                  "key holds a control",
		`'a' || char(0) || 'b', 1`:            "key holds a control",
		`'a' || char(133), 1`:                 "key holds a control",
		`CAST(x'636166e9' AS TEXT), 1`:        "key is not UTF-8",
		`CAST(x'61a9' AS TEXT), 1`:            "key is not UTF-8",
		`'k', 9e999`:                          "value is an infinite",
		`'k', CAST('open' AS BLOB)`:           "value is a blob that is not JSON",
		`'k', x''`:                            "value is a blob that is not JSON",
		`'k', x'3100'`:                        "value is a blob that is not JSON",
		`'k', printf('%.65535c', 'a')`:        "value is larger than 64 KiB",
		`'k', printf('%.11000c', char(1))`:    "value is larger than 64 KiB",
		`'k', json_array(hex(zeroblob(4e4)))`: "value is larger than 64 KiB",
	} {
		s.refuses(`INSERT OR IGNORE INTO edgepost_report VALUES (`+row+`)`, "edgepost_report."+want)
	}
	s.exec(`INSERT INTO edgepost_report VALUES (printf('%.256c', 'a'), printf('%.65534c', 'a')), ('-€😀', '[' || printf('%.70000c', ' ') || ']')`)
	s.refuses(`UPDATE edgepost_report SET value = 9e999`, "insert its key again")
}

func TestAFullReportTableStillTakesRemovalsAndKeysThatItHas(t *testing.T) {
	s := newSite(t)
	s.exec(`UPDATE edgepost_limits SET waiting_rows = 2; UPDATE edgepost_shadow SET report_quota = 10`)
	for i := range 100 {
		s.exec(`INSERT INTO edgepost_report VALUES ('a', ?), ('b', 'x')`, i)
	}
	s.refuses(`INSERT INTO edgepost_report VALUES ('c', 1)`, "edgepost_report is full")
	s.refuses(`INSERT INTO edgepost_report VALUES ('b', '1234567')`, "edgepost_report is full")
	s.exec(`INSERT OR REPLACE INTO edgepost_report VALUES ('b', '123456'), ('c', NULL), ('d', NULL), ('b', 'y')`)
	s.refuses(`INSERT INTO edgepost_report VALUES ('e', NULL)`, "edgepost_report is full")
	if got := s.value(`SELECT report_rows || ' ' || report_bytes FROM edgepost_shadow`); got != "4 7" {
		t.Errorf("the rows and bytes are %s", got)
	}
}

func TestReportsOverTheQuotaAllWaitAndSaySoUntilARemovalMakesRoom(t *testing.T) {
	s, _ := newShadowSite(t)
	s.opts.ReportQuota = 10_000
	s.start()
	large := strings.Repeat("x", 6000)
	s.exec(`INSERT INTO edgepost_report VALUES ('old', ?)`, large)
	before := s.reported()
	s.exec(`INSERT INTO edgepost_report VALUES ('a', 1), ('new', ?)`, large)
	s.until("the tables are stalled", func() bool {
		stalled := must(s.tables.Status(t.Context())).Stalled
		return strings.Contains(stalled, "edgepost_report") && strings.Contains(stalled, "quota")
	})
	s.exec(`INSERT INTO edgepost_send (subject) VALUES ('x')`)
	s.untilValue(`SELECT count(*) FROM edgepost_send`, "0")
	if s.reportedNow() != before {
		t.Errorf("a part of the transaction was reported: %.80s", s.reportedNow())
	}
	s.exec(`INSERT INTO edgepost_report VALUES ('old', NULL)`)
	if got := s.reported(); got != fmt.Sprintf(`{"a":1,"new":%q}`, large) {
		t.Errorf("the node reports %.80s", got)
	}
	s.until("the stall is over", func() bool { return must(s.tables.Status(t.Context())).Stalled == "" })
}

func TestReportsOfSeveralPagesGoInWholeAndALaterPageMayMakeTheRoom(t *testing.T) {
	s, _ := newShadowSite(t)
	s.opts.ReportQuota = 100_000
	s.start()
	const many = `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) INSERT INTO edgepost_report SELECT ? || i, 1 FROM n`
	s.exec(many, reportPage+1, "a")
	s.exec(`INSERT INTO edgepost_report VALUES ('z', ?)`, strings.Repeat("x", 60_000))
	s.reported()
	s.stop()
	s.exec(many, reportPage, "b")
	s.exec(`INSERT INTO edgepost_report VALUES ('z', 1)`)
	s.start()
	s.reported()
	if keys := must(s.tables.shadow.Status(t.Context())).Reported.Keys; keys != 2*reportPage+2 {
		t.Errorf("the node reports %d keys", keys)
	}
}

func TestWithoutAShadowAReportIsRefused(t *testing.T) {
	s := newSite(t)
	s.exec(`INSERT INTO edgepost_report VALUES ('early', 1)`)
	s.start()
	s.refuses(`INSERT INTO edgepost_report VALUES ('a', 1)`, "this is a hub")
	s.until("the earlier row shows", func() bool {
		return strings.Contains(must(s.tables.Status(t.Context())).Stalled, "a hub reports no values")
	})
}

func FuzzEachSQLValueIsReportedAsJSONAndACopyAsItWas(f *testing.F) {
	for _, text := range []string{`"a\u0000\ud800"`, `1e999`, `-0`, `[1`, ` {}`, "\xff", `true`, `0.10`, `"null"`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := jsonValue(text, nil); err != nil || !json.Valid(got) || string(got) == "null" {
			t.Errorf("the text %q is reported as %q, %v", text, got, err)
		}
		if desired := json.RawMessage(text); json.Valid(desired) {
			if got, err := jsonValue(sqlValue(desired), desired); err != nil || string(got) != text {
				t.Errorf("a copy of %s is reported as %s, %v", text, got, err)
			}
		}
	})
}
